// What all kernels of matmul and grouped GEMM share. The rule is in opspec/ops/matmul.py.
//
// A_TYPE, W_TYPE, SCALE_TYPE, BIAS_TYPE and DST are dtypes in memory. CODE_BITS is 0 for float weights, else 4 or 8.
// Offsets, scales, zero points and the bias are null where the problem has none.
#include "addressing.h"

// Where IS_GPU is 0, every loop of these kernels stays rolled, and so do those of the headers that follow.
#undef UNROLL
#define UNROLL UNROLL_ON_GPU

#define FMA 0
#define HOPPER 1
#define INTEGER 2
#define SCALED 3  // 8-bit activations, and weights with scales. MANY_GROUPS says that a row has several of them.
#define IS_EXACT (ARITHMETIC >= INTEGER)

#define CODE_MASK ((1u << CODE_BITS) - 1)
#define CODE_BIAS (SIGNED_CODES ? CODE_MASK / 2 + 1 : 0)

// A code or a zero point, moved up to start from 0. Their difference stays as it is.
INLINE uint unsigned_code(uint bits) { return (bits & CODE_MASK) ^ CODE_BIAS; }

#define GEMM_BUFFERS \
    Source a, Source weights, Source offsets, Source scales, Source zeros, Source bias, Target y, PostTable post

typedef struct {
    long base, step;
    uint count, are_wide;
} Offsets;

INLINE long offset_at(Source offsets, Offsets layout, long expert) {
    const long at = layout.base + expert * layout.step;
    return layout.are_wide ? (long)load_bits(I64, offsets, at) : to_integer(I32, load_bits(I32, offsets, at));
}

#ifdef DST
#include "post.h"

// The output's bits, from those of the sum and the bias. An integer sum is an i32, and every other an f32.
INLINE ulong finish(uint sum, uint bias, Post post) {
    if (BIAS_TYPE == I32) sum += bias;
    if (STAYS_INTEGER) return low_bits(DST, clamp((long)as_int(sum), least_of(DST), greatest_of(DST)));
    const float value = ARITHMETIC == INTEGER ? (float)as_int(sum) : as_float(sum) + 0.0f;
    return post_finish(DST, BIAS_TYPE == I32 ? value : value + to_float(BIAS_TYPE, bias), post);
}
#endif
