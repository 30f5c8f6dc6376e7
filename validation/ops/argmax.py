"""Argmax: cases, and NumPy as the oracle."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from layouts.dtypes import FLOATS, NUMPY, Array, integer_range
from opspec.op import Problem
from opspec.ops.argmax import Argmax
from validation.cases import draw
from validation.cases.case import Case, Family
from validation.cases.dice import Dice
from validation.cases.values import KINDS


def families(dice: Dice) -> list[Family]:
    """The op's parameters and the rank are compiled in."""
    return [
        partial(_case, Argmax(1, keepdims=dice.chance(0.5)), 4, "f16", dice.choice(("i64", "u8"))),
        partial(_case, Argmax(-1, largest=False, last=dice.chance(0.5)), dice.integer(1, 3), "f32", "i64"),
        partial(_case, Argmax(0, dice.chance(0.5), last=True), 2, dice.choice(("u8", "i8", "i64", "bf16")), "i32"),
    ]


def _case(op: Argmax, rank: int, source: str, target: str, dice: Dice) -> Case:
    shape = list(draw.shape(dice, rank, 6000))
    shape[op.axis] = max(shape[op.axis], 1)
    values = [draw.data(dice, (*KINDS, "ties", "hostile", "bits"))]
    return draw.case(dice, op, [draw.layout(dice, shape, source)], target, values=values)


def oracle(problem: Problem[Argmax], inputs: Sequence[Array]) -> list[Array]:
    op, dtype = problem.op, problem.output.dtype
    x = inputs[0].astype(np.float64 if problem.inputs[0].dtype in FLOATS else np.int64)
    find = np.argmax if op.largest else np.argmin
    indices = np.asarray(find(np.flip(x, op.axis) if op.last else x, op.axis, keepdims=op.keepdims))
    indices = x.shape[op.axis] - 1 - indices if op.last else indices
    return [np.asarray(np.clip(indices, *integer_range(dtype))).astype(NUMPY[dtype])]
