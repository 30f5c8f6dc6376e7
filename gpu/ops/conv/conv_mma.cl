// Convolution as an implicit GEMM on tensor cores. Rows are output positions, columns are output features (in a
// deconvolution, of several stride phases), and k runs over slices, of 32 bytes of input features, and their taps.
//
//        a tile's halo in x            weights                      accumulators
//      +--------------------+       +-----------+                  +-----------+
//      |  +-------------+   |       |   tap 0   |                  |  64 rows  | \  BLOCKS for each
//      |  | the rows of |   |   x   |   tap 1   |   one wgmma a    |  64 rows  | /  of the WARPGROUPS
//      |  |  one tap    |   |       |    ...    |   tap and block  |    ...    |
//      +--+-------------+---+       +- COLUMNS -+                  +- COLUMNS -+
//
// The halo is every input position that a tile's taps read, so a tap is only another start address in it. A work-group
// is persistent: it keeps one set of columns, and takes tile after tile. A stage holds some slices of the halo and of
// the weights. Stages form a ring of `args.depth` that runs on into the next tile, so loads overlap the epilogue:
//
//      load       | 0a | 0b | 1a | 1b |    | 2a | 2b |        conv_mma_load.h: cp.async, and bulk copies of weights
//      multiply             | 0a | 0b |    | 1a | 1b |        conv_mma_multiply.h
//      store                          | 0  |         | 1  |   conv_mma_store.h
//
// conv_mma.py makes the tables, and with them all geometry. It defines these macros, beside those of the epilogue:
//
//      MMA_A, MMA_B                  the dtypes of x and of the packed weights
//      COLUMNS, WARPGROUPS, BLOCKS   the tile
//      RESIDENT                      work-groups on a multiprocessor; the driver limits registers to match
//      STAGE_MEMORY                  bytes of local memory for the ring
//      MOST_STAGES, MOST_STEPS       limits: the ring's stages, and a stage's k-steps
//      MOST_TILES                    and a work-group's tiles
//      IS_STAGGERED                  whether one warpgroup loads while the other already multiplies
//      LOADS_CHUNKS, GATHERED        whether x is copied 16 bytes at a time; if not, the features gathered into 16
//      RUN, HAS_TAILS                the neighbouring features that an item stores; whether y has tail lanes
//      OUTPUT_IS_PACKED              whether a run is one aligned store; with PTX only
//      RESIDUAL_IS_PACKED            and one aligned load
//      PTX, IS_GPU                   see vendor.h and numeric.h
#include "conv_mma_load.h"
#include "conv_mma_multiply.h"
#include "conv_mma_store.h"
#include "dependent_launch.h"

kernel GROUP_OF(ITEMS) void conv_mma(
    Source x, Source packed, Target y, global const Tile *restrict tiles, global const Slot *restrict slots,
    global const Row *restrict rows, global const ushort *restrict step_table,
    global const ColumnSet *restrict column_sets, global const Run *restrict runs, SPECIALIZABLE(MmaConvArgs, args),
    EPILOGUE_PARAMETERS
) {
    SPECIALIZE(MmaConvArgs, args);
    SPECIALIZE_EPILOGUE;
    local uchar memory[STAGE_MEMORY] __attribute__((aligned(256)));  // halos, weights, slots
    local Tables tables;

    // Schedule: this work-group's set of columns, and every `args.workers`-th tile.
    const uint item = get_local_id(0);
    uint worker = get_group_id(0);
    const uint set = take_digit(&worker, args.column_sets), own_tiles = (args.tiles - 1 - worker) / args.workers + 1;
    const ColumnSet columns = column_sets[set];
    const Row first = rows[item / WARPGROUP * 64 * BLOCKS + item % WARPGROUP / WARP * 16 + item % WARP / 4];
    const uint first_slot = warp_uniform(rows[item / WARPGROUP * 64 * BLOCKS].slot);

    // Copy the tables. Global loads return in order, so later even a cached one would wait for all copies in flight.
    for (uint at = 16 * item; at < own_tiles * (uint)sizeof(Tile); at += 16 * ITEMS) {
        global const Tile *from = tiles + worker + at / (uint)sizeof(Tile) * args.workers;
        copy_async((local uchar *)tables.tiles + at, (global const uchar *)from + at % (uint)sizeof(Tile), 16);
    }
    copy_table(memory + args.slots_at, slots, args.slots * sizeof(Slot));
    copy_table(tables.runs, runs + set * 4 * RUNS, sizeof tables.runs);
    commit_copies();
    // The weights lie behind one correction for each column.
    Source weights = packed + args.column_sets.value * COLUMNS * sizeof(uint) + (ulong)columns.weights * STEP_BYTES;
    if (item == 0) init_mbarriers(tables.mbarriers, MOST_STAGES);
    if (args.keeps_weights)
        copy_bulk(memory + args.weights_at, weights, args.slices * columns.taps * STEP_BYTES, tables.mbarriers);
    for (uint i = item; i < args.stage_slices * columns.taps; i += ITEMS)
        tables.step_slots[i] = step_table[columns.first_step + i];
    wait_copies(0);
    barrier(CLK_LOCAL_MEM_FENCE);

    // Fill the ring.
    wait_for_earlier_kernels();
    Loader loader = {0, 0, own_tiles, columns};
    ROLLED for (uint stage = 0; stage < args.depth - IS_STAGGERED; stage++) {
        load_stage(memory, stage, &tables, &loader, &args, x, weights);
    }
    gather_finishes(&tables, (global const uint *)packed + set * COLUMNS, &args, bias, bias_at, post);
    if (args.keeps_weights) wait_mbarrier(tables.mbarriers, 0);
    barrier(CLK_LOCAL_MEM_FENCE);

    // For each tile: load and multiply stage by stage, then store.
    uint stage = 0, lap = 0;
    for (uint tile = 0; tile < own_tiles; tile++) {
        uint sums[BLOCKS][SUMS];
        start_sums(sums, &tables);
        uint slice = 0;
        do {
            wait_for_stage(stage, lap, &tables, &args);
            // With no other work-group to fill the gap, one warpgroup loads while the other already multiplies.
            if (IS_STAGGERED) load_stage(memory, (stage ? stage : args.depth) - 1, &tables, &loader, &args, x, weights);
            const uint halo_at = stage * args.stage_bytes + 32 * first_slot;
            const uint skipped =
                args.keeps_weights ? slice * columns.taps * STEP_BYTES : stage * args.stage_weight_bytes;
            const uint steps = min(args.stage_slices, args.slices - slice) * columns.taps;
            multiply_stage(sums, memory, halo_at, args.weights_at + skipped, steps, tables.step_slots, &args);
#if !IS_STAGGERED
            barrier(CLK_LOCAL_MEM_FENCE);
            load_stage(memory, stage, &tables, &loader, &args, x, weights);
#endif
            if (++stage == args.depth) stage = 0, lap++;
        } while ((slice += args.stage_slices) < args.slices);
        // Any sooner, the next kernel's work-groups would crowd into the multiprocessors that have room.
        if (tile + 1 == own_tiles) let_next_kernel_start();
        store_sums(sums, y, residual, &tables, tables.tiles[tile], first, &args);
    }
}
