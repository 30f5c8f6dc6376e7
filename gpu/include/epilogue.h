// What follows the sum in every convolution and matrix product: bias, post-ops, residual, and the final rounding.
//
// epilogue.py gives the macros of post.h, and these:
//   DST            the output's dtype
//   INTEGER_SUM    the sum is an exact i32, not an f32
//   STAYS_INTEGER  it goes to the output without passing through f32
//   FLOAT_BIAS     the bias, if there is one, is added in f32, not in i32
//   HAS_RESIDUAL   the chain of post-ops adds an element of the residual, whose dtype is RESIDUAL
#include "memory.h"
#include "post.h"

#if INTEGER_SUM
typedef uint Sum;  // i32 bits: unsigned, so that sums wrap
#else
typedef float Sum;
#endif

// One output feature's share of the epilogue.
typedef struct {
    uint integer_bias;  // a kernel may add a correction for zero points to this
    float float_bias;
    Post post;
} Finish;

// Takes the bias both ways, and FLOAT_BIAS picks.
INLINE void finish_set_bias(Finish *finish, uint bits, float value) {
    finish->integer_bias = FLOAT_BIAS ? 0 : bits;
    // With no bias of -0, the one addition also turns a sum of -0 into +0.
    finish->float_bias = FLOAT_BIAS ? value + 0.0f : 0.0f;
}

// The bits to store. `residual_bits` are those of the residual's element, and count only with HAS_RESIDUAL.
INLINE ulong finish_sum(Sum sum, Finish finish, ulong residual_bits) {
#if INTEGER_SUM
    const int whole = as_int(sum + finish.integer_bias);
    if (STAYS_INTEGER)
        return low_bits(DST, SIZE_OF(DST) > 1 ? whole : clamp(whole, (int)least_of(DST), (int)greatest_of(DST)));
    const float value = FLOAT_BIAS ? (float)whole + finish.float_bias : (float)whole;
#else
    const float value = sum + finish.float_bias;
#endif
    finish.post.residual = to_float(RESIDUAL, residual_bits);
    return post_finish(DST, value, finish.post);
}

#if !INTEGER_SUM
// The same for a float output, before it is rounded to DST.
INLINE float finish_unrounded(Sum sum, Finish finish, ulong residual_bits) {
    const float x = sum + finish.float_bias;
    Post p = finish.post;
    p.residual = to_float(RESIDUAL, residual_bits);
    return POST_CHAIN(x, p);
}
#endif

// A convolution's bias is a vector, with a dtype that is known only at run time. A product's may vary along any axis,
// so its kernels load it by themselves.
typedef struct {
    long base;
    uint dtype, count;  // a count of 0 without a bias
} BiasAt;

#define EPILOGUE_PARAMETERS Source bias, Source residual, PostTable post, SPECIALIZABLE(BiasAt, bias_at)
#define SPECIALIZE_EPILOGUE SPECIALIZE(BiasAt, bias_at)

// `feature` may run on to the next multiple of 256.
INLINE Finish finish_load(Source bias, BiasAt at, PostTable post, long feature) {
    Finish finish = {0, 0.0f, post_load(post, feature)};
    // One load of the word that holds the bias, and no branch, so that a kernel's loads for several features overlap.
    const bool is_half = FLOAT_BIAS && at.dtype != F32;
    const long index = at.base + feature;
    const uint word = feature < at.count ? load_bits(I32, bias, index >> is_half) : 0;
    const uint half_bits = word >> (index & 1) * 16 & 0xFFFF;
    const float value = at.dtype == F16 ? to_float(F16, half_bits) : as_float(is_half ? half_bits << 16 : word);
    finish_set_bias(&finish, word, value);
    return finish;
}
