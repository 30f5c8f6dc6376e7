// The two products of attention on tensor cores. vendor.h has the ground rules.
//
// Operands lie in local memory as panels: rows of 64 elements, swizzled. Those of q have ROWS rows, and those of k and
// v have one row for each key of a block. So v is the transpose of what a product takes, and is read as such.
#include "attention.h"

#define MMA_A V_TYPE
#define MMA_B V_TYPE
#include "mma_sm90.h"

#define PANEL 64
#define PANEL_BYTES (BLOCK * 128)
#define ONES_BYTES 256  // an operand of 8 columns

#define WGMMA_FROM_ZERO(n, names, outputs, b_name, a_name, a_names)                                \
    __asm__ volatile(SM_90A WGMMA_NAME(n) " {" names "}, " a_name ", " b_name ", 0, 1, 1, 0, 0;\n" \
                     : outputs                                                                     \
                     : "l"(b), "l"(a))
#define WGMMA_TRANSPOSED(n, names, outputs, b_name, a_name, a_names)                                              \
    __asm__ volatile(SM_90A "{ .reg .pred p; setp.ne.u32 p, %[adds], 0; " WGMMA_NAME(n) " {" names "}, {" a_names \
                                                                                        "}, " b_name              \
                                                                                        ", p, 1, 1, 1; }\n"       \
                     : outputs                                                                                    \
                     : "l"(b), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), [adds] "r"((uint)adds))

#if WGMMA
INLINE void wgmma_transposed(int n, uint *sums, const uint *a, MatrixDescriptor b, bool adds) {
    WGMMA_FOR_EACH_N(WGMMA_TRANSPOSED);
}
#endif

// Starts a warpgroup's 64 by BLOCK products of queries and keys, from zero.
INLINE void multiply_keys(uint *sums, local const uchar *tiles, uint queries, uint keys) {
    const int n = BLOCK;
    const MatrixDescriptor first_a = swizzled_descriptor(tiles, queries), first_b = swizzled_descriptor(tiles, keys);
#if !WGMMA
    UNROLL for (int i = 0; i < n / 2; i++) sums[i] = 0;
#endif
    UNROLL_ON_GPU for (int step = 0; step < DEPTH / 16; step++) {
        const MatrixDescriptor a = advance_descriptor(first_a, step / 4 * ROWS * 8 + step % 4 * 2);
        const MatrixDescriptor b = advance_descriptor(first_b, step / 4 * BLOCK * 8 + step % 4 * 2);
#if WGMMA
        if (step == 0) {
            WGMMA_FOR_EACH_N(WGMMA_FROM_ZERO);
            continue;
        }
#endif
        wgmma_ss(n, sums, tiles, a, b);
    }
}

// The place of a key's element among the panels of a block.
INLINE uint element_offset(uint key, uint column) {
    return column / PANEL * PANEL_BYTES + swizzled(key * 128 + column % PANEL * 2);
}

// As wgmma_rs, for the keys of one step, and for WIDTH columns of v and 8 of ones. Their sums follow each other.
// Unless it `adds`, wgmma starts them from zero; without wgmma they must be zero already.
INLINE void multiply_values(
    uint *sums, const uint *a, local const uchar *tiles, uint values, int step, uint ones, bool adds, Exchange exchange
) {
    const int n = WIDTH;
    const uint item = get_local_id(0), lane = item % WARP;
#if WGMMA
    const MatrixDescriptor b =
        advance_descriptor(unswizzled_descriptor(tiles, values, PANEL_BYTES, 1024) | 1ul << 62, step * 128);
    wgmma_transposed(n, sums, a, b, adds);
    wgmma_transposed(8, sums + n / 2, a, unswizzled_descriptor(tiles, ones, 128, 128), adds);
#elif PTX
    UNROLL for (int column = 0; column < n; column += 16) {
        uint words[4];
        ldmatrix_x4_transposed(words, tiles, values + element_offset(16 * step + lane % 16, column + lane / 16 * 8), 0);
        mma_sync(sums + column / 2, a, words, 0);
        mma_sync(sums + column / 2 + 4, a, words + 2, 0);
    }
    const uint one = from_float(V_TYPE, 1.0f) * 0x10001u, words[2] = {one, one};
    mma_sync(sums + n / 2, a, words, 0);
#else
    for (int i = 0; i < 4; i++) exchange[6 * item + i] = a[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    ROLLED for (int i = 0; i < n / 2 + 4; i++) {
        const uint column = i / 4 * 8 + lane % 4 * 2 + i % 2;
        Pack b = zero_pack();
        for (int key = 0; key < 16; key++) {
            const uint offset = column < n ? values + element_offset(16 * step + key, column) : ones;
            pack_put(V_TYPE, &b, key, *(local const ushort *)(tiles + offset));
        }
        sums[i] = emulate_step(sums[i], exchanged_row(exchange + 6 * (item - lane), lane / 4 + i / 2 % 2 * 8), b);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
}

// NaN wins.
INLINE float greater_or_nan(float a, float b) {
#if PTX >= 80
    __asm__("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
#else
    return maximum(a, b);
#endif
}

// For each of two rows, the greatest among the four lanes that share it.
INLINE void greatest_of_quad(float *greatest, Exchange exchange) {
#if PTX
    UNROLL for (int i = 0; i < 4; i++) {
        float other;
        __asm__ volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, 0xffffffff;"
                         : "=f"(other)
                         : "f"(greatest[i % 2]), "r"(i / 2 + 1));
        greatest[i % 2] = fmax(greatest[i % 2], other);
    }
#else
    const uint item = get_local_id(0);
    for (int r = 0; r < 2; r++) exchange[2 * item + r] = as_uint(greatest[r]);
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = 0; i < 8; i++) greatest[i % 2] = fmax(greatest[i % 2], as_float(exchange[item / 4 * 8 + i]));
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
}
