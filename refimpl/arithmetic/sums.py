"""The three rules by which convolutions and matrix products add up their products, one scalar at a time.

`refimpl.arithmetic.dots` computes the same in vector registers.
"""

import math
from typing import NamedTuple

import numpy as np

from layouts.dtypes import BYTES, Array
from refimpl.arithmetic.intrinsics import bits_of, fma
from refimpl.arithmetic.scalars import f32
from refimpl.runtime.jit import jit

STEP = 16  # the products that an H100's tensor cores add at once


class Rule(NamedTuple):
    is_integer: bool
    is_hopper: bool
    least_exponent: int  # of a factor in a hopper step

    @classmethod
    def of(cls, dtype: str, accumulate: str) -> "Rule":
        """`dtype` is that of the activations."""
        return cls(dtype in BYTES, accumulate == "hopper", -14 if dtype == "f16" else -126)


def in_whole_steps(factors: Array) -> Array:
    """Fills the last axis with zeros up to a multiple of STEP."""
    filled = np.zeros((*factors.shape[:-1], -(-factors.shape[-1] // STEP) * STEP), f32)
    filled[..., : factors.shape[-1]] = factors
    return filled


@jit
def add_step(rule: Rule, c: float, xs: Array, ws: Array) -> float:
    """c plus STEP products of f32 factors. c is an f64, which holds an f32 sum and an integer one alike."""
    if rule.is_integer:
        for k in range(STEP):
            c += np.int64(xs[k]) * np.int64(ws[k])
    elif rule.is_hopper:
        c = _hopper_step(c, xs, ws, rule.least_exponent)
    else:
        for k in range(STEP):
            c = fma(xs[k], ws[k], f32(c))
    return c


@jit
def _hopper_step(c: float, xs: Array, ws: Array, least_exponent: int) -> float:
    """Numbered as in `opspec.ops.conv.Conv`. Every f64 operation here is exact."""
    # 1. E, the largest exponent.
    largest = -133 if c == 0 else _exponent(f32(c), -126)
    for k in range(STEP):
        if xs[k] != 0 and ws[k] != 0:
            largest = max(largest, _exponent(xs[k], least_exponent) + _exponent(ws[k], least_exponent))
    # 2. The terms, truncated to whole units of 2^(E - 25).
    unit = math.ldexp(1.0, largest - 25)
    units = np.trunc(c / unit)
    for k in range(STEP):
        units += np.trunc(np.float64(xs[k]) * np.float64(ws[k]) / unit)
    # 3. Their sum, truncated to f32.
    total = float(units * unit)
    if not abs(total) < 2.0**128:
        return total * math.inf
    last_place = math.ldexp(1.0, max(math.frexp(total)[1] - 1, -126) - 23)
    return float(np.trunc(total / last_place) * last_place)


@jit
def _exponent(x: f32, least: int) -> int:
    """floor(log2 |x|), but at least `least`."""
    return max(int(np.int64(bits_of(x)) >> 23 & 0xFF) - 127, least)
