// Convolution as an implicit GEMM on tensor cores, which copies tiles of the im2col matrix to local memory. Rows are
// output positions, and run on from one image into the next. Columns and k are as in conv_mma.cl: a k-step is one tap
// of one slice, which is 32 bytes of input features. Unlike a halo, it fetches an input again for each tap, so it suits
// layers with few taps, strides or small images.
//
//        rows of x             weights                  accumulators
//      +-------------+     +-------------+             +-----------+
//      |  TILE_ROWS  |  x  |   COLUMNS   |   one wgmma |  64 rows  |  for each of the WARPGROUPS
//      +--- STEPS ---+     +--- STEPS ---+   a k-step  +- COLUMNS -+
//
// That much of k is a stage. A work-group is persistent: it keeps one set of columns, and takes tile after tile. Its
// weights stay in local memory if they fit. STAGES form a ring that runs on into the next tile:
//
//      load       | 0a | 0b | 0c | 1a | 1b |    | 1c | 2a |        conv_im2col_load.h
//      multiply             | 0a | 0b | 0c |    | 1a | 1b |
//      store                               | 0  |                  conv_im2col_store.h
//
// conv_im2col.py defines these macros, beside those of the epilogue:
//
//      MMA_A, MMA_B           the dtypes of x and of the packed weights
//      COLUMNS, WARPGROUPS    the tile
//      RESIDENT               work-groups on a multiprocessor; the driver limits registers to match
//      STEPS, STAGES          the ring
//      LAG                    1 if a stage's products go on while the next stage's start, and otherwise 0
//      IS_FLAT                whether an image's rows lie along one axis, and no tap falls outside x
//      HAS_FEW_FEATURES       whether x has at most four features, which are gathered, and not copied 16 bytes at a time
//      PADS_WITH_CODES        whether padded positions hold a zero point other than 0
//      RUN, HAS_TAILS         the neighbouring features that an item stores; whether y has tail lanes
//      OUTPUT_IS_PACKED       whether a run is one aligned store; with PTX only
//      RESIDUAL_IS_PACKED     and one aligned load
//      PTX, IS_GPU            see vendor.h and numeric.h
#include "conv_im2col_load.h"
#include "conv_im2col_store.h"
#include "dependent_launch.h"

#define AHEAD (STAGES - 1 - LAG)  // the stages that are loading while one is multiplied

INLINE void start_products(uint *sums, local const uchar *memory, uint rows_at, uint weights_at) {
    const MatrixDescriptor rows = swizzled_32_descriptor(memory, rows_at, 256);
    const MatrixDescriptor weights = unswizzled_descriptor(memory, weights_at, 128, 256);
    wgmma_fence();
    UNROLL_ON_GPU for (int step = 0; step < STEPS; step++) {
        const MatrixDescriptor a = advance_descriptor(rows, step * ROW_STEP_BYTES / 16);
        wgmma_ss(COLUMNS, sums, memory, a, advance_descriptor(weights, step * STEP_BYTES / 16));
    }
    wgmma_commit();
}

kernel GROUP_OF(ITEMS) void conv_im2col(
    Source x, Source packed, Target y, Source padding, global const Run *restrict runs, SPECIALIZABLE(Im2colArgs, args),
    EPILOGUE_PARAMETERS
) {
    SPECIALIZE(Im2colArgs, args);
    SPECIALIZE_EPILOGUE;
    local uchar memory[STAGES * (WEIGHT_BYTES + ROWS_BYTES)] __attribute__((aligned(256)));
    local Mbarrier mbarriers[STAGES];
    local Columns columns;

    // All that does not depend on earlier kernels: the schedule, the weights and the columns' places.
    const uint item = get_local_id(0);
    uint tile = get_group_id(0);
    const uint set = take_digit(&tile, args.column_sets);
    const bool keeps_weights = args.stages <= STAGES;
    // The weights lie behind one correction for each column.
    Source weights =
        packed + args.column_sets.value * COLUMNS * sizeof(uint) + (ulong)(set * args.stages) * WEIGHT_BYTES;
    if (item == 0) init_mbarriers(mbarriers, STAGES);
    ROLLED for (uint slot = 0; slot < (keeps_weights ? args.stages : AHEAD); slot++)
        copy_bulk(memory + slot * WEIGHT_BYTES, weights + slot * WEIGHT_BYTES, WEIGHT_BYTES, mbarriers + slot);
    const uint column = min(item, COLUMNS - 1u);
    const Run run = runs[(set * COLUMNS + column) / RUN];
    const uint correction = INTEGER_SUM && args.zero_points ? load_bits(I32, packed, set * COLUMNS + column) : 0;
    Loader loader = first_of_loader(tile, &args);

    wait_for_earlier_kernels();
    ROLLED for (int i = 0; i < AHEAD; i++) load_rows(&loader, memory, x, padding, &args);
    if (item < COLUMNS) {
        const uint feature = item % RUN < run.real ? run.feature + item % RUN : 0;
        keep_finish(&columns.finishes, item, finish_load(bias, bias_at, post, feature), correction);
        if (item % RUN == 0) columns.runs[item / RUN] = run;
    }
    keep_table(&columns.finishes, post);
    barrier(CLK_LOCAL_MEM_FENCE);

    const uint own_rows_at = ROWS_AT + 32 * 64 * warp_uniform(item / WARPGROUP);
    uint slot = 0, lap = 0;
    ROLLED for (; tile < args.tiles; tile += args.workers) {
        if (HAS_RESIDUAL) prefetch_residual(residual, tile, &columns, &args);
        uint sums[SUMS], stage = 0;
        start_sums(sums, &columns);
        pin_registers(SUMS, sums);
        ROLLED do {
            const uint weight_slot = keeps_weights ? stage : slot;
            wait_mbarrier(mbarriers + weight_slot, keeps_weights ? 0 : lap);
            wait_copies(AHEAD - 1);
            fence_async_proxy();
            barrier(CLK_LOCAL_MEM_FENCE);
            // wgmma runs while the copies are issued. mma.sync would hold them up, so there they go first.
            const uint rows_at = own_rows_at + slot * ROWS_BYTES;
            if (WGMMA) start_products(sums, memory, rows_at, weight_slot * WEIGHT_BYTES);
            if (!keeps_weights) load_weights(&loader, memory, mbarriers, weights, &args);
            load_rows(&loader, memory, x, padding, &args);
            if (!WGMMA) start_products(sums, memory, rows_at, weight_slot * WEIGHT_BYTES);
            wgmma_wait(LAG);
            slot = next_slot(slot), lap += !slot;
        }
        while (++stage < args.stages);
        // Any sooner, the next kernel's work-groups would crowd into the multiprocessors that have room.
        if (tile + args.workers >= args.tiles) let_next_kernel_start();
        wgmma_wait(0);
        pin_registers(SUMS, sums);
        store_sums(sums, y, residual, tile, &columns, &args);
    }
}
