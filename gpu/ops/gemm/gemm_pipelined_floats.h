// The products of gemm_pipelined.cl with float weights. A consumer has a strip of 64 rows, whose sums lie as in
// wgmma_ss. A tile of fewer rows has wgmma take what follows them for rows, whose sums go unused.
#include "gemm_pipelined_stage.h"

#define PANELS_AT_ONCE PANELS

#if !PTX
// Two values of k, from an even one on.
INLINE uint row_word(local const uchar *panel, uint row, uint k) {
    return *(local const uint *)(panel + swizzled(row * LINE_BYTES + 2 * k));
}

INLINE uint column_word(local const uchar *panel, uint column, uint k) {
    if (!TRANSPOSED) return row_word(panel, column, k);
    local const uchar *square = panel + column / PANEL * SQUARE_BYTES;
    const uint at = k * LINE_BYTES + column % PANEL * 2;
    const ushort lower = *(local const ushort *)(square + swizzled(at));
    return upsample(*(local const ushort *)(square + swizzled(at + LINE_BYTES)), lower);
}
#endif

// One k-step of the stage at `offset`. Unless it `adds`, the sums start from zero.
INLINE void multiply_step(uint *sums, bool adds, local const uchar *ring, uint offset, uint row, int step) {
#if PTX
    const MatrixDescriptor rows = swizzled_descriptor(ring, row * LINE_BYTES);
    const MatrixDescriptor columns =
        unswizzled_descriptor(ring, WEIGHTS_START, TRANSPOSED ? SQUARE_BYTES : 16, 1024) | 1ul << 62;
    const uint along = step % 4 * (TRANSPOSED ? LINE_BYTES : 2);
    __asm__ volatile(SM_90A "{ .reg .pred adds; setp.ne.u32 adds, " WGMMA_ADDS
                            ", 0; wgmma.mma_async.sync.aligned." WGMMA_SHAPE ".f32" MMA_OPERANDS " " WGMMA_ARGUMENTS
                            "; }\n"
                     : WGMMA_SUMS
                     : "l"(advance_descriptor(rows, offset / 16 + step / 4 * ROWS_BYTES / 16 + step % 4 * 2)),
                       "l"(advance_descriptor(columns, offset / 16 + step / 4 * COLUMNS_BYTES / 16 + along)),
                       "r"((uint)adds));
#else
    const uint lane = get_local_id(0) % WARP, k = step % 4 * 16;
    local const uchar *rows = ring + offset + step / 4 * ROWS_BYTES;
    local const uchar *columns = ring + offset + WEIGHTS_START + step / 4 * COLUMNS_BYTES;
    row += get_local_id(0) % WARPGROUP / WARP * 16 + lane / 4;
    ROLLED for (int i = 0; i < SUMS; i++) {
        const uint own_row = row + i / 2 % 2 * 8, column = i / 4 * 8 + lane % 4 * 2 + i % 2;
        Pack a = zero_pack(), b = zero_pack();
        for (int w = 0; w < 8 && own_row < HEIGHT; w++)
            a.words[w] = row_word(rows, own_row, k + 2 * w), b.words[w] = column_word(columns, column, k + 2 * w);
        sums[i] = emulate_step(adds ? sums[i] : 0, a, b);
    }
#endif
}

INLINE void start_sums(uint *sums) {}

INLINE void pin_sums(int height, uint *sums) { pin_registers(SUMS, sums); }

// Starts the steps of a stage, as one group.
INLINE void multiply_panels(
    int height, uint *sums, local const uchar *ring, uint offset, uint row, uint stage, uint panel,
    const GemmArgs *args, Exchange exchange
) {
    wgmma_fence();
    UNROLL for (int step = 0; step < 4 * PANELS; step++) multiply_step(sums, stage || step, ring, offset, row, step);
    wgmma_commit();
}
