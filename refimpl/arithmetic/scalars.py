"""The scalar arithmetic that every op is built from. All of it is f32: constants are wrapped to keep it so."""

from typing import Any

import numpy as np

from refimpl.arithmetic.intrinsics import HAS_HALF_CONVERSIONS, bits_of, float_of, fma, narrow_to_half, widen_half
from refimpl.runtime.jit import jit

f32 = np.float32

NAN_32 = 0x7FFFFFFF
NAN_16 = 0x7FFF  # for f16 and bf16 alike

_LOG2_E = f32(1.4426950408889634)
_LN2_HIGH = f32(0.693359375)
_LN2_LOW = f32(-2.12194440e-4)


@jit
def canonical(x: f32) -> f32:
    return x if x == x else float_of(NAN_32)


@jit
def from_bf16(bits: Any) -> f32:
    return float_of(np.uint32(np.uint16(bits)) << 16)


@jit
def to_bf16(x: f32) -> np.uint16:
    bits = bits_of(x)
    rounded = np.uint32(bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return np.uint16(rounded) if x == x else np.uint16(NAN_16)


@jit
def from_f16(bits: Any) -> f32:
    if HAS_HALF_CONVERSIONS:
        return widen_half(bits)
    magnitude = np.int64(bits & 0x7FFF) << 13
    value = float_of(magnitude | 0x7F800000) if magnitude >= 0x7C00 << 13 else float_of(magnitude) * f32(2.0**112)
    return -value if bits & 0x8000 else value


@jit
def to_f16(x: f32) -> np.uint16:
    if HAS_HALF_CONVERSIONS:
        return narrow_to_half(x) if x == x else np.uint16(NAN_16)
    if x != x:
        return np.uint16(NAN_16)
    bits: Any = np.int64(bits_of(abs(x)))
    if abs(x) < f32(2.0**-14):
        magnitude = int(np.rint(abs(x) * f32(2.0**24)))
    else:
        magnitude = min(((bits + 0xFFF + ((bits >> 13) & 1)) >> 13) - (112 << 10), 0x7C00)
    return np.uint16(magnitude | (np.int64(bits_of(x)) >> 16 & 0x8000))


@jit
def to_byte(x: f32, low: int, high: int) -> np.int32:
    """Toward zero, saturating, and 0 for NaN."""
    return np.int32(min(max(x if x == x else f32(0), f32(low)), f32(high)))


@jit
def to_integer(x: f32, low: int, high: int) -> int:
    """`to_byte` for limits that f32 cannot hold."""
    if x != x:
        return 0
    return low if x <= f32(low) else high if x >= f32(high) else int(x)


@jit
def maximum(a: f32, b: f32) -> f32:
    """NaN wins, and -0 ranks below +0."""
    if a == b:
        return float_of(bits_of(a) & bits_of(b))
    return a if a > b or a != a else b


@jit
def minimum(a: f32, b: f32) -> f32:
    """NaN wins, and -0 ranks below +0."""
    if a == b:
        return float_of(bits_of(a) | bits_of(b))
    return a if a < b or a != a else b


@jit
def rank_of(x: f32) -> np.int32:
    """An integer that orders floats as `maximum` does. Its maxima need no branch, and vectorise."""
    bits = np.int32(bits_of(canonical(x)))
    return np.int32(bits ^ (bits >> 31 & 0x7FFFFFFF))


@jit
def of_rank(rank: np.int32) -> f32:
    return float_of(rank ^ (rank >> 31 & 0x7FFFFFFF))


@jit
def exp(x: f32) -> f32:
    """2^k times the degree-7 Taylor polynomial of x - k ln 2, where k = rint(x log2 e)."""
    bounded = min(max(x if x == x else f32(0), f32(-104)), f32(89))
    k = np.rint(bounded * _LOG2_E)
    r = fma(k, -_LN2_LOW, fma(k, -_LN2_HIGH, bounded))
    value = fma(fma(fma(f32(1 / 5040), r, f32(1 / 720)), r, f32(1 / 120)), r, f32(1 / 24))
    value = fma(fma(fma(fma(value, r, f32(1 / 6)), r, f32(1 / 2)), r, f32(1)), r, f32(1))
    half = np.int32(k) >> 1  # 2^k itself may lie outside f32
    value = value * float_of((half + 127) << 23) * float_of((np.int32(k) - half + 127) << 23)
    return value if x == x else x


@jit
def sigmoid(x: f32) -> f32:
    return f32(1) / (f32(1) + exp(-x))
