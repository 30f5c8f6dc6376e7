"""Softmax: cases and oracle. The relative error is under 2^-23 (16 + max(x) - x), down to f32's subnormals."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from layouts.dtypes import Array
from opspec.op import Problem, describe
from opspec.ops.softmax import Softmax
from validation.cases import draw
from validation.cases.case import Case, Family
from validation.cases.dice import Dice
from validation.checks.oracle import ULP, Estimate
from validation.ops.reduce import grouped_shape


def families(dice: Dice) -> list[Family]:
    return [
        partial(_case, "f32", "f32", ()),
        partial(_case, dice.choice(("f16", "bf16")), dice.choice(("f16", "u8", "bf16")), ("affine*",)),
        partial(_rows_case, "f16"),
        partial(_rows_case, dice.choice(("bf16", "f32"))),
    ]


def _case(source: str, target: str, post: Sequence[str], dice: Dice) -> Case:
    shape = grouped_shape(dice)
    axis = dice.choice((-1, shape.index(max(shape)), dice.integer(0, len(shape) - 1)))
    return draw.case(dice, Softmax(axis), [draw.layout(dice, shape, source)], target, post)


def _rows_case(dtype: str, dice: Dice) -> Case:
    """As in models: the last axis, no post-op, and mostly whole vectors."""
    length = draw.size(dice, dice.choice((70, 600, 4200, 20_000)), (8, 32, 128, 512, 2048, 4096))
    length += -length % dice.choice((8, 8, 8, 1))
    shape = dice.integer(1, 2), draw.size(dice, min(150, 40_000 // length)), length
    source, target = (draw.padded_rows(dice, shape, dtype) for _ in range(2))
    return Case(describe(Softmax(-1), [source], out=target), (draw.data(dice),))


def oracle(problem: Problem[Softmax], inputs: Sequence[Array]) -> list[Estimate]:
    x, axis = inputs[0].astype(np.float64), problem.op.axis
    below = x.max(axis, keepdims=True) - x
    value = np.exp(-below) / np.exp(-below).sum(axis, keepdims=True)
    return [Estimate(value, np.nan_to_num(value * ULP * (16 + below)) + 2.0**-148)]
