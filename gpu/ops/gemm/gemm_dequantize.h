// Turns the codes of gemm_fragments.h into 16-bit floats, two at a time.
#include "gemm_fragments.h"
#include "packed_math.h"

#define TWICE(bits) ((bits) * 0x10001u)

// Two weights of a lane's column, from the codes at the low ends of a word's halves.
INLINE uint dequantize(uint codes, const Pack *qparams, int column) {
    const uint zero = ZERO_POINTS ? broadcast_half(qparams->words[column], true) : TWICE(magic_zero_point(CODE_BIAS));
    const uint scale = broadcast_half(qparams->words[ZERO_POINTS ? column : column / 2], !ZERO_POINTS && column % 2);
    uint biased = and_xor(codes, TWICE(EXCEEDS_MAGIC ? 0x7F : CODE_MASK), TWICE(MAGIC));
    // The top bit selects 128 or 256 to take away, which leaves the code minus 128.
    if (EXCEEDS_MAGIC) biased = subtract_pairs(BF16, biased, and_xor(codes, TWICE(0x80), TWICE(MAGIC | 0x80)));
    return multiply_pairs(A_TYPE, subtract_pairs(A_TYPE, biased, zero), scale);
}
