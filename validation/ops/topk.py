"""TopK: cases and oracle."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from layouts import Layout
from layouts.dtypes import FLOATS, Array
from opspec.op import Problem, describe
from opspec.ops.topk import INDEX_DTYPES, SORTS, Topk
from refimpl.ops.topk import definition
from validation.cases import draw
from validation.cases.case import Case, Family
from validation.cases.dice import Dice
from validation.cases.values import KINDS, Data

DEFINITION = definition
# Where packs, chunks, a work-group's stride, sorted runs and the room in local memory end.
_BOUNDARIES = (8, 16, 64, 256, 1024, 2048, 4096)
_MOST_ROWS = 40  # most variants spend a work-group on each row


def families(dice: Dice) -> list[Family]:
    """Each has a dtype, and the range of small k that shares one program of the variant for short rows."""
    few = dice.shuffled((range(1, 2), range(2, 5), range(5, 9)))
    return [
        partial(_case, "f16", few[0]),
        partial(_case, "f32", few[1]),
        partial(_case, "i64", few[2]),
        partial(_case, dice.choice(("i8", "u8")), range(17, 33)),
        partial(_case, dice.choice(("bf16", "i32")), range(9, 17)),
    ]


def _case(dtype: str, few: range, dice: Dice) -> Case:
    most = 1_500_000 if dice.chance(0.015) else dice.choice((40, 300, 3000, 3000, 20_000))
    length = dice.integer(most - 100_000, most) if most > 20_000 else draw.size(dice, most, _BOUNDARIES)
    if dice.chance(0.5):
        k = dice.choice(few)
        length = max(length, k)
    else:
        length += 33
        k = max(33, dice.choice((length // 9, draw.size(dice, length, _BOUNDARIES), length, length // 40)))
        k = min(k, 2000) if most > 20_000 else k
    rank = dice.choice((2, 4, 5, 1, 3, 4, 6)) if most <= 20_000 else 1
    room = max(1, min(600 if dice.chance(0.04) else _MOST_ROWS, 40_000 // length))
    shape = draw.split_size(dice, draw.size(dice, room), rank - 1)
    axis = rank - 1 - dice.choice((0, dice.integer(0, rank - 1)))
    shape.insert(axis, length)
    if dice.chance(0.02):
        shape[dice.integer(0, rank - 1)], k = 0, 0
    x = draw.layout(dice, shape, dtype, dice.choice((draw.WIDE, draw.FOUR, draw.MISALIGNED)))
    if x.size > 8 * math.prod(shape) + 100_000:
        x = Layout(shape, dtype)
    largest, sort = not dice.chance(0.4), dice.choice(("value", *SORTS))
    op = Topk(k, axis - dice.choice((0, rank)), largest, sort, dice.choice(INDEX_DTYPES))
    return Case(describe(op, [x]), (draw.data(dice, (*KINDS, "ties", "hostile", "bits")),))


def huge(dice: Dice) -> list[Case]:
    problems = [
        describe(Topk(5000, index_dtype="i64"), [Layout((2**31 + 12_345,), "i8")]),
        describe(Topk(1), [Layout((3, 2**30 - 7), "u8")]),
        describe(Topk(3), [Layout((530_000, 4096), "u8")]),
        describe(Topk(300, largest=False), [Layout((3, 2**30 - 7), "f16")]),
    ]
    return [Case(problem, (Data("repeating", dice.seed()),)) for problem in problems]


def oracle(problem: Problem[Topk], inputs: Sequence[Array]) -> list[Array]:
    """A stable sort of the values' ranks."""
    op, (x,) = problem.op, inputs
    if problem.inputs[0].dtype in FLOATS:
        numbers = x.astype(np.float64)
        ranks = np.where(np.isnan(numbers), np.inf, np.clip(numbers, -1e300, 1e300))
    else:
        ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    indices = np.argsort(-ranks if op.largest else ranks, op.axis, kind="stable").take(range(op.k), op.axis)
    if op.sort != "value":
        indices = np.sort(indices, op.axis)
    return [np.take_along_axis(x, indices, op.axis), indices.astype(np.int32 if op.index_dtype == "i32" else np.int64)]
