"""The longer scalar functions. Minimax fits, highest degree first; constants are wrapped to stay f32."""

import numpy as np

from refimpl.arithmetic.intrinsics import bits_of, float_of, fma, polynomial
from refimpl.arithmetic.scalars import exp, f32
from refimpl.runtime.jit import jit

u64 = np.uint64


def _f32s(*numbers: float) -> tuple[f32, ...]:
    return tuple(map(f32, numbers))


_ROUNDER = f32(12582912)  # adding it rounds to an integer, which then stands in the low bits
_EXPM1 = _f32s(0.0013872194, 0.0083668735, 0.041667428, 0.16666542, 0.49999997)
_EXP2_SHORT = _f32s(0.0013269406, 0.009671294, 0.055507112, 0.24022247, 0.693147, 1)
_EXP2 = _f32s(0.0001532931, 0.001339097, 0.009618499, 0.055503596, 0.24022648, 0.6931472, 1)
_GELU = (
    *_f32s(-1.7960838e-06, 2.6718682e-05, -0.00012480027, -0.00028884984, 0.0072678775),
    *_f32s(-0.052643076, -0.45915738, -1.1511115, -1),
)
_GELU_TANH = (
    *_f32s(-2.9240439e-06, 1.014118e-05, 0.00025155907, -0.0019156716, 0.0029280742),
    *_f32s(0.0045897393, -0.049753036, -0.45969602, -1.1510568, -1),
)
_LOG1P = _f32s(0.0053654225, -0.0300683, 0.07920883, -0.13754188, 0.19153848, -0.24857217, 0.3332133, -0.49999648)
_LOG = _f32s(0.14020583, -0.15383598, 0.13997135, -0.1641703, 0.20011073, -0.2500775, 0.333332, -0.49999937)
_ATANH = _f32s(0.4310624, 0.57675004, 0.9617983)
_TWO_LOG2_E, _TWO_LOG2_E_LOW = _f32s(2.88539, 3.851926e-08)
_SIN = _f32s(-0.00019518619, 0.008332191, -0.16666655)
_COS = _f32s(2.4430661e-05, -0.0013887301, 0.041666646, -0.5, 1)
_TWO_OVER_PI = tuple(map(u64, (0xD8A5664F10E4107F, 0x09D5F47D4D377036, 0xBE60DB9391054A7F, 0x28)))  # times 2^198


@jit
def _two_to_the(k: f32) -> f32:
    """0 for k = -127."""
    return float_of((np.int32(k) + 127) << 23)


@jit
def _at_most(x: f32, limit: float) -> f32:
    """A NaN gives the limit."""
    return x if x < f32(limit) else f32(limit)


@jit
def _expm1(x: f32) -> f32:
    """exp(x) - 1, for |x| <= 20."""
    k = fma(x, f32(1.442695), _ROUNDER) - _ROUNDER
    r, scale = fma(k, f32(2.12194440e-4), fma(k, f32(-0.693359375), x)), _two_to_the(k)
    return fma(fma(r * r, polynomial(_EXPM1, r), r), scale, scale - f32(1))


@jit
def elu(x: f32, alpha: f32) -> f32:
    return alpha * _expm1(max(x, f32(-20))) if x < 0 else x


@jit
def tanh(x: f32) -> f32:
    e = _expm1(f32(2) * _at_most(abs(x), 10.0))
    return np.copysign(e / (e + f32(2)), x) if x == x else x


@jit
def _gelu_from_tail(x: f32, a: f32, log2_of_tail: f32) -> f32:
    """x Phi(x) = max(x, 0) - |x| Phi(-|x|). `a` is |x|, bounded where the logarithm rounds to -127."""
    k = np.rint(log2_of_tail)
    scaled, fraction = -a * _two_to_the(k), polynomial(_EXP2_SHORT, log2_of_tail - k)
    return scaled * fraction if x < 0 else fma(scaled, fraction, x)


@jit
def gelu(x: f32) -> f32:
    a = _at_most(abs(x), 10.45)
    return _gelu_from_tail(x, a, polynomial(_GELU, a))


@jit
def gelu_tanh(x: f32) -> f32:
    a = _at_most(abs(x), 7.835)
    return _gelu_from_tail(x, a, polynomial(_GELU_TANH, a))


@jit
def hard_swish(x: f32) -> f32:
    bounded = f32(-3) if x < -3 else x
    return bounded * (_at_most(bounded + f32(3), 6.0) * f32(0.16666667))


@jit
def mish(x: f32) -> f32:
    """tanh(log(1 + e)) = n / (n + 2), with n = e^2 + 2 e."""
    e = exp(_at_most(x, 20.0))
    n = fma(e, e, e + e)
    return (f32(-104) if x < -104 else x) * (n / (n + f32(2)))


