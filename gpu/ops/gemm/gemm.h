// What all kernels of matmul and grouped GEMM share. The rule is in opspec/ops/matmul.py.
//
// gemm.py defines these macros, and for a kernel that writes the output those of epilogue.h too:
//
//      A_TYPE, W_TYPE, SCALE_TYPE    the dtypes in memory of the activations, the weights and their scales
//      CODE_BITS, SIGNED_CODES       0 bits for float weights, else 4 or 8
//      ARITHMETIC                    one of the five below
//      BIAS_TYPE, BIAS_BY_ROW        the bias's dtype; whether it differs from row to row
//
// Offsets, scales, zero points, the bias and the residual are null where the problem has none.
#include "addressing.h"

// Where IS_GPU is 0, every loop of these kernels stays rolled, and so do those of the headers that follow.
#undef UNROLL
#define UNROLL UNROLL_ON_GPU

#define FMA 0
#define HOPPER 1
#define INTEGER 2
#define SCALED 3  // 8-bit activations, and weights with scales. MANY_GROUPS says that a row has several of them.
#define INT8 4  // float activations, which are quantized run by run
#define IS_EXACT (ARITHMETIC == INTEGER || ARITHMETIC == SCALED)

#define CODE_MASK ((1u << CODE_BITS) - 1)
#define CODE_BIAS (SIGNED_CODES ? CODE_MASK / 2 + 1 : 0)

// A code or a zero point, moved up to start from 0. Their difference stays as it is.
INLINE uint unsigned_code(uint bits) { return (bits & CODE_MASK) ^ CODE_BIAS; }

#define GEMM_BUFFERS                                                                                               \
    Source a, Source weights, Source offsets, Source scales, Source zeros, Source bias, Source residual, Target y, \
        PostTable post

typedef struct {
    long base, step;
    uint count, are_wide;
} Offsets;

INLINE long offset_at(Source offsets, Offsets layout, long expert) {
    const long at = layout.base + expert * layout.step;
    return layout.are_wide ? (long)load_bits(I64, offsets, at) : to_integer(I32, load_bits(I32, offsets, at));
}

#ifdef DST
#include "epilogue.h"

INLINE void set_bias(Finish *finish, uint bits) { finish_set_bias(finish, bits, to_float(BIAS_TYPE, bits)); }

// These kernels pass a sum around as its bits.
INLINE Sum sum_of(uint bits) {
#if INTEGER_SUM
    return bits;
#else
    return as_float(bits);
#endif
}
#endif
