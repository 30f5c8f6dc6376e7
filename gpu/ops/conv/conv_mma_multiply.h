// Multiplies one stage of conv_mma.cl. A k-step is one tap of one slice: a wgmma for each block of rows, or on
// other generations each warp's mma.sync for its 16 rows of each block.
#include "conv_mma.h"

#if PTX && !WGMMA

// Loading fragments takes as long as multiplying them, so all blocks share those of the weights.
INLINE void multiply_stage(
    uint sums[BLOCKS][SUMS], local const uchar *memory, uint halo_at, uint weights_at, int steps,
    local const ushort *step_slots, const MmaConvArgs *args
) {
    const uint lane = get_local_id(0) % WARP, eight_rows = get_local_id(0) % WARPGROUP / WARP * 2 + lane / 8 % 2;
    const uint own_row = halo_at + eight_rows * args->group_step + lane % 8 * 32 + lane / 16 * 16;
    uint own_column = weights_at + lane % (2 * COLUMNS) * 16, slot = step_slots[0];
    _Pragma("unroll 3") for (int step = 0; step < steps; step++, own_column += STEP_BYTES) {
        uint a[BLOCKS][4], b[4];
        UNROLL for (int i = 0; i < BLOCKS; i++)
            ldmatrix_x4(a[i], memory, swizzled_32(own_row + 16 * slot + 32 * args->rows[2 * i].slot), 0);
        slot = step_slots[step + 1];
        UNROLL for (int column = 0; column < COLUMNS; column += 8) {
            if (column % 16 == 0) ldmatrix_x4(b, memory, own_column + 32 * column, 0);
            UNROLL for (int i = 0; i < BLOCKS; i++) mma_sync(sums[i] + column / 2, a[i], b + column % 16 / 4, 0);
        }
    }
}

#else

// Takes `count` steps at a time while that many are left. `next` holds the slots of the next steps, read ahead.
INLINE void take_steps(
    int count, int *left, uint sums[BLOCKS][SUMS], local const uchar *memory, MatrixDescriptor halo,
    MatrixDescriptor *weights, local const ushort **step_slots, uint *next, const MmaConvArgs *args
) {
    ROLLED for (; *left >= count; *left -= count) {
        MatrixDescriptor windows[STEPS_AT_ONCE];
        UNROLL for (int i = 0; i < STEPS_AT_ONCE; i++) windows[i] = advance_descriptor(halo, next[i]);
        *step_slots += count;
        UNROLL for (int i = 0; i < STEPS_AT_ONCE; i++) {
            if (i < count) next[i] = (*step_slots)[i];
        }
        wgmma_fence();
        UNROLL_ON_GPU for (int i = 0; i < STEPS_AT_ONCE * BLOCKS; i++) {
            if (i >= count * BLOCKS) continue;
            const MatrixDescriptor window =
                advance_descriptor(windows[i / BLOCKS], 2 * args->rows[i % BLOCKS * 2].slot);
            const MatrixDescriptor step = advance_descriptor(*weights, i / BLOCKS * STEP_BYTES / 16);
            wgmma_ss(COLUMNS, sums[i % BLOCKS], memory, window, step);
        }
        wgmma_commit();
        *weights = advance_descriptor(*weights, count * STEP_BYTES / 16);
    }
}

INLINE void multiply_stage(
    uint sums[BLOCKS][SUMS], local const uchar *memory, uint halo_at, uint weights_at, int steps,
    local const ushort *step_slots, const MmaConvArgs *args
) {
    const MatrixDescriptor halo = swizzled_32_descriptor(memory, halo_at, args->group_step);
    MatrixDescriptor weights = unswizzled_descriptor(memory, weights_at, 128, 256);
    uint next[STEPS_AT_ONCE];
    UNROLL for (int i = 0; i < STEPS_AT_ONCE; i++) next[i] = step_slots[i];
    UNROLL_ON_GPU for (int b = 0; b < BLOCKS; b++) pin_registers(SUMS, sums[b]);
    if (STEPS_AT_ONCE > 1) take_steps(STEPS_AT_ONCE, &steps, sums, memory, halo, &weights, &step_slots, next, args);
    take_steps(1, &steps, sums, memory, halo, &weights, &step_slots, next, args);
    wgmma_wait(0);
    UNROLL_ON_GPU for (int b = 0; b < BLOCKS; b++) pin_registers(SUMS, sums[b]);
}

#endif
