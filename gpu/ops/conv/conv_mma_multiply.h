// Multiplies one stage of conv_mma.cl. A k-step is one tap of one slice: a wgmma for each block of rows.
#include "conv_mma.h"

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
            const MatrixDescriptor window = advance_descriptor(windows[i / BLOCKS], args->rows[i % BLOCKS * 2].slot);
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
    const MatrixDescriptor halo = unswizzled_descriptor(memory, halo_at, args->half_step, args->group_step);
    MatrixDescriptor weights = unswizzled_descriptor(memory, weights_at, 128, 256);
    uint next[STEPS_AT_ONCE];
    UNROLL for (int i = 0; i < STEPS_AT_ONCE; i++) next[i] = step_slots[i];
    UNROLL_ON_GPU for (int b = 0; b < BLOCKS; b++) pin_registers(SUMS, sums[b]);
    if (STEPS_AT_ONCE > 1) take_steps(STEPS_AT_ONCE, &steps, sums, memory, halo, &weights, &step_slots, next, args);
    take_steps(1, &steps, sums, memory, halo, &weights, &step_slots, next, args);
    wgmma_wait(0);
    UNROLL_ON_GPU for (int b = 0; b < BLOCKS; b++) pin_registers(SUMS, sums[b]);
}
