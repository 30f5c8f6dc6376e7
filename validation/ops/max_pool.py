"""Max pooling: cases and an exact oracle."""

import itertools
from collections.abc import Sequence
from functools import partial

import numpy as np

from layouts.dtypes import FLOATS, Array, integer_range
from opspec.op import Problem
from opspec.ops.max_pool import MaxPool
from validation.cases import draw
from validation.cases.case import Family
from validation.cases.dice import Dice
from validation.checks.oracle import Estimate
from validation.ops._pool import pool_case, usual_pool_case


def families(dice: Dice) -> list[Family]:
    narrow = dice.choice(("u8", "i8"))
    return [
        partial(pool_case, MaxPool, "f32", "f32", (), draw.WIDE),
        partial(pool_case, MaxPool, dice.choice(("f16", "bf16")), "i8", ("affine*", "quantize:i8"), draw.FOUR),
        partial(pool_case, MaxPool, narrow, narrow, (), dice.choice((draw.EIGHT, draw.MISALIGNED))),
        partial(usual_pool_case, MaxPool, "f16", "f16", ()),
        partial(usual_pool_case, MaxPool, dice.choice(("f32", "bf16", "i8", "u8")), "f32", ("affine*",)),
    ]


def oracle(problem: Problem[MaxPool], inputs: Sequence[Array]) -> list[Estimate]:
    x, shape = problem.inputs[0], problem.output.shape
    windows, least = problem.op.windows(x.rank - 2), -np.inf if x.dtype in FLOATS else integer_range(x.dtype)[0]
    pads = [(0, 0), (0, 0), *((window.lower, window.upper + window.stride) for window in windows)]
    padded, result = np.pad(inputs[0].astype(np.float64), pads, constant_values=least), np.full(shape, float(least))
    for taps in itertools.product(*(range(window.taps) for window in windows)):
        sides = zip(taps, windows, shape[2:], strict=True)
        places = [tap * window.dilation + window.stride * np.arange(size) for tap, window, size in sides]
        result = np.maximum(result, padded[np.ix_(*map(np.arange, shape[:2]), *places)])
    return [Estimate(result)]
