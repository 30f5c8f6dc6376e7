// The longer scalar functions, step for step as in refimpl/arithmetic/transcendentals.py, which explains them.
#include "numeric.h"

// 2^k, from k + ROUNDER. It is 0 for k = -127.
INLINE float two_to_the(float shifted) { return as_float((as_uint(shifted) << 23) + 0x3F800000u); }

INLINE float expm1_of_bounded(float x) {
    const float shifted = fma(x, 1.442695f, ROUNDER), k = shifted - ROUNDER, scale = two_to_the(shifted);
    const float r = fma(k, 2.12194440e-4f, fma(k, -0.693359375f, x));
    const float p =
        fma(fma(fma(fma(0.0013872194f, r, 0.0083668735f), r, 0.041667428f), r, 0.16666542f), r, 0.49999997f);
    return fma(fma(r * r, p, r), scale, scale - 1.0f);
}

INLINE float float_elu(float x, float alpha) { return x < 0.0f ? alpha * expm1_of_bounded(fmax(x, -20.0f)) : x; }

INLINE float float_tanh(float x) {
    const float e = expm1_of_bounded(2.0f * fmin(fabs(x), 10.0f));
    return x == x ? copysign(divide(e, e + 2.0f), x) : x;
}

INLINE float gelu_from_tail(float x, float a, float log2_of_tail) {
    const float shifted = log2_of_tail + ROUNDER, r = log2_of_tail - (shifted - ROUNDER);
    const float p = fma(fma(fma(fma(0.0013269406f, r, 0.009671294f), r, 0.055507112f), r, 0.24022247f), r, 0.693147f);
    const float scaled = -a * two_to_the(shifted), fraction = fma(p, r, 1.0f);
    return x < 0.0f ? scaled * fraction : fma(scaled, fraction, x);  // PoCL takes x < 0 ? -0 : x as -0 for +0
}

INLINE float float_gelu(float x) {
    const float a = fmin(fabs(x), 10.45f);
    float p = fma(fma(fma(-1.7960838e-06f, a, 2.6718682e-05f), a, -0.00012480027f), a, -0.00028884984f);
    p = fma(fma(fma(fma(p, a, 0.0072678775f), a, -0.052643076f), a, -0.45915738f), a, -1.1511115f);
    return gelu_from_tail(x, a, fma(p, a, -1.0f));
}

INLINE float float_gelu_tanh(float x) {
    const float a = fmin(fabs(x), 7.835f);
    float p = fma(fma(fma(-2.9240439e-06f, a, 1.014118e-05f), a, 0.00025155907f), a, -0.0019156716f);
    p = fma(fma(fma(fma(p, a, 0.0029280742f), a, 0.0045897393f), a, -0.049753036f), a, -0.45969602f);
    return gelu_from_tail(x, a, fma(fma(p, a, -1.1510568f), a, -1.0f));
}

INLINE float float_hard_swish(float x) {
    const float bounded = x < -3.0f ? -3.0f : x;
    return bounded * (fmin(bounded + 3.0f, 6.0f) * 0.16666667f);
}

INLINE float float_mish(float x) {
    const float e = exponential(fmin(x, 20.0f)), n = fma(e, e, e + e);
    return (x < -104.0f ? -104.0f : x) * divide(n, n + 2.0f);
}

INLINE float float_softplus(float x) {
    const float e = exponential(-fabs(x));
    float p = fma(fma(fma(0.0053654225f, e, -0.0300683f), e, 0.07920883f), e, -0.13754188f);
    p = fma(fma(fma(fma(p, e, 0.19153848f), e, -0.24857217f), e, 0.3332133f), e, -0.49999648f);
    return fmax(x, 0.0f) + fma(e * e, p, e);
}

// A positive x as 2^k (1 + f), with 1 + f from `least` to twice that. Gives f.
INLINE float split_exponent(float x, float least, float *k) {
    const bool is_subnormal = x < 0x1p-126f;
    const uint bits = as_uint(is_subnormal ? x * 0x1p23f : x), exponent = (bits - as_uint(least)) & 0xFF800000u;
    *k = (float)((as_int(exponent) >> 23) - (is_subnormal ? 23 : 0));
    return as_float(bits - exponent) - 1.0f;
}