@jit
def softplus(x: f32) -> f32:
    e = exp(-abs(x))
    return (x if x > 0 else f32(0)) + fma(e * e, polynomial(_LOG1P, e), e)


@jit
def _split_exponent(x: f32, least: f32) -> tuple[f32, f32]:
    """k and f of a positive x = 2^k (1 + f), with 1 + f from `least` to twice that."""
    is_subnormal = x < f32(2.0**-126)
    bits = np.int64(bits_of(x * f32(2.0**23) if is_subnormal else x))
    exponent = (bits - np.int64(bits_of(least))) >> 23
    return f32(exponent - 23 * is_subnormal), float_of(bits - (exponent << 23)) - f32(1)


@jit
def log(x: f32) -> f32:
    k, f = _split_exponent(x, f32(0.6666667))
    special = f32(-np.inf) if x == 0 else f32(np.nan) if x < 0 else x
    return fma(k, f32(0.6931472), fma(f * f, polynomial(_LOG, f), f)) if 0 < x < np.inf else special


@jit
def _log2_in_two_parts(x: f32) -> tuple[f32, f32]:
    """k + 2 log2(e) atanh(s), with s = f / (f + 2). The second part holds what the first rounds off."""
    k, f = _split_exponent(x, f32(0.70710677))
    reciprocal = f32(1) / (f + f32(2))
    s = f * reciprocal
    s_low, z = fma(-s, f, fma(f32(-2), s, f)) * reciprocal, s * s
    head = fma(s, _TWO_LOG2_E, k)
    tail = fma(s_low, fma(z, _TWO_LOG2_E, _TWO_LOG2_E), fma(s, _TWO_LOG2_E, k - head))
    tail = fma(s, polynomial(_ATANH, z) * z + _TWO_LOG2_E_LOW, tail)
    high = head + tail
    return high, tail - (high - head)


@jit
def _pow_of_positive(x: f32, y: f32) -> f32:
    high, low = _log2_in_two_parts(x)
    t = y * high
    bounded = _at_most(t if t > -160 else f32(-160), 130.0)
    k = np.rint(bounded)
    r = bounded - k + (fma(y, low, fma(y, high, -t)) if t == bounded else f32(0))
    first = np.floor(k * f32(0.5))  # 2^k itself may lie outside f32
    return polynomial(_EXP2, r) * _two_to_the(first) * _two_to_the(k - first)


@jit
def pow(x: f32, y: f32) -> f32:
    a, is_whole = abs(x), y == np.floor(y)
    if y == 0 or x == 1 or (a == 1 and is_whole):
        size = f32(1)
    elif x != x or y != y or (-np.inf < x < 0 and not is_whole):
        size = f32(np.nan)
    elif a == 0 or a == np.inf:
        size = f32(np.inf) if (a == 0) == (y < 0) else f32(0)
    else:
        size = _pow_of_positive(a, y)
    is_odd = is_whole and y * f32(0.5) != np.floor(y * f32(0.5))
    return np.copysign(size, x) if is_odd else size


@jit
def _bits_of_two_over_pi(shift: int) -> u64:
    """The low 64 bits of floor(2 / pi * 2^(198 - shift))."""
    word, bit = shift >> 6, shift & 63
    return _TWO_OVER_PI[word] >> u64(bit) | _TWO_OVER_PI[word + 1] << u64(1) << u64(63 - bit)


@jit
def _turned_sine(a: f32, quarters: int) -> f32:
    """sin(a + quarters * pi / 2) for a >= 0, by Payne and Hanek's reduction, which holds for every f32."""
    if not a < np.inf:
        return f32(np.nan)
    r = a
    if a >= 0.78125:
        bits = np.int64(bits_of(a))
        shift, digits = 254 - int(bits >> 23), u64(bits & 0x7FFFFF | 0x800000)
        below = digits * (_bits_of_two_over_pi(shift) & u64(0xFFFFFFFF)) >> u64(32)
        turns = digits * _bits_of_two_over_pi(shift + 32) + below  # a / (2 pi) modulo 1, times 2^64
        r = f32(np.int64(turns << u64(2))) * f32(np.pi * 2.0**-65)
        quarters += int(np.int64((turns + u64(1 << 61)) >> u64(62)))
    z = r * r
    size = polynomial(_COS, z) if quarters & 1 else fma(r * z, polynomial(_SIN, z), r)
    return -size if quarters & 2 else size


@jit
def cos(x: f32) -> f32:
    return _turned_sine(abs(x), 1)


@jit
def sin(x: f32) -> f32:
    return _turned_sine(abs(x), 2 if bits_of(x) >> 31 else 0)
