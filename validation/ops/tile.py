"""Tile: cases, and NumPy as the oracle."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from layouts.dtypes import Array
from opspec.op import Problem
from opspec.ops.tile import Tile
from validation.cases import draw
from validation.cases.case import Case, Family
from validation.cases.dice import Dice


def families(dice: Dice) -> list[Family]:
    return [partial(_case, "f16", draw.WIDE), partial(_case, dice.choice(("i64", "u8", "f32")), draw.FOUR)]


def _case(dtype: str, blocking: draw.Blocking, dice: Dice) -> Case:
    shape = draw.shape(dice, dice.choice((4, 5, 2, 3, 1, 0)), 1500)
    count = max(0, len(shape) + dice.choice((0, 0, 0, -1, 1)))
    op = Tile(tuple(0 if dice.chance(0.01) else dice.choice((1, 1, 1, 2, 3)) for _ in range(count)))
    return draw.case(dice, op, [draw.layout(dice, shape, dtype, blocking)], blocking=blocking)


def oracle(problem: Problem[Tile], inputs: Sequence[Array]) -> list[Array]:
    return [np.tile(inputs[0], problem.op.repeats)]
