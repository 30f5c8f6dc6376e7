"""Transpose: cases, and NumPy as the oracle."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from layouts.dtypes import Array
from opspec.op import Problem, describe
from opspec.ops.transpose import Transpose
from validation.cases import draw
from validation.cases.case import Case, Family
from validation.cases.dice import Dice
from validation.checks.oracle import Estimate


def families(dice: Dice) -> list[Family]:
    return [
        partial(_case, "f16", draw.WIDE),
        partial(_case, dice.choice(("i64", "u8", "f32")), draw.FOUR),
        partial(_matrices_case, "f16", "f16", ()),
        partial(_matrices_case, *dice.choice((("f32", "f32", ()), ("u8", "u8", ()), ("bf16", "f32", ("affine",))))),
    ]


def _case(dtype: str, blocking: draw.Blocking, dice: Dice) -> Case:
    shape = draw.shape(dice, dice.choice((4, 5, 2, 3, 1, 6, 0)), 20_000)
    axes = tuple(axis - dice.choice((0, len(shape))) for axis in dice.shuffled(range(len(shape))))
    op = Transpose(dice.choice((axes, axes, axes, None, tuple(range(len(shape))))))
    return draw.case(dice, op, [draw.layout(dice, shape, dtype, blocking)], blocking=blocking)


def _matrices_case(source: str, target: str, post: Sequence[str], dice: Dice) -> Case:
    """The last axis changes places, and sides are mostly whole vectors."""
    sides = [draw.size(dice, 150, (16, 64)) for _ in range(2)]
    rows, columns = (side + -side % dice.choice((16, 16, 1)) for side in sides)
    op = Transpose(dice.choice(((0, 1, 3, 2), (0, 3, 1, 2), (1, 3, 0, 2))))
    x = draw.padded_rows(dice, (dice.integer(1, 2), dice.integer(1, 3), rows, columns), source)
    problem = describe(op, [x], out=draw.padded_rows(dice, describe(op, [x]).output.shape, target))
    return Case(draw.with_post(dice, problem, post), (draw.data(dice),))


def oracle(problem: Problem[Transpose], inputs: Sequence[Array]) -> list[Any]:
    result = np.transpose(inputs[0], problem.op.axes)
    return [Estimate(result.astype(np.float32)) if problem.post else result]
