"""The weighted sum: cases and oracle. Each step may be off by 2^-23 of the sum of magnitudes."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from layouts.dtypes import Array
from opspec.op import Problem
from opspec.ops.weighted_sum import WeightedSum
from validation.cases import draw
from validation.cases.case import Case, Family
from validation.cases.dice import Dice
from validation.checks.oracle import ULP, Estimate


def families(dice: Dice) -> list[Family]:
    half = dice.choice(("bf16", "f16"))
    return [
        partial(_case, (half, "i32", "f32"), half, ()),
        partial(_case, ("f32", "i64", half), "f16", ("affine*",)),
        partial(_case, (half, "i32", "f32", "f32"), dice.choice(("f32", half)), ()),
    ]


def _case(dtypes: Sequence[str], target: str, post: Sequence[str], dice: Dice) -> Case:
    slots = draw.size(dice, 40) * (not dice.chance(0.03)), dice.choice((2, 1, 4, 8, 32))
    height, width = draw.size(dice, 300), draw.size(dice, 100)
    shapes = [(height, width), slots, slots, (slots[0], width)][: len(dtypes)]
    inputs = [draw.layout(dice, shape, dtype) for shape, dtype in zip(shapes, dtypes, strict=True)]
    return draw.case(dice, WeightedSum(dice.chance(0.5)), inputs, target, post)


def oracle(problem: Problem[WeightedSum], inputs: Sequence[Array]) -> list[Estimate]:
    value, error = _sum(problem, inputs)
    for residual in inputs[3:]:
        size = abs(value) + abs(residual.astype(np.float64))
        value, error = value + residual, np.where(size < 2.0**120, error + ULP * size, np.inf)
    return [Estimate(value, error)]


def _sum(problem: Problem[WeightedSum], inputs: Sequence[Array]) -> tuple[Array, Array]:
    x, rows, weights = inputs[0].astype(np.float64), inputs[1].astype(np.int64), inputs[2].astype(np.float64)[..., None]
    terms, steps = x[np.where(rows < 0, rows + len(x), rows).clip(0, len(x) - 1)] * weights, rows.shape[1] + 1
    value, size = terms.sum(1), abs(terms).sum(1)
    error = np.where(size < 2.0**120, steps * (ULP * size + 2.0**-149), np.inf)
    if not problem.op.normalize:
        return value, error
    total, total_error = weights.sum(1), steps * ULP * abs(weights).sum(1)
    is_claimed = (abs(total) > 4 * total_error) & (total_error < 2.0**100)
    quotient_error = 2 * (error + abs(value / total) * total_error) / abs(total) + 2.0**-149
    return value / total, np.where(is_claimed, quotient_error, np.inf)
