// Convolution as a matrix product on tensor cores: rows are output positions, and columns are output features (in a
// deconvolution, of several stride phases). A work-group keeps one set of COLUMNS columns, and takes tile after tile of
// rows: BLOCKS blocks of 64 for each of its warpgroups.
//
// A stage holds some slices, of 32 bytes of input features each: the tile's halo, which is every input position that
// its taps read, and the weights of all taps. A tap then is only another start address in the halo. Stages form a ring
// that runs on from one tile into the next, so loads are in flight during the epilogue.
//
// conv_mma.py makes the tables, and with them all geometry. They are copied to local memory first: global loads return
// in order, so even one that hits the cache would wait for all the copies in flight.
#include "conv_mma_load.h"
#include "conv_mma_store.h"

// Takes `count` steps at a time while that many are left. `next` holds the slots of the next steps, read ahead.
INLINE void take_steps(
    int count, int *left, uint sums[BLOCKS][SUMS], local const uchar *memory, Operand halo, Operand *factors,
    local const ushort **step_slots, uint *next, const Job *job
) {
    ROLLED for (; *left >= count; *left -= count) {
        Operand windows[STEPS_AT_ONCE];
        UNROLL for (int i = 0; i < STEPS_AT_ONCE; i++) windows[i] = moved_operand(halo, next[i]);
        *step_slots += count;
        UNROLL for (int i = 0; i < STEPS_AT_ONCE; i++) {
            if (i < count) next[i] = (*step_slots)[i];
        }
        begin_steps();
        OVER_SUMS for (int i = 0; i < STEPS_AT_ONCE * BLOCKS; i++) {
            if (i >= count * BLOCKS) continue;
            const Operand window = moved_operand(windows[i / BLOCKS], job->rows[i % BLOCKS * 2].slot);
            const Operand step = moved_operand(*factors, i / BLOCKS * STEP_BYTES / 16);
            warpgroup_mma(COLUMNS, sums[i % BLOCKS], memory, window, step);
        }
        commit_steps();
        *factors = moved_operand(*factors, count * STEP_BYTES / 16);
    }
}

INLINE void multiply_stage(
    uint sums[BLOCKS][SUMS], local const uchar *memory, uint halo_at, uint weights_at, int steps,
    local const ushort *step_slots, const Job *job
) {
    const Operand halo = split_operand(memory, halo_at, job->half_step, job->group_step);
    Operand factors = split_operand(memory, weights_at, 128, 256);
    uint next[STEPS_AT_ONCE];
    UNROLL for (int i = 0; i < STEPS_AT_ONCE; i++) next[i] = step_slots[i];
    OVER_SUMS for (int b = 0; b < BLOCKS; b++) pin_registers(SUMS, sums[b]);
    if (STEPS_AT_ONCE > 1) take_steps(STEPS_AT_ONCE, &steps, sums, memory, halo, &factors, &step_slots, next, job);
    take_steps(1, &steps, sums, memory, halo, &factors, &step_slots, next, job);
    await_steps(0);
    OVER_SUMS for (int b = 0; b < BLOCKS; b++) pin_registers(SUMS, sums[b]);
}

INLINE void copy_table(local void *to, global const void *from, uint bytes) {
    for (uint at = 16 * get_local_id(0); at < bytes; at += 16 * ITEMS)
        copy_async((local uchar *)to + at, (global const uchar *)from + at, 16);
}

kernel GROUP_OF(ITEMS) void conv_mma(
    Source x, Source packed, Target y, global const Tile *restrict tiles, global const Slot *restrict slots,
    global const Row *restrict rows, global const ushort *restrict step_table,
    global const ColumnSet *restrict column_sets, global const Run *restrict runs, Job job, EPILOGUE_PARAMETERS
) {
    local uchar memory[STAGE_MEMORY] __attribute__((aligned(128)));  // halos, weights, slots
    local Tables tables;
    const uint item = get_local_id(0);
    uint worker = get_group_id(0);
    const uint set = take_digit(&worker, job.column_sets), own_tiles = (job.tiles - 1 - worker) / job.workers + 1;
    const ColumnSet columns = column_sets[set];
    const Row first = rows[item / WARPGROUP * 64 * BLOCKS + item % WARPGROUP / WARP * 16 + item % WARP / 4];
    const uint first_slot = warp_uniform(rows[item / WARPGROUP * 64 * BLOCKS].slot);
    for (uint at = 16 * item; at < own_tiles * (uint)sizeof(Tile); at += 16 * ITEMS) {
        global const Tile *from = tiles + worker + at / (uint)sizeof(Tile) * job.workers;
        copy_async((local uchar *)tables.tiles + at, (global const uchar *)from + at % (uint)sizeof(Tile), 16);
    }
    copy_table(memory + job.slots_at, slots, job.slots * sizeof(Slot));
    copy_table(tables.runs, runs + set * 4 * RUNS, sizeof tables.runs);
    commit_copies();
    // The weights lie behind one correction for each column.
    Source weights = packed + job.column_sets.value * COLUMNS * sizeof(uint) + (ulong)columns.weights * STEP_BYTES;
    if (item == 0) open_arrivals(tables.arrivals, DEEPEST);
    if (job.keeps_weights)
        copy_bulk(memory + job.weights_at, weights, job.slices * columns.taps * STEP_BYTES, tables.arrivals);
    await_copies(0);
    barrier(CLK_LOCAL_MEM_FENCE);

    Loader loader = {0, 0, own_tiles, columns};
    ROLLED for (uint stage = 0; stage < job.depth - IS_STAGGERED; stage++)
        load_stage(memory, stage, &tables, &loader, &job, x, weights);
    for (uint i = item; i < job.stage_slices * columns.taps; i += ITEMS)
        tables.step_slots[i] = step_table[columns.first_step + i];
    gather_finishes(&tables, (global const uint *)packed + set * COLUMNS, &job, bias, bias_at, post);
    if (job.keeps_weights) await_bulk(tables.arrivals, 0);
    barrier(CLK_LOCAL_MEM_FENCE);

    uint stage = 0, lap = 0;
    for (uint tile = 0; tile < own_tiles; tile++) {
        uint sums[BLOCKS][SUMS];
        start_sums(sums, &tables);
        uint slice = 0;
        do {
            await_copies(job.depth - 1 - IS_STAGGERED);
            if (!job.keeps_weights) await_bulk(tables.arrivals + stage, lap);
            publish_operands();
            barrier(CLK_LOCAL_MEM_FENCE);
            // With no other work-group to fill the gap, one warpgroup loads while the other already multiplies.
            if (IS_STAGGERED) load_stage(memory, (stage ? stage : job.depth) - 1, &tables, &loader, &job, x, weights);
            const uint halo_at = stage * job.stage_bytes + 16 * first_slot;
            const uint skipped = job.keeps_weights ? slice * columns.taps * STEP_BYTES : stage * job.stage_weight_bytes;
            const uint steps = min(job.stage_slices, job.slices - slice) * columns.taps;
            multiply_stage(sums, memory, halo_at, job.weights_at + skipped, steps, tables.step_slots, &job);
#if !IS_STAGGERED
            barrier(CLK_LOCAL_MEM_FENCE);
            load_stage(memory, stage, &tables, &loader, &job, x, weights);
#endif
            if (++stage == job.depth) stage = 0, lap++;
        } while ((slice += job.stage_slices) < job.slices);
        store_sums(sums, y, residual, &tables, tables.tiles[tile], first, &job);
    }
}