INLINE float float_log(float x) {
    float k;
    const float f = split_exponent(x, 0.6666667f, &k);
    float p = fma(fma(fma(0.14020583f, f, -0.15383598f), f, 0.13997135f), f, -0.1641703f);
    p = fma(fma(fma(fma(p, f, 0.20011073f), f, -0.2500775f), f, 0.333332f), f, -0.49999937f);
    const float special = x == 0.0f ? -INFINITY : x < 0.0f ? as_float(NAN_32) : x;
    return x > 0.0f && x < INFINITY ? fma(k, 0.6931472f, fma(f * f, p, f)) : special;
}

INLINE float pow_of_positive(float x, float y) {
    float k;
    const float f = split_exponent(x, 0.70710677f, &k), reciprocal = divide(1.0f, f + 2.0f);
    const float s = f * reciprocal, s_low = fma(-s, f, fma(-2.0f, s, f)) * reciprocal, z = s * s;
    const float series = fma(fma(0.4310624f, z, 0.57675004f), z, 0.9617983f) * z;
    const float head = fma(s, 2.88539f, k);
    const float tail =
        fma(s, series + 3.851926e-08f, fma(s_low, fma(z, 2.88539f, 2.88539f), fma(s, 2.88539f, k - head)));
    const float high = head + tail, low = tail - (high - head);
    const float t = y * high, bounded = fmin(fmax(t, -160.0f), 130.0f), shifted = bounded + ROUNDER;
    const float r = bounded - (shifted - ROUNDER) + (t == bounded ? fma(y, low, fma(y, high, -t)) : 0.0f);
    float p = fma(fma(fma(0.0001532931f, r, 0.001339097f), r, 0.009618499f), r, 0.055503596f);
    p = fma(fma(fma(p, r, 0.24022648f), r, 0.6931472f), r, 1.0f);
    const int power = as_int(shifted) - as_int(ROUNDER), first = power >> 1;
    return p * as_float((first + 127) << 23) * as_float((power - first + 127) << 23);
}

INLINE float float_pow(float x, float y) {
    const float a = fabs(x);
    const bool is_whole = y == floor(y), is_odd = is_whole && y * 0.5f != floor(y * 0.5f);
    float size = pow_of_positive(a, y);
    if (a == 0.0f || a == INFINITY) size = (a == 0.0f) == (y < 0.0f) ? INFINITY : 0.0f;
    if (x != x || y != y || (x < 0.0f && a < INFINITY && !is_whole)) size = as_float(NAN_32);
    if (y == 0.0f || x == 1.0f || (a == 1.0f && is_whole)) size = 1.0f;
    return is_odd ? copysign(size, x) : size;
}

// The low 64 bits of floor(2 / pi * 2^(198 - shift)).
INLINE ulong bits_of_two_over_pi(uint shift) {
    const ulong low = shift < 64 ? 0xD8A5664F10E4107Ful : shift < 128 ? 0x09D5F47D4D377036ul : 0xBE60DB9391054A7Ful;
    const ulong high = shift < 64 ? 0x09D5F47D4D377036ul : shift < 128 ? 0xBE60DB9391054A7Ful : 0x28ul;
    return low >> (shift & 63) | high << 1 << (63 - (shift & 63));
}

INLINE float turned_sine(float a, uint quarters) {
    const uint shift = 254 - clamp(as_uint(a) >> 23, 126u, 254u);
    const ulong digits = (as_uint(a) & 0x7FFFFFu) | 0x800000u;
    const ulong turns = digits * bits_of_two_over_pi(shift + 32) + (digits * (uint)bits_of_two_over_pi(shift) >> 32);
    const float r = a < 0.78125f ? a : (float)as_long(turns << 2) * 0x1.921fb6p-64f, z = r * r;
    const uint quadrant = quarters + (a < 0.78125f ? 0 : (uint)((turns + (1ul << 61)) >> 62));
    const float sine = fma(r * z, fma(fma(-0.00019518619f, z, 0.008332191f), z, -0.16666655f), r);
    const float cosine = fma(fma(fma(fma(2.4430661e-05f, z, -0.0013887301f), z, 0.041666646f), z, -0.5f), z, 1.0f);
    const float size = quadrant & 1 ? cosine : sine;
    return a < INFINITY ? (quadrant & 2 ? -size : size) : as_float(NAN_32);
}

INLINE float float_cos(float x) { return turned_sine(fabs(x), 1); }
INLINE float float_sin(float x) { return turned_sine(fabs(x), as_uint(x) >> 31 << 1); }
