"""RMS norm: cases and oracle. The relative error is under 2^-19, while the squares stay in the range of f32."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from layouts.dtypes import Array
from opspec.op import Problem, describe
from opspec.ops.rms_norm import RmsNorm
from validation.cases import draw
from validation.cases.case import Case, Family
from validation.cases.dice import Dice
from validation.checks.oracle import ULP, Estimate


def families(dice: Dice) -> list[Family]:
    half = dice.choice(("bf16", "f16"))
    return [
        partial(_case, ("f32", "f32"), half, (), dice.choice((2048, 4096, 8192))),
        partial(_case, (half, half), dice.choice(("f32", "i8")), ("affine*",), 20_000),
        partial(_aligned_case, dice.choice(("f32", half)), half, dice.choice(((), ("relu",)))),
    ]


def _aligned_case(source: str, target: str, post: Sequence[str], dice: Dice) -> Case:
    most = dice.choice((16, 128, 512, 1024))
    shape = dice.integer(1, 2), draw.size(dice, 2048 // most), 8 * dice.integer(most // 2 + 1, most)
    inputs = [draw.padded_rows(dice, dims, source) for dims in (shape, shape[-1:])]
    problem = describe(RmsNorm(dice.choice((1e-6, 0.0))), inputs, out=draw.padded_rows(dice, shape, target))
    return Case(draw.with_post(dice, problem, post), (draw.data(dice), draw.data(dice)))


def _case(dtypes: Sequence[str], target: str, post: Sequence[str], longest: int, dice: Dice) -> Case:
    length = dice.choice((draw.size(dice, 300), dice.integer(longest // 2 + 1, longest)))
    rank = dice.integer(1, 5)
    shape = *draw.split_size(dice, draw.size(dice, max(3, 9000 // length)), rank - 1), length * (not dice.chance(0.02))
    inputs = [draw.layout(dice, shape, dtypes[0]), draw.layout(dice, shape[-1:], dtypes[1])]
    return draw.case(dice, RmsNorm(dice.choice((1e-6, 0.0, 0.5))), inputs, target, post)


def normalized(x: Array, scale: Array, epsilon: float) -> Estimate:
    x, scale = x.astype(np.float64), scale.astype(np.float64)
    total = (x * x).sum(-1, keepdims=True)
    mean = total / max(x.shape[-1], 1) + epsilon
    value = x / np.sqrt(mean) * scale
    is_claimed = (total < 2.0**127) & (mean > 2.0**-120) & np.isfinite(scale) & (abs(value) < 2.0**127)
    return Estimate(value, np.where(is_claimed, 16 * ULP * abs(value) + 2.0**-148 * (1 + abs(scale)), np.inf))


def oracle(problem: Problem[RmsNorm], inputs: Sequence[Array]) -> list[Estimate]:
    return [normalized(inputs[0], inputs[1], problem.op.epsilon)]
