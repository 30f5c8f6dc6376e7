"""Average pooling: cases, and an oracle in float64."""

import itertools
from collections.abc import Sequence
from functools import partial

import numpy as np

from layouts.dtypes import Array
from opspec.op import Problem
from opspec.ops.avg_pool import AvgPool
from validation.cases import draw
from validation.cases.case import Family
from validation.cases.dice import Dice
from validation.checks.oracle import ULP, Estimate
from validation.ops._pool import pool_case, usual_pool_case


def families(dice: Dice) -> list[Family]:
    first, second = (partial(AvgPool, count_include_pad=each) for each in dice.shuffled((False, True)))
    half = dice.choice(("f16", "bf16"))
    return [
        partial(pool_case, first, "f32", "f32", (), draw.WIDE),
        partial(pool_case, second, half, dice.choice((half, "f32", "i64")), (), dice.choice((draw.WIDE, draw.EIGHT))),
        partial(pool_case, second, "f32", "f16", ("relu",), draw.MISALIGNED),
        partial(pool_case, first, dice.choice(("u8", "i8")), "i8", ("affine*", "quantize:i8"), draw.FOUR),
        partial(usual_pool_case, first, half, half, ()),
        partial(usual_pool_case, second, dice.choice(("f32", "i8", "u8")), "f32", ("affine*",)),
    ]


def oracle(problem: Problem[AvgPool], inputs: Sequence[Array]) -> list[Estimate]:
    x, shape = inputs[0].astype(np.float64), problem.output.shape
    windows, unpooled = problem.op.windows(x.ndim - 2), [(0, 0), (0, 0)]

    def window_sums(values: Array, in_pads: float = 0) -> Array:
        padded = np.pad(values, unpooled + [(w.lower, w.upper) for w in windows], constant_values=in_pads)
        padded, total = np.pad(padded, unpooled + [(0, w.stride) for w in windows]), np.zeros(shape)
        for taps in itertools.product(*(range(w.taps) for w in windows)):
            sides = zip(taps, windows, shape[2:], strict=True)
            places = [tap * w.dilation + w.stride * np.arange(size) for tap, w, size in sides]
            total += padded[np.ix_(*map(np.arange, shape[:2]), *places)]
        return total

    count, magnitude = window_sums(np.ones_like(x), problem.op.count_include_pad), window_sums(abs(x))
    error = ULP * (1 + sum(w.taps for w in windows)) * magnitude / np.maximum(count, 1) + 2.0**-149
    return [Estimate(window_sums(x) / count, np.where(magnitude < 2.0**127, error, np.inf))]
