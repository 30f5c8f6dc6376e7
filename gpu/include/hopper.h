// One step of an H100 tensor core, in f32 and integer arithmetic. The rule is in opspec/ops/conv.py.
#include "memory.h"

#define HOPPER_NO_EXPONENT (-1000)  // of a zero: no product with it can reach the least E
#define HOPPER_LEAST_E (-133)

// An operand, taken apart once for all the products that it enters.
typedef struct {
    float digits;  // f16: the value. bf16: the value over 2^exponent, since a product may lie outside f32.
    int exponent;
} HopperFactor;

// `power` must be from -126 to 127.
INLINE float hopper_power(int power) { return as_float((uint)(power + 127) << 23); }

// For a power from -252 to 254. Exact wherever the result fits f32.
INLINE float hopper_scaled(float x, int power) {
    return x * hopper_power(power >> 1) * hopper_power(power - (power >> 1));
}

INLINE int hopper_field(float x) { return (int)(as_uint(x) >> 23 & 0xFF) - 127; }

INLINE int hopper_exponent(float x, int least) { return x == 0.0f ? HOPPER_NO_EXPONENT : max(hopper_field(x), least); }

// `x` is an f16 or a bf16, widened.
INLINE HopperFactor hopper_factor(int dtype, float x) {
    const int exponent = hopper_exponent(x, dtype == F16 ? -14 : -126);
    const HopperFactor factor = {dtype == F16 ? x : x * hopper_power(1 - clamp(exponent, -126, 127)) * 0.5f, exponent};
    return factor;
}

// The exact sum of a step's terms, in units of 2^(top - 25), truncated to f32.
INLINE float hopper_truncated(long total, int top) {
    const uint size = (uint)(total < 0 ? -total : total);
    const int dropped = max(max(8 - (int)clz(size), -124 - top), 0);  // past 24 digits, or below 2^-149
    const float result = hopper_scaled((float)(size >> dropped << dropped), top - 25);
    return total < 0 ? 0.0f - result : result;
}

// c plus the products of n pairs. n is a constant up to 16; the rest of the 16 are zeros, which change nothing.
// With f16, every product is 0 or far from the ends of f32's range. c must be far from the upper end.
INLINE float hopper_add(int dtype, int n, const HopperFactor *a, const HopperFactor *b, float c) {
    int top = dtype == F16 ? max(hopper_field(c), -100) : max(hopper_exponent(c, -126), HOPPER_LEAST_E);
    UNROLL for (int k = 0; k < n; k++) top = max(top, a[k].exponent + b[k].exponent);

    const float per_unit = hopper_power(25 - top);
    uint products = 0;  // each is below 2^27, so 16 fit in an int
    float rough = c;  // finite unless a term is not
    UNROLL for (int k = 0; k < n; k++) {
        const float product = a[k].digits * b[k].digits;
        const float scale = dtype == F16 ? per_unit : hopper_power(max(a[k].exponent + b[k].exponent - top, -99) + 25);
        rough += product;
        products += (uint)convert_int(product * scale);
    }
    const int carried = convert_int(dtype == F16 ? c * per_unit : hopper_scaled(c, 25 - top));
    const long total = (long)as_int(products) + carried;
    const float digits = n < 16 ? convert_float_rtz(as_int(products + carried)) : convert_float_rtz(total);
    const float result = dtype == F16 ? digits * hopper_power(top - 25) : hopper_truncated(total, top);
    // With f16, the least top means that all products are 0. Then c stays, however small it is.
    return fabs(rough) < INFINITY && (dtype != F16 || top > -100) ? result : rough;
}

// The same for 16 pairs as they are stored.
INLINE float hopper_step(int dtype, float c, Pack a, Pack b) {
    HopperFactor left[16], right[16];
    UNROLL for (int k = 0; k < 16; k++) {
        left[k] = hopper_factor(dtype, to_float(dtype, pack_get(dtype, &a, k)));
        right[k] = hopper_factor(dtype, to_float(dtype, pack_get(dtype, &b, k)));
    }
    return hopper_add(dtype, 16, left, right, c);
}
