"""Pad: cases, and NumPy as the oracle."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from layouts.dtypes import Array
from opspec.op import Problem
from opspec.ops.pad import MODES, Pad
from validation.cases import draw
from validation.cases.case import Case, Family
from validation.cases.dice import Dice
from validation.checks.oracle import Estimate


def families(dice: Dice) -> list[Family]:
    """The mode, the rank and which axes have pads are compiled in."""
    return [
        partial(_case, "f32", "constant", (False, True, True, True), ()),
        partial(_case, dice.choice(("f16", "i64", "u8")), dice.choice(MODES[1:]), (True, True), ()),
        partial(_case, "f16", dice.choice(MODES), (False, dice.chance(0.5), True, False, True), ("affine*",)),
    ]


def _case(dtype: str, mode: str, is_padded: Sequence[bool], post: Sequence[str], dice: Dice) -> Case:
    shape = [max(size, int(mode != "constant")) for size in draw.shape(dice, len(is_padded), 400)]
    pads = [_pair(dice, size) if wanted else (0, 0) for size, wanted in zip(shape, is_padded, strict=True)]
    op = Pad(tuple(pads), mode, dice.choice((0, -0.0, 1.5, -7)) if mode == "constant" else 0)
    return draw.case(dice, op, [draw.layout(dice, shape, dtype)], dtype, post)


def _pair(dice: Dice, size: int) -> tuple[int, int]:
    cut = -dice.integer(0, max(size - 1, 0))
    lower, upper = dice.shuffled((dice.integer(1, 7), dice.choice((cut, dice.integer(0, 3)))))
    return lower, upper


def oracle(problem: Problem[Pad], inputs: Sequence[Array]) -> list[Any]:
    op, (x,) = problem.op, inputs
    pairs = op.pairs(x.ndim)
    x = x[tuple(slice(max(-low, 0), size + min(high, 0)) for size, (low, high) in zip(x.shape, pairs, strict=True))]
    # Padding the positions keeps NumPy from touching the bits of a NaN.
    options: dict[str, Any] = {"mode": op.mode} | ({"constant_values": -1} if op.mode == "constant" else {})
    positions = np.pad(np.arange(x.size).reshape(x.shape), np.maximum(pairs, 0), **options)
    result = np.concatenate([x.reshape(-1), np.array([op.value]).astype(x.dtype)])[positions]
    return [Estimate(result.astype(np.float32)) if problem.post else result]
