"""Max pooling: cases and an exact oracle."""

import itertools
from collections.abc import Sequence
from functools import partial

import numpy as np

from layouts.dtypes import FLOATS, Array, integer_range
from opspec.op import Problem
from opspec.ops.max_pool import MaxPool
from validation.cases import draw
from validation.cases.case import Case, Family
from validation.cases.dice import Dice
from validation.checks.oracle import Estimate


def families(dice: Dice) -> list[Family]:
    narrow = dice.choice(("u8", "i8"))
    return [
        partial(_case, "f32", "f32", (), draw.WIDE),
        partial(_case, dice.choice(("f16", "bf16")), "i8", ("affine*", "quantize:i8"), draw.FOUR),
        partial(_case, narrow, narrow, (), dice.choice((draw.EIGHT, draw.MISALIGNED))),
    ]


def _case(source: str, target: str, post: Sequence[str], blocking: draw.Blocking, dice: Dice) -> Case:
    count = dice.choice((2, 3, 2, 1))
    kernel, strides, dilations = (tuple(dice.integer(1, most) for _ in range(count)) for most in (4, 3, 2))
    pads = tuple((dice.choice((0, 1, 2, 4)), dice.choice((0, 1, 3))) for _ in range(count))
    least = [max(1, (k - 1) * d + 1 - sum(p)) for k, d, p in zip(kernel, dilations, pads, strict=True)]
    shape = (dice.integer(1, 3), draw.size(dice, 40), *(size + dice.integer(0, 18 // count) for size in least))
    op = MaxPool(kernel, strides, pads, dilations, dice.chance(0.3))
    return draw.case(dice, op, [draw.layout(dice, shape, source, blocking)], target, post, blocking)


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
