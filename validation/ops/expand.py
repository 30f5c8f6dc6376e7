"""Expand: cases, and NumPy as the oracle."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from layouts.dtypes import Array
from opspec.op import Problem
from opspec.ops.expand import Expand
from validation.cases import draw
from validation.cases.case import Case, Family
from validation.cases.dice import Dice


def families(dice: Dice) -> list[Family]:
    return [partial(_case, "f16", draw.WIDE), partial(_case, dice.choice(("i64", "u8", "f32")), draw.FOUR)]


def _case(dtype: str, blocking: draw.Blocking, dice: Dice) -> Case:
    whole = draw.shape(dice, dice.choice((4, 5, 2, 3, 1, 6, 0)), 20_000)
    shape = [1 if dice.chance(0.4) else size for size in whole[dice.choice((0, 0, 1, 2)) :]]
    op = Expand(tuple(1 if dice.chance(0.2) else size for size in whole[dice.choice((0, 0, 0, 1)) :]))
    return draw.case(dice, op, [draw.layout(dice, shape, dtype, blocking)], blocking=blocking)


def oracle(problem: Problem[Expand], inputs: Sequence[Array]) -> list[Array]:
    return [np.broadcast_to(inputs[0], np.broadcast_shapes(inputs[0].shape, problem.op.shape))]
