// The products of a stage of gemm_pipelined.cl. A consumer has STRIPS of 64 rows, whose sums lie as in wgmma_ss.
#include "gemm_pipelined_stage.h"

#define STRIP_ROWS 64
#define STRIP_SUMS (WIDTH / 2)
#define SUMS (STRIPS * STRIP_SUMS)

#if !PTX
// Two values of k, from an even one on.
INLINE uint row_word(local const uchar *panel, uint row, uint k) {
    return *(local const uint *)(panel + swizzled(row * LINE_BYTES + 2 * k));
}

INLINE uint column_word(local const uchar *panel, uint line, uint k) {
    if (!TRANSPOSED) return row_word(panel + ROWS_BYTES, line, k);
    local const uchar *square = panel + ROWS_BYTES + line / PANEL * SQUARE_BYTES;
    const uint at = k * LINE_BYTES + line % PANEL * 2;
    const ushort lower = *(local const ushort *)(square + swizzled(at));
    return upsample(*(local const ushort *)(square + swizzled(at + LINE_BYTES)), lower);
}
#endif

// One k-step of the strip from `row` on, in the stage at `offset`. A tile of under 64 rows has wgmma take what follows
// them for rows, whose sums go unused.
INLINE void multiply_step(
    uint *sums, local const uchar *ring, uint offset, uint row, int step, const GemmArgs *args, const Tile *tile
) {
#if PTX
    const MatrixDescriptor rows = swizzled_descriptor(ring, row * LINE_BYTES);
    const MatrixDescriptor columns =
        unswizzled_descriptor(ring, ROWS_BYTES, TRANSPOSED ? SQUARE_BYTES : 16, 1024) | 1ul << 62;
    const uint panel = offset / 16 + step / 4 * PANEL_BYTES / 16;
    __asm__ volatile(SM_90A "wgmma.mma_async.sync.aligned." WGMMA_SHAPE ".f32" MMA_OPERANDS " " WGMMA_ARGUMENTS ";\n"
                     : WGMMA_SUMS
                     : "l"(advance_descriptor(rows, panel + step % 4 * 2)),
                       "l"(advance_descriptor(columns, panel + step % 4 * (TRANSPOSED ? LINE_BYTES : 2))));
#else
    const uint lane = get_local_id(0) % WARP, k = step % 4 * 16;
    local const uchar *panel = ring + offset + step / 4 * PANEL_BYTES;
    row += get_local_id(0) % WARPGROUP / WARP * 16 + lane / 4;
    ROLLED for (int i = 0; i < STRIP_SUMS; i++) {
        const uint own_row = row + i / 2 % 2 * 8, line = i / 4 * 8 + lane % 4 * 2 + i % 2;
        if (own_row >= tile->rows || tile->column + column_in_line(line) >= args->columns) continue;
        Pack a, b;
        for (int w = 0; w < 8; w++)
            a.words[w] = row_word(panel, own_row, k + 2 * w), b.words[w] = column_word(panel, line, k + 2 * w);
        sums[i] = emulate_step(sums[i], a, b);
    }
#endif
}

INLINE void multiply_stage(
    int strips, uint *sums, local const uchar *ring, uint offset, uint row, const GemmArgs *args, const Tile *tile
) {
    UNROLL for (int step = 0; step < 4 * PANELS; step++) {
        UNROLL for (int strip = 0; strip < strips; strip++) {
            multiply_step(sums + strip * STRIP_SUMS, ring, offset, row + strip * STRIP_ROWS, step, args, tile);
        }
    }
}
