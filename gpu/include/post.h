// Post-ops. gpu/include/post.py defines the POST_ macros, and lays the table out as the shared parameters followed by one
// row of own parameters per feature.
#include "scalar_functions.h"

typedef global const float *restrict PostTable;

typedef struct {
    float shared[POST_SHARED + 1], own[POST_OWN + 1];
    float residual;  // set by a kernel whose chain adds one
#ifdef POST_TABLE_ENTRY
    local const float *table;  // set by the kernel, once `post_fill_table` and a barrier have passed
#endif
} Post;

// `feature` may run on to the next multiple of 256.
INLINE Post post_load(PostTable table, long feature) {
    Post post;
    post.residual = 0.0f;
    UNROLL for (int i = 0; i < POST_SHARED; i++) post.shared[i] = table[i];
    UNROLL for (int i = 0; i < POST_OWN; i++) post.own[i] = table[POST_SHARED + feature * POST_OWN + i];
    return post;
}

INLINE float post_affine(float x, float scale, float shift) { return fma(x, scale, shift); }
INLINE float post_relu(float x) {
#if PTX >= 80
    return maximum(x, 0.0f);
#else
    return x <= 0.0f ? 0.0f : x;
#endif
}
INLINE float post_leaky_relu(float x, float alpha) { return x < 0.0f ? x * alpha : x; }
INLINE float post_gentle_relu(float x, float alpha) { return fmax(x, x * alpha); }  // the same, for 0 < alpha <= 1
INLINE float post_clamp(float x, float low, float high) { return minimum(maximum(x, low), high); }
INLINE float post_dequantize(float x, float scale, float zero_point) { return (x - zero_point) * scale; }
INLINE float post_round_to(float x, int dtype) { return to_float(dtype, from_float(dtype, x)); }
INLINE float post_silu(float x, int dtype) {
    return x * (dtype == F32 ? sigmoid(x) : post_round_to(sigmoid_for(dtype == F16, x), dtype));
}

// The functions that give codes take no NaN.
INLINE float post_nan_to_zero(float x) { return x == x ? x : 0.0f; }

INLINE float post_quantize(float x, float scale, float zero_point, int dtype) {
    const float code = rint(divide(x, scale)) + zero_point;
    return fmin(fmax(code, (float)least_of(dtype)), (float)greatest_of(dtype));
}

// The same bits without a division: one fma step from a correctly rounded reciprocal gives the correctly rounded
// quotient. Clamping x first saturates the code and keeps infinities out of that step.
// The code comes back with ROUNDER added.
INLINE float post_quantize_to_bits(float x, float scale, float reciprocal, float zero_point, int dtype) {
    const float low = ((float)least_of(dtype) - zero_point) * scale;
    const float high = ((float)greatest_of(dtype) - zero_point) * scale;
    const float bounded = fmin(fmax(x, low), high), estimate = bounded * reciprocal;
    return (fma(fma(-estimate, scale, bounded), reciprocal, estimate) + ROUNDER) + zero_point;
}

INLINE float post_quantize_by_reciprocal(float x, float scale, float reciprocal, float zero_point, int dtype) {
    return post_quantize_to_bits(x, scale, reciprocal, zero_point, dtype) - ROUNDER;
}

INLINE float post_fake_quantize(float x, float in_low, float in_high, float out_low, float out_high, float steps) {
    const float level = rint(divide(x - in_low, in_high - in_low) * steps);
    return x <= in_low ? out_low : x > in_high ? out_high : divide(level, steps) * (out_high - out_low) + out_low;
}

// FakeQuantize to whole numbers and then Quantize, in one step. The quotient is found as in post_quantize_to_bits.
INLINE float post_level_to_bits(float x, float low, float high, float reciprocal, float steps, float first_code) {
    const float offset = fmin(fmax(x, low), high) - low, estimate = offset * reciprocal;
    return (fma(fma(-estimate, high - low, offset), reciprocal, estimate) * steps + ROUNDER) + first_code;
}

INLINE float post_level(float x, float low, float high, float reciprocal, float steps, float first_code) {
    return post_level_to_bits(x, low, high, reciprocal, steps, first_code) - ROUNDER;
}

// The rounding of a chain's result to the output's dtype.
INLINE ulong post_stored(int dtype, float value) {
    return POST_ENDS_IN_CODES ? as_uint(value) & 0xFFu : from_float(dtype, value);
}

INLINE ulong post_finish(int dtype, float x, Post p) { return post_stored(dtype, POST_CHAIN(x, p)); }

#ifdef POST_TABLE_ENTRY
// What the steps behind a Quantize make of each of its codes. The whole work-group calls this.
INLINE void post_fill_table(local float *table, PostTable post) {
    const Post p = post_load(post, 0);
    ROLLED for (uint code = get_local_id(0); code < 256; code += get_local_size(0)) table[code] =
        POST_TABLE_ENTRY(code, p);
}
#endif
