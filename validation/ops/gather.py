"""Gather: cases and an exact oracle."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from layouts import Layout
from layouts.dtypes import Array
from opspec.op import Problem, describe
from opspec.ops.gather import Gather
from validation.cases import draw
from validation.cases.case import Case, Family
from validation.cases.dice import Dice
from validation.cases.values import Data
from validation.checks.oracle import Estimate


def families(dice: Dice) -> list[Family]:
    """The ranks and the axis are compiled in."""
    return [
        partial(_case, "f32", "i64", 4, 1, dice.integer(0, 3), ()),
        partial(_case, dice.choice(("f16", "u8")), "i32", 2, dice.choice((0, 2, 1)), 0, ()),
        partial(_case, "f16", "i64", 4, None, dice.integer(-4, -1), dice.choice(((), ("affine*",)))),
    ]


def _case(
    dtype: str, index: str, rank: int, index_rank: int | None, axis: int, post: Sequence[str], dice: Dice
) -> Case:
    shape = list(draw.shape(dice, rank, 3000))
    shape[axis] = max(shape[axis], 1)
    if index_rank is None:
        picks = [dice.choice((size, size, size // 2 or size)) for size in shape]
        picks[axis] = draw.size(dice, 9)
    else:
        picks = [draw.size(dice, 9) for _ in range(index_rank)]
    op = Gather(axis, elements=index_rank is None)
    values = (draw.data(dice), draw.data(dice, ("ties", "hostile", "ties", "bits")))
    if dice.chance(0.4):
        return Case(draw.with_post(dice, describe(op, [Layout(shape, dtype), Layout(picks, index)]), post), values)
    inputs = [draw.layout(dice, shape, dtype), draw.layout(dice, picks, index)]
    return draw.case(dice, op, inputs, dtype, post, values=values)


def huge(dice: Dice) -> list[Case]:
    problem = describe(Gather(0), [Layout((530_000, 4096), "u8"), Layout((3,), "i64")])
    return [Case(problem, (Data("repeating", dice.seed()), Data("given", given=(529_999, 0, -2))))]


def oracle(problem: Problem[Gather], inputs: Sequence[Array]) -> list[Any]:
    (x, given), axis = inputs, problem.op.axis % inputs[0].ndim
    indices = np.clip(given.astype(np.int64), -x.shape[axis], x.shape[axis] - 1)
    if problem.op.elements:
        corner = tuple(slice(None if a == axis else size) for a, size in enumerate(indices.shape))
        result = np.take_along_axis(x[corner], indices, axis)
    else:
        result = np.take(x, indices, axis)
    return [Estimate(result.astype(np.float32)) if problem.post else result]
