"""Concat: cases and oracle."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from layouts import Layout
from layouts.dtypes import Array
from opspec.op import Problem, describe
from opspec.ops.concat import Concat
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
        partial(_case, "f16", "f16", 8),
        partial(_case, narrow, narrow, 4),
        partial(_case, "i64", "i64", 1),
        partial(_case, "f32", "f16", 4, post=("affine*", "relu")),
    ]


def _case(source: str, target: str, grain: int, dice: Dice, post: Sequence[str] = ()) -> Case:
    """Parts meet at multiples of `grain` features, which settles the packs that kernels compile in."""
    blocking = {8: draw.WIDE, 4: draw.FOUR, 1: draw.FOUR}[grain]
    shape = list(draw.shape(dice, dice.choice((4, 5, 4, 5, 2, 3, 1, 6)), 6000))
    axis, count = dice.choice((min(1, len(shape) - 1), dice.integer(0, len(shape) - 1))), dice.choice((2, 3, 1, 5))
    inputs = []
    for number in range(count):
        shape[axis] = 0 if dice.chance(0.05) else draw.size(dice, 40 if axis == 1 else 9) + bool(post)
        if axis == 1 and number < count - 1:
            shape[axis] += -shape[axis] % grain
        inputs.append(draw.layout(dice, shape, source, blocking))
    return draw.case(dice, Concat(axis - dice.choice((0, len(shape)))), inputs, target, post, blocking)


def huge(dice: Dice) -> list[Case]:
    inputs = [Layout((2, 17, 5800, 5701), "u8"), Layout((2, 16, 5800, 5701), "u8", "byxf")]
    return [Case(describe(Concat(1), inputs), tuple(Data("repeating", dice.seed()) for _ in inputs))]


def oracle(problem: Problem[Concat], inputs: Sequence[Array]) -> list[Array | Estimate]:
    return reorder.oracle(as_reorder(problem), [np.concatenate(inputs, problem.op.axis)])
