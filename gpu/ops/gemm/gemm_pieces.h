// The arithmetic of the portable kernels: pieces of 8 neighbouring k as f32, and sums of their products.
//
// matmul.py defines these macros, beside those of gemm.h:
//
//      MANY_GROUPS   whether a row of weights has several groups, each an exact sum with a scale of its own
//      LONG_GROUPS   whether an exact sum may have more than 256 terms
//      IS_GPU        see numeric.h
#include "gemm_store.h"

#define PIECE 8
#define W_BITS (CODE_BITS ? CODE_BITS : 8 * SIZE_OF(W_TYPE))  // and so the bytes of a piece

INLINE void keep_first(float *values, int count) {
    if (count < PIECE) UNROLL for (int i = 0; i < PIECE; i++) values[i] = i < count ? values[i] : 0.0f;
}

// Values from `count` on are zeros.
INLINE void activations_to_floats(float *values, Pack pack, int zero_point, int count) {
    UNROLL for (int i = 0; i < PIECE; i++) values[i] =
        to_float(A_TYPE, pack_get(A_TYPE, &pack, i)) - (IS_EXACT ? (float)zero_point : 0.0f);
    keep_first(values, count);
}

INLINE void weights_to_floats(float *values, Pack pack, QParams qparams, int count) {
#if CODE_BITS
    // A code stays where it lies in its half of a word, under an exponent that gives its lowest bit the value 1.
    UNROLL for (int i = 0; i < PIECE; i++) {
        const uint shift = i * CODE_BITS % 16, power = (127 + 23 - shift) << 23;
        const uint codes = pack.words[i * CODE_BITS / 32] >> (i * CODE_BITS & 16);
        const float zero = as_float(power | unsigned_code(qparams.zero) << shift);
        values[i] = as_float((codes & CODE_MASK << shift) ^ (power | CODE_BIAS << shift)) - zero;
    }
    const float scale = to_float(SCALE_TYPE, qparams.scale);
    if (A_TYPE == F32) {
        UNROLL for (int i = 0; i < PIECE; i++) values[i] *= scale;
    } else if (!IS_EXACT && fabs(scale) < (A_TYPE == F16 ? 256.0f : 0x1p100f)) {
        // Nothing overflows, so adding a far larger multiple of the product and taking it away again does the rounding.
        const float large = scale * (A_TYPE == F16 ? 0x1p13f : 0x1p16f), larger = large + scale;
        UNROLL for (int i = 0; i < PIECE; i++) values[i] = fma(values[i], -large, values[i] * larger);
    } else if (!IS_EXACT) {
        UNROLL for (int i = 0; i < PIECE; i++) values[i] = post_round_to(values[i] * scale, A_TYPE);
    }
#else
    UNROLL for (int i = 0; i < PIECE; i++) values[i] = to_float(W_TYPE, pack_get(W_TYPE, &pack, i));
#endif
    keep_first(values, count);
}

// GPUs multiply floats faster than integers, and 256 products of 8-bit values add exactly in f32.
#define EXACT_RUN 256

typedef struct {
    float running;
    int whole;  // of the group's earlier runs
    float total;  // of the earlier groups
} Accumulator;

INLINE Accumulator zero_accumulator(void) {
    const Accumulator sum = {0.0f, 0, 0.0f};
    return sum;
}

INLINE void end_run(Accumulator *sum) { sum->whole += (int)sum->running, sum->running = 0.0f; }

INLINE void end_group(Accumulator *sum, float scale) {
    sum->total = fma(LONG_GROUPS ? (float)(sum->whole + (int)sum->running) : sum->running, scale, sum->total);
    sum->whole = 0, sum->running = 0.0f;
}

// With MANY_GROUPS, the last group must have ended. Otherwise `scale` is that of the only one.
INLINE uint sum_bits(Accumulator sum, float scale) {
    if (ARITHMETIC == SCALED && !MANY_GROUPS) end_group(&sum, scale);
    return ARITHMETIC == INTEGER ? sum.whole + (int)sum.running : as_uint(IS_EXACT ? sum.total : sum.running);
}
