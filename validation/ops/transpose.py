"""Transpose: cases, and NumPy as the oracle."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from layouts.dtypes import Array
from opspec.op import Problem
from opspec.ops.transpose import Transpose
from validation.cases import draw
from validation.cases.case import Case, Family
from validation.cases.dice import Dice


def families(dice: Dice) -> list[Family]:
    return [partial(_case, "f16", draw.WIDE), partial(_case, dice.choice(("i64", "u8", "f32")), draw.FOUR)]


def _case(dtype: str, blocking: draw.Blocking, dice: Dice) -> Case:
    shape = draw.shape(dice, dice.choice((4, 5, 2, 3, 1, 6, 0)), 20_000)
    axes = tuple(axis - dice.choice((0, len(shape))) for axis in dice.shuffled(range(len(shape))))
    op = Transpose(dice.choice((axes, axes, axes, None, tuple(range(len(shape))))))
    return draw.case(dice, op, [draw.layout(dice, shape, dtype, blocking)], blocking=blocking)


def oracle(problem: Problem[Transpose], inputs: Sequence[Array]) -> list[Array]:
    return [np.transpose(inputs[0], problem.op.axes)]
