"""Reduce: cases and oracle.

max, min and integer sums are exact. A float sum of n terms is within 2^-23 (1 + log2 n) of the sum of their magnitudes,
where that does not overflow f32.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from layouts import Layout
from layouts.dtypes import FLOATS, NUMPY, Array, integer_range
from opspec.op import Problem, describe
from opspec.ops.reduce import Reduce
from validation.cases import draw
from validation.cases.case import Case, Family
from validation.cases.dice import Dice
from validation.cases.values import Data
from validation.checks.oracle import ULP, Estimate


def families(dice: Dice) -> list[Family]:
    return [
        partial(_case, "sum", "f32", "f32", ()),
        partial(_case, dice.choice(("max", "min")), "f32", "f16", ()),
        partial(_case, "mean", dice.choice(("f16", "bf16", "u8")), "f32", ("affine*",)),
        partial(_case, dice.choice(("sum", "max", "min")), dice.choice(("i64", "i8", "i32")), "i32", ()),
        partial(_case, dice.choice(("sum", "max")), "i32", "i64", ("relu",)),
    ]


def grouped_shape(dice: Dice) -> tuple[int, ...]:
    """Now and then one axis is long enough for several teams."""
    rank = dice.choice((4, 2, 3, 5, 1, 4, 6))
    if not dice.chance(0.3):
        return draw.shape(dice, rank)
    sizes = [dice.integer(1, 2) for _ in range(rank)]
    sizes[dice.integer(0, rank - 1)] = dice.choice((1, 20))
    axis = dice.integer(0, rank - 1)
    sizes[axis] = draw.size(dice, 60_000 * sizes[axis] // math.prod(sizes), (128, 512, 2048, 8192))
    return tuple(sizes)


def _case(function: str, source: str, target: str, post: Sequence[str], dice: Dice) -> Case:
    shape = grouped_shape(dice)
    axes = [axis - dice.choice((0, len(shape))) for axis in range(len(shape)) if dice.chance(0.5)]
    op = Reduce(function, None if dice.chance(0.1) else tuple(dice.shuffled(axes)), dice.chance(0.5))
    return draw.case(dice, op, [draw.layout(dice, shape, source)], target, post)


def huge(dice: Dice) -> list[Case]:
    shapes = ((530_000, 4096), (1, 2**31 + 12_345))
    return [Case(describe(Reduce("sum", (1,)), [Layout(s, "i8")]), (Data("repeating", dice.seed()),)) for s in shapes]


def oracle(problem: Problem[Reduce], inputs: Sequence[Array]) -> list[Any]:
    op, source, y = problem.op, problem.inputs[0].dtype, problem.output
    x = inputs[0].astype(np.float64 if source in FLOATS else np.int64)
    over: dict[str, Any] = {"axis": op.axes, "keepdims": op.keepdims}
    least, greatest = (-np.inf, np.inf) if source in FLOATS else integer_range(source)
    length = x.size // y.count
    if op.function in ("max", "min"):
        value = x.max(initial=least, **over) if op.function == "max" else x.min(initial=greatest, **over)
    else:
        value = x.sum(**over)
    if source not in FLOATS and op.function != "mean":
        return [np.asarray(np.clip(value, *integer_range(y.dtype))).astype(NUMPY[y.dtype])]
    if op.function in ("max", "min"):
        return [Estimate(value)]
    magnitude, divisor = np.abs(x).sum(**over), np.float64(length if op.function == "mean" else 1)
    error = ULP * (1 + length.bit_length()) * magnitude / max(divisor, 1) + 2.0**-149
    return [Estimate(value / divisor, np.where(magnitude < 2.0**127, error, np.inf))]
