"""Strided slice: cases, and NumPy's indexing as the oracle."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from layouts import Layout
from layouts.dtypes import Array
from opspec.op import Problem, describe
from opspec.ops.strided_slice import StridedSlice
from opspec.selection import as_reorder
from validation.cases import draw
from validation.cases.case import Case, Family
from validation.cases.dice import Dice
from validation.cases.values import Data
from validation.checks.oracle import Estimate
from validation.ops import reorder


def families(dice: Dice) -> list[Family]:
    narrow = dice.choice(("i8", "u8"))
    return [
        partial(_case, "f16", "f16", draw.WIDE),
        partial(_case, narrow, narrow, draw.FOUR),
        partial(_case, "i64", "i8", draw.FOUR, post=("affine*", "quantize:i8")),
    ]


def _case(source: str, target: str, blocking: draw.Blocking, dice: Dice, post: Sequence[str] = ()) -> Case:
    shape = draw.shape(dice, dice.choice((4, 5, 4, 5, 2, 3, 1, 6, 0)), 20_000)
    is_box, rank = dice.chance(0.35), len(shape)
    entries = [_entry(dice, size, is_box, blocking[0][0] if axis == 1 else 1) for axis, size in enumerate(shape)]
    start = dice.integer(0, rank)
    if dice.chance(0.3):
        entries[start : dice.integer(start, rank)] = [(7, -7, 1, 0, 0, 0, 0, 1)]
    elif dice.chance(0.2):
        del entries[start:]
    for _ in range(0 if is_box else min(6 - rank, dice.choice((0, 0, 0, 1, 2)))):
        entries.insert(dice.integer(0, len(entries)), (3, 0, 1, 0, 0, 1, 0, 0))
    fields: list[Any] = [[entry[field] for entry in entries] for field in range(8)]
    op = StridedSlice(*fields)
    return draw.case(dice, op, [draw.layout(dice, shape, source, blocking)], target, post, blocking)


def _entry(dice: Dice, size: int, is_box: bool, grain: int) -> tuple[int, ...]:
    """One position's begin, end, stride and five mask bits. A box starts on a multiple of `grain`."""
    if not is_box and size and dice.chance(0.1):
        return dice.integer(-size, size - 1), 0, 1, 0, dice.integer(0, 1), 0, 1, 0
    stride = 1 if is_box else dice.choice((1, 1, 1, -1, 2, -2, 3, size + 1, -(2**63)))
    low, high = dice.integer(0, size // 2) // grain * grain if is_box else dice.integer(0, size // 2), size // 2
    high += dice.integer(0 if dice.chance(0.05) else 1, size - high + 1)
    begin, end = (low, high) if stride > 0 else (high, low - size - 1)
    begin -= size * dice.choice((0, 0, 0, 1, 1, 0, 0, 2))
    return begin, end, stride, dice.chance(0.3), dice.chance(0.3), 0, 0, 0


def huge(dice: Dice) -> list[Case]:
    x = Layout((2, 33, 5800, 5704), "u8")
    ops = StridedSlice((0, 1), (2, 33)), StridedSlice((1, 0, 0, -1), (0, 33, 5800, 0), (-1, 1, 1, -1), end_mask=(True,))
    return [Case(describe(op, [x]), (Data("repeating", dice.seed()),)) for op in ops]


def oracle(problem: Problem[StridedSlice], inputs: Sequence[Array]) -> list[Array | Estimate]:
    op, x = problem.op, inputs[0]
    assert op.strides is not None
    index: list[Any] = []
    for i, begin in enumerate(op.begin):
        bounds = slice(None if op.begin_mask[i] else begin, None if op.end_mask[i] else op.end[i], op.strides[i])
        masked = (op.ellipsis_mask[i], ...), (op.new_axis_mask[i], None), (op.shrink_axis_mask[i], begin)
        index.append(next((entry for is_marked, entry in masked if is_marked), bounds))
    axis = 0
    for i, entry in enumerate(index):  # the one difference from NumPy
        if isinstance(entry, slice) and entry.start is not None and entry.start < -x.shape[axis]:
            index[i] = slice(0, entry.stop, entry.step)
        axis += x.ndim - len(index) + 1 + sum(op.new_axis_mask) if entry is ... else entry is not None
    return reorder.oracle(as_reorder(problem), [np.asarray(x[tuple(index)])])
