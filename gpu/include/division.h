// Correctly rounded divide and square root. Where the device's own are not, they only supply an estimate, and the
// exact remainder settles the result.
#if OWN_DIVISION

// A finite non-zero |x| as significand * 2^(exponent - 23), with the significand in [2^23, 2^24).
INLINE uint significand_of(float x, int *exponent) {
    const uint field = as_uint(x) >> 23 & 0xFF, digits = (as_uint(x) & 0x7FFFFF) | (field ? 0x800000 : 0);
    const int shift = clz(digits) - 8;
    *exponent = max((int)field, 1) - 127 - shift;
    return digits << shift;
}

// Rounds digits * 2^(exponent - 24), with digits in [2^24, 2^25) and a little more if `inexact`.
INLINE uint round_digits(uint digits, bool inexact, int exponent) {
    if (exponent > 127) return 0x7F800000;
    const int dropped = 1 + clamp(-126 - exponent, 0, 25);
    const uint kept = digits >> dropped, rest = digits & ((1u << dropped) - 1), tie = 1u << (dropped - 1);
    return ((uint)max(exponent + 126, 0) << 23) + kept + (rest > tie || (rest == tie && (inexact || (kept & 1))));
}

static float divide(float a, float b) {
    const uint sign = (as_uint(a) ^ as_uint(b)) & 0x80000000u;
    if (a != a || b != b || (a == 0.0f && b == 0.0f) || (isinf(a) && isinf(b))) return as_float(NAN_32);
    if (isinf(a) || b == 0.0f) return as_float(sign | 0x7F800000u);
    if (isinf(b) || a == 0.0f) return as_float(sign);
    int a_exponent, b_exponent;
    uint top = significand_of(a, &a_exponent);
    const uint bottom = significand_of(b, &b_exponent);
    if (top < bottom) top *= 2, a_exponent--;
    uint digits = (uint)((float)top / (float)bottom * 0x1p24f);
    int rest = as_int((top << 24) - digits * bottom);  // small, so the wrapped difference is exact
    for (; rest < 0; digits--) rest += bottom;
    for (; rest >= (int)bottom; digits++) rest -= bottom;
    return as_float(sign | round_digits(digits, rest != 0, a_exponent - b_exponent));
}

static float square_root(float x) {
    if (x == 0.0f || x == INFINITY) return x;
    if (!(x > 0.0f)) return as_float(NAN_32);
    int exponent;
    uint square = significand_of(x, &exponent);
    if (exponent & 1) square *= 2, exponent--;
    uint digits = (uint)sqrt((float)square * 0x1p25f);
    int rest = as_int((square << 25) - digits * digits);
    for (; rest < 0; digits--) rest += 2 * digits - 1;
    for (; rest > (int)(2 * digits); digits++) rest -= 2 * digits + 1;
    return as_float(round_digits(digits, rest != 0, exponent / 2));
}

#else

INLINE float divide(float a, float b) { return a / b; }
INLINE float square_root(float x) { return sqrt(x); }

#endif
