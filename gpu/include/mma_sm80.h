// The tensor cores of one warp, from sm_80 on. vendor.h has the ground rules.
//
// Expects MMA_A and MMA_B, the operands' dtypes: both F16, both BF16, or each I8 or U8. One k-step adds the products of
// 32 bytes of k to each accumulator. Accumulators, `sums`, are held as bits: those of an f32, or of an i32 that wraps.
// PTX ISA: Warp Level Matrix Multiply-Accumulate Instructions; ldmatrix, and the fragments of mma.m16n8k16 and k32.
#include "packed_math.h"

#if IS_FLOAT(MMA_A) && !PTX
#include "hopper.h"
#endif

// Four matrices of 8 rows of 16 bytes. Lane 8m + r names row r of matrix m by its offset in `tiles`, and lane l
// receives word l % 4 of row l / 4 of each matrix.
INLINE void ldmatrix_x4(uint *words, local const uchar *tiles, uint offset, Exchange exchange) {
#if PTX >= 75
    __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                     : "r"(shared_address(tiles) + offset)
                     : "memory");
#else
    const uint item = get_local_id(0), lane = item % WARP;
    exchange[item] = offset;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int m = 0; m < 4; m++)
        words[m] = ((local const uint *)(tiles + exchange[item - lane + 8 * m + lane / 4]))[lane % 4];
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
}

// As ldmatrix_x4, for the transposes of matrices of 16-bit elements.
INLINE void ldmatrix_x4_transposed(uint *words, local const uchar *tiles, uint offset, Exchange exchange) {
#if PTX >= 75
    __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                     : "r"(shared_address(tiles) + offset)
                     : "memory");
#else
    const uint item = get_local_id(0), lane = item % WARP;
    exchange[item] = offset;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int m = 0; m < 4; m++) {
        const Exchange rows = exchange + item - lane + 8 * m + lane % 4 * 2;
        words[m] = upsample(
            ((local const ushort *)(tiles + rows[1]))[lane / 4], ((local const ushort *)(tiles + rows[0]))[lane / 4]
        );
    }
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
}

#if MMA_A == F16
#define MMA_OPERANDS ".f16.f16"
#elif MMA_A == BF16
#define MMA_OPERANDS ".bf16.bf16"
#elif MMA_A == I8 && MMA_B == I8
#define MMA_OPERANDS ".s8.s8"
#elif MMA_A == I8
#define MMA_OPERANDS ".s8.u8"
#elif MMA_B == I8
#define MMA_OPERANDS ".u8.s8"
#else
#define MMA_OPERANDS ".u8.u8"
#endif

#if IS_FLOAT(MMA_A)
#define MMA_NAME "mma.sync.aligned.m16n8k16.row.col.f32" MMA_OPERANDS ".f32"
#else
#define MMA_NAME "mma.sync.aligned.m16n8k32.row.col.s32" MMA_OPERANDS ".s32"
#endif

#if !PTX
static uint emulate_step(uint sum, Pack a, Pack b) {
#if IS_FLOAT(MMA_A)
    // Most of a small problem's tile is zeros. Times finite factors, they leave the sum as it is.
    const uint field = MMA_A == F16 ? 0x7C007C00u : 0x7F807F80u, unit = field & ~(field << 1);
    uint in_a = 0, in_b = 0, carries = 0;
    for (int w = 0; w < 8; w++) {
        in_a |= a.words[w], in_b |= b.words[w];
        carries |= ((a.words[w] & field) + unit) | ((b.words[w] & field) + unit);
    }
    if (!(in_a && in_b) && !(carries & 0x80008000u)) return sum;
    return as_uint(hopper_step(MMA_A, as_float(sum), a, b));
#else
    for (int w = 0; w < 8; w++) sum = dp4a(MMA_A, a.words[w], MMA_B, b.words[w], sum);
    return sum;
#endif
}

// Row r of a warp's 16 by 32 bytes, whose lanes left their four words at `words`, six words apart.
INLINE Pack exchanged_row(Exchange words, uint r) {
    Pack row;
    for (int w = 0; w < 8; w++) row.words[w] = words[6 * (r % 8 * 4 + w % 4) + w / 4 * 2 + r / 8];
    return row;
}
#endif

// One step on a warp's 16 by 8 sums. With g = lane / 4 and t = lane % 4: a[i] is word t + i / 2 * 4 of row
// g + i % 2 * 8, b[i] is word t + 4i of column g, and sums[i] lies in row g + i / 2 * 8 and column 2t + i % 2.
INLINE void mma_sync(uint *sums, const uint *a, const uint *b, Exchange exchange) {
#if PTX
    __asm__(MMA_NAME " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#else
    const uint item = get_local_id(0), lane = item % WARP;
    for (int i = 0; i < 6; i++) exchange[6 * item + i] = i < 4 ? a[i] : b[i - 4];
    barrier(CLK_LOCAL_MEM_FENCE);
    const Exchange words = exchange + 6 * (item - lane);
    ROLLED for (int i = 0; i < 4; i++) {
        Pack column;
        for (int w = 0; w < 8; w++) column.words[w] = words[6 * ((lane % 4 * 2 + i % 2) * 4 + w % 4) + 4 + w / 4];
        sums[i] = emulate_step(sums[i], exchanged_row(words, lane / 4 + i / 2 * 8), column);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
}
