// The operands of the fast kernels of accumulate="int8". Weights are read where they lie, and a row of activations
// as gemm_int8_quantize.cl leaves it:
//
//      | 32 codes of run 0 | of run 1 | ... | summary of run 0 | of run 1 | ... | up to a multiple of 16 bytes
//
// A summary is the run's scale, and the negated sum of its codes: what each step of a zero point adds. For 4-bit
// weights, each eight codes come as the four of even k and then the four of odd k, as a word's nibbles split.
//
// gemm_int8.py defines these macros, beside those of gemm.h:
//
//      CORRECTS      whether the bytes of the weights differ from the steps that they stand for, by a zero point
//      GROUPED       whether there are offsets
//      DP4A, IS_GPU  see dp4a.h and numeric.h
#include "gemm_int8.h"
#include "gemm_tiles.h"

#define BYTE_TYPE (CODE_BITS == 8 && SIGNED_CODES ? I8 : U8)

INLINE uint runs_of(const GemmArgs *args) { return (args->depth + RUN - 1) / RUN; }

INLINE long quantized_row_bytes(uint runs) { return (long)runs * RUN + (runs + 1) / 2 * 16; }

INLINE uint2 load_summary(Source row, uint runs, uint run) {
    return ((global const uint2 *)(row + (long)runs * RUN))[run];
}

// Zeros past the end of the row.
INLINE uint4 load_weight_vector(const GemmArgs *args, Source row, uint vector) {
    return vector * (128 / CODE_BITS) < args->depth ? ((global const uint4 *)row)[vector] : (uint4)0;
}

// The bytes of sixteen 4-bit codes.
INLINE uint4 split_nibbles(uint2 codes) {
    codes ^= CODE_BIAS * 0x11111111u;
    return (uint4)(codes.x, codes.x >> 4, codes.y, codes.y >> 4) & 0x0F0F0F0Fu;
}

INLINE uint zero_point_of(uint bits) { return CODE_BITS == 4 ? unsigned_code(bits) : to_integer(BYTE_TYPE, bits); }

// find_tile, without its scans where there are no offsets.
INLINE Tile int8_tile(const GemmArgs *args, Source offsets, int height, int width, int items, local uint *words) {
#if GROUPED
    return find_tile(args, offsets, height, width, items, words);
#else
    Tile tile;
    uint number = get_group_id(0);
    tile.column = take_digit(&number, args->column_tiles) * width;
    tile.row = take_digit(&number, args->row_tiles) * height;
    tile.rows = min(args->rows - tile.row, (uint)height), tile.is_spare = false;
    UNROLL for (int axis = BATCH_RANK - 1; axis >= 0; axis--) tile.batch[axis] = take_digit(&number, args->batch[axis]);
    return tile;
#endif
}

#ifdef DST
#include "dp4a.h"

INLINE uint dot_16(uint4 x, uint4 w, uint sum) {
    sum = dp4a(I8, x.y, BYTE_TYPE, w.y, dp4a(I8, x.x, BYTE_TYPE, w.x, sum));
    return dp4a(I8, x.w, BYTE_TYPE, w.w, dp4a(I8, x.z, BYTE_TYPE, w.z, sum));
}
#endif
