// Convolution as a matrix product on tensor cores: rows are output positions, and columns are output features (in a
// deconvolution, of several stride phases). A work-group keeps one set of COLUMNS columns, and takes tile after tile of
// rows: BLOCKS blocks of 64 for each of its warpgroups.
//
// A stage holds some slices, of 32 bytes of input features each: the tile's halo, which is every input position that
// its taps read, and the weights of all taps. A tap then is only another start address in the halo. Stages form a ring
// that runs on from one tile into the next, so loads are in flight during the epilogue.
//
// conv_mma.py makes the tables, and with them all geometry.
#include "addressing.h"
#include "conv_epilogue.h"
#include "vendor.h"

#define ITEMS (WARPGROUPS * WARPGROUP)
#define SUMS (COLUMNS / 2)
#define RUN (COLUMNS < 32 ? COLUMNS / 4 : 8)  // weights are so ordered that an item has runs of neighbouring features
#define RUNS (COLUMNS / 4 / RUN)
#define CHUNK (16 / SIZE_OF(MMA_A))
#define STEP_BYTES (32 * COLUMNS)  // the weights of a step: one tap of one slice
#define STEPS_AT_ONCE (PTX ? 3 : 1)
#define GATHER_DEPTH (GATHERED <= 4 ? 4 : 1)

#if PTX
#define OVER_SUMS UNROLL  // they must stay in registers
#else
#define OVER_SUMS _Pragma("unroll 1")
#endif
#define ROLLED _Pragma("unroll 1")

// A Spot is (z, y, x) within a tile, in fields of 7, 9 and 13 bits. The spare bit above each lets one subtraction
// compare all three.
typedef uint Spot;
#define SPARE_BITS 0x80802000u

INLINE bool is_at_least(Spot spot, Spot least) { return ((spot + SPARE_BITS - least) & SPARE_BITS) == SPARE_BITS; }
INLINE bool is_below(Spot spot, Spot end) { return ((spot + SPARE_BITS - end) & SPARE_BITS) == 0; }

// Offsets in x count chunks of 16 bytes with LOADS_CHUNKS, and elements otherwise.
typedef struct __attribute__((aligned(16))) {
    long offset;
    Spot least, end;  // of the part that lies inside x
} Halo;

typedef struct __attribute__((aligned(16))) {
    long y_offset, residual_offset;
    Halo halo;
    Spot end;  // of the rows that exist
    uint is_real, unused[2];  // not in the tail lanes of the batch
} Tile;

// A place of the halo.
typedef struct __attribute__((aligned(8))) {
    Spot spot;
    int offset;
} Slot;

typedef struct __attribute__((aligned(16))) {
    Spot spot;
    int y_offset, residual_offset;
    uint slot;
} Row;

typedef struct __attribute__((aligned(16))) {
    uint first_input, first_step, taps, weights;  // the last in units of STEP_BYTES
} ColumnSet;

// Of its `written` columns the first `real` are features, and the rest tail lanes.
typedef struct __attribute__((aligned(16))) {
    Spot shortfall;  // its stride phase may end one row early
    uint feature, real, written;
    long y_offsets[RUN], residual_offsets[RUN];
} Run;

typedef struct {
    Axis feature;  // of x
    Divisor column_sets;
    uint tiles, workers, inputs, slices, stage_slices, depth, slots, half_step, group_step, stage_bytes;
    uint zero_points, keeps_weights;  // whether each stage of the ring always holds the same slices
} Job;

INLINE uint narrow_offset(Axis axis, uint index) {
    const uint padded = index + (uint)axis.lower;
    return (padded >> axis.block_shift) * (uint)axis.stride + (padded & axis.block_mask) * (uint)axis.inner_stride;
}

INLINE bool is_in_x(Slot slot, Halo halo) { return is_at_least(slot.spot, halo.least) && is_below(slot.spot, halo.end); }

// A padded position gets the zero point, and what lies behind the last feature gets zeros.
INLINE void load_halo(
    local uchar *stage, Halo halo, uint first_input, uint first_slice, uint slices, const Job *job, Source x,
    global const Slot *restrict slots
) {
    const uint item = get_local_id(0), padding = INTEGER_SUM ? job->zero_points : 0;
#if LOADS_CHUNKS
    // Two neighbouring items take the halves of a slice, which share a sector of memory.
    const uint chunk = 2 * first_slice + item % 2, first = first_input / CHUNK + chunk;
    const uint whole = min(slices, (job->inputs / CHUNK + 1 - chunk) / 2), first_offset = narrow_offset(job->feature, first);
    const uint last_bytes = max((int)(job->inputs - (chunk + 2 * whole) * CHUNK), 0) * SIZE_OF(MMA_A);
    const uint last_offset = last_bytes ? narrow_offset(job->feature, first + 2 * whole) : 0;
    global const uint4 *origin = (global const uint4 *)x + halo.offset;
    local uchar *to = stage + item % 2 * job->half_step + item / 2 * 16;
    global const Slot *place = slots + item / 2;
    Slot next = *place;
    ROLLED for (int left = job->slots - item / 2; left > 0; left -= ITEMS / 2, to += 8 * ITEMS) {
        const Slot slot = next;
        next = *(place += ITEMS / 2);
        global const uint4 *from = origin + slot.offset;
        if (!is_in_x(slot, halo)) {
            ROLLED for (uint i = 0; i < slices; i++) *(local uint4 *)(to + 2 * i * job->half_step) = (uint4)(padding);
            continue;
        }
        if (whole) copy_async(to, (global const uchar *)(from + first_offset), 16);
        if (whole == 1 && slices == 1) continue;
        ROLLED for (uint i = 2; i < 2 * whole; i += 2)
            copy_async(to + i * job->half_step, (global const uchar *)(from + narrow_offset(job->feature, first + i)), 16);
        if (whole < slices) copy_async(to + 2 * whole * job->half_step, (global const uchar *)(from + last_offset), last_bytes);
    }
#else
    ROLLED for (uint chunk = 0; chunk < 2 * slices; chunk++) {
        const uint first = (2 * first_slice + chunk) * CHUNK;
        const int count = job->inputs - first;
        local uchar *to = stage + chunk * job->half_step;
        if (count <= 0) {
            for (uint place = item; place < job->slots; place += ITEMS) store_local(U8, 16, to, 16 * place, zero_pack());
            continue;
        }
        ROLLED for (uint place = item; place < job->slots; place += GATHER_DEPTH * ITEMS) {
            uint loaded[GATHER_DEPTH][GATHERED];
            UNROLL for (int k = 0; k < GATHER_DEPTH; k++) {
                const Slot slot = slots[min(place + k * ITEMS, job->slots - 1)];
                Source from = x + (halo.offset + slot.offset) * SIZE_OF(MMA_A);
                UNROLL for (int i = 0; i < GATHERED; i++) {
                    const uint along = narrow_offset(job->feature, first_input + first + i);
                    loaded[k][i] = is_in_x(slot, halo) && i < count ? load_bits(MMA_A, from, along) : padding & 0xFF;
                }
            }
            UNROLL for (int k = 0; k < GATHER_DEPTH; k++) {
                Pack pack = zero_pack();
                UNROLL for (int i = 0; i < GATHERED; i++) pack_put(MMA_A, &pack, i, loaded[k][i]);
                if (place + k * ITEMS < job->slots) store_local(U8, 16, to, 16 * (place + k * ITEMS), pack);
            }
        }
    }
#endif
}

INLINE uint halo_bytes(const Job *job) { return job->stage_slices * 2 * job->half_step; }

// Where loading has got to.
typedef struct {
    uint tile, slice;
    Halo halo;
} Loader;

INLINE void load_stage(
    local uchar *stage, local Arrival *arrival, bool has_weights, Loader *loader, ColumnSet columns, const Job *job,
    Source x, Source weights, global const Tile *restrict tiles, global const Slot *restrict slots
) {
    if (loader->tile < job->tiles) {
        const uint slices = min(job->stage_slices, job->slices - loader->slice);
        Source from = weights + (ulong)(columns.weights + loader->slice * columns.taps) * STEP_BYTES;
        if (!has_weights) copy_bulk(stage + halo_bytes(job), from, slices * columns.taps * STEP_BYTES, arrival);
        load_halo(stage, loader->halo, columns.first_input, loader->slice, slices, job, x, slots);
        if ((loader->slice += slices) == job->slices) {
            loader->slice = 0, loader->tile += job->workers;
            loader->halo = tiles[min(loader->tile, job->tiles - 1)].halo;
        }
    }
    commit_copies();
}

// `step_slots` says where in the stage's halos each step finds row 0.
INLINE void multiply_stage(
    uint sums[BLOCKS][SUMS], local const uchar *stages, uint start, int steps, local const ushort *step_slots,
    const uint *block_slots, const Job *job
) {
    const Operand halo = split_operand(stages, start, job->half_step, job->group_step);
    Operand factors = split_operand(stages, start + halo_bytes(job), 128, 256);
    uint next[STEPS_AT_ONCE];
    UNROLL for (int i = 0; i < STEPS_AT_ONCE; i++) next[i] = step_slots[i];
    OVER_SUMS for (int b = 0; b < BLOCKS; b++) pin_registers(SUMS, sums[b]);
#define STEPS(count)                                                                              \
    ROLLED for (; steps >= count; steps -= count) {                                               \
        Operand windows[count];                                                                   \
        UNROLL for (int i = 0; i < count; i++) windows[i] = moved_operand(halo, next[i]);         \
        step_slots += count;                                                                      \
        UNROLL for (int i = 0; i < count; i++) next[i] = step_slots[i];                           \
        begin_steps();                                                                            \
        OVER_SUMS for (int i = 0; i < count * BLOCKS; i++) {                                      \
            const Operand window = moved_operand(windows[i / BLOCKS], block_slots[i % BLOCKS]);   \
            const Operand own = moved_operand(factors, i / BLOCKS * STEP_BYTES / 16);             \
            warpgroup_mma(COLUMNS, sums[i % BLOCKS], stages, window, own);                        \
        }                                                                                         \
        commit_steps();                                                                           \
        factors = moved_operand(factors, count * STEP_BYTES / 16);                                \
    }
    STEPS(STEPS_AT_ONCE)
#if STEPS_AT_ONCE > 1
    STEPS(1)
#endif
    await_steps(0);
    OVER_SUMS for (int b = 0; b < BLOCKS; b++) pin_registers(SUMS, sums[b]);
}

// What differs between the columns' epilogues. It is gathered once, since wide loads from here cost little.
typedef struct __attribute__((aligned(16))) {
    uint integer_biases[COLUMNS];
    float float_biases[COLUMNS], own[POST_OWN + 1][COLUMNS];
} Finishes;

INLINE Pack load_residual(Source residual, long at, global const Run *run, uint real) {
    if (RESIDUAL_IS_PACKED) return load_aligned(RESIDUAL, RUN, residual, at + run->residual_offsets[0]);
    Pack pack = zero_pack();
    UNROLL for (int i = 0; i < RUN; i++) {
        if (i < real) pack_put(RESIDUAL, &pack, i, load_bits(RESIDUAL, residual, at + run->residual_offsets[i]));
    }
    return pack;
}

// The place among a block's sums of column i of run r, in the item's upper or lower row.
INLINE int sum_at(int r, int i, int is_lower) { return 2 * RUN * r + i / 2 * 4 + is_lower * 2 + i % 2; }

INLINE void store_sums(
    uint sums[BLOCKS][SUMS], Target y, Source residual, PostTable post, local const Finishes *finishes,
    global const Tile *restrict tile, global const Row *restrict rows, global const Run *restrict runs
) {
    OVER_SUMS for (int r = 0; r < RUNS; r++) {
        global const Run *run = runs + 4 * r;
        const uint column = (4 * r + get_local_id(0) % 4) * RUN, written = run->written;
        const uint real = HAS_TAILS && !tile->is_real ? 0 : run->real;
        const Spot end = written ? tile->end - run->shortfall : 0;
        const Pack biases = load_local(F32, RUN, (local const uchar *)finishes->float_biases, column);
        Pack own[POST_OWN + 1];
        UNROLL for (int p = 0; p < POST_OWN; p++) own[p] = load_local(F32, RUN, (local const uchar *)finishes->own[p], column);
        Finish finish = {0, 0.0f, post_load(post, 0)};
        Target origin = y + (tile->y_offset + (OUTPUT_IS_PACKED ? run->y_offsets[0] : 0)) * SIZE_OF(DST);
        OVER_SUMS for (int h = 0; h < 2 * BLOCKS; h++) {
            const Row row = rows[h / 2 * 64 + h % 2 * 8];
            const bool is_inside = is_below(row.spot, end);
            Pack added = zero_pack(), done = zero_pack();
            if (HAS_RESIDUAL && is_inside && real)
                added = load_residual(residual, tile->residual_offset + row.residual_offset, run, real);
            UNROLL for (int i = 0; i < RUN; i++) {
                finish.float_bias = as_float(biases.words[i]);
                UNROLL for (int p = 0; p < POST_OWN; p++) finish.post.own[p] = as_float(own[p].words[i]);
                const uint bits = sums[h / 2][sum_at(r, i, h % 2)];
#if INTEGER_SUM
                const ulong result = finish_sum(bits, finish, pack_get(RESIDUAL, &added, i));
#else
                const ulong result = finish_sum(as_float(bits), finish, pack_get(RESIDUAL, &added, i));
#endif
                if (OUTPUT_IS_PACKED) pack_put(DST, &done, i, result);
                else if (is_inside && i < written) store_bits(DST, origin, row.y_offset + run->y_offsets[i], i < real ? result : 0);
            }
            if (OUTPUT_IS_PACKED && HAS_TAILS) pack_truncate(DST, RUN, &done, real);
            if (OUTPUT_IS_PACKED && is_inside) store_aligned(DST, RUN, origin, row.y_offset, done);
        }
    }
}

kernel GROUP_OF(ITEMS) void conv_mma(
    Source x, Source packed, Target y, global const Tile *restrict tiles, global const Slot *restrict slots,
    global const Row *restrict rows, global const ushort *restrict step_table,
    global const ColumnSet *restrict column_sets, global const Run *restrict runs, Job job, EPILOGUE_PARAMETERS
) {
    local uchar stages[STAGE_MEMORY] __attribute__((aligned(128)));
    local Finishes finishes;
    local Arrival arrivals[DEEPEST];
    local ushort step_slots[MOST_STEPS + STEPS_AT_ONCE];
    const uint item = get_local_id(0), first_row = warp_uniform(item / WARPGROUP) * 64 * BLOCKS;
    uint worker = get_group_id(0);
    const uint set = take_digit(&worker, job.column_sets);
    const ColumnSet columns = column_sets[set];
    Source weights = packed + job.column_sets.value * COLUMNS * sizeof(uint);  // behind the corrections
    runs += set * COLUMNS / RUN;

    Loader loader = {worker, 0, tiles[worker].halo};
    if (item == 0) open_arrivals(arrivals, DEEPEST);
    ROLLED for (uint i = 0; i < job.depth; i++)
        load_stage(stages + i * job.stage_bytes, arrivals + i, false, &loader, columns, &job, x, weights, tiles, slots);

    uint block_slots[BLOCKS];
    UNROLL for (int b = 0; b < BLOCKS; b++) block_slots[b] = warp_uniform(rows[first_row + 64 * b].slot);
    for (uint i = item; i < job.stage_slices * columns.taps; i += ITEMS) step_slots[i] = step_table[columns.first_step + i];
    if (item < COLUMNS) {
        global const Run *run = runs + item / RUN;
        const Finish finish = finish_load(bias, bias_at, post, item % RUN < run->real ? run->feature + item % RUN : 0);
        const uint correction = job.zero_points ? ((global const uint *)packed)[set * COLUMNS + item] : 0;
        finishes.integer_biases[item] = finish.integer_bias + correction;
        finishes.float_biases[item] = finish.float_bias;
        UNROLL for (int p = 0; p < POST_OWN; p++) finishes.own[p][item] = finish.post.own[p];
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    uint stage = 0, lap = 0;
    for (uint tile = worker; tile < job.tiles; tile += job.workers) {
        uint sums[BLOCKS][SUMS];
        OVER_SUMS for (int r = 0; r < RUNS; r++) {
            const Pack first = load_local(I32, RUN, (local const uchar *)finishes.integer_biases, (4 * r + item % 4) * RUN);
            OVER_SUMS for (int h = 0; h < 2 * BLOCKS; h++) {
                UNROLL for (int i = 0; i < RUN; i++) sums[h / 2][sum_at(r, i, h % 2)] = INTEGER_SUM ? first.words[i] : 0;
            }
        }
        uint slice = 0;
        do {
            const uint start = stage * job.stage_bytes, slices = min(job.stage_slices, job.slices - slice);
            await_copies(job.depth - 1);
            await_bulk(arrivals + stage, job.keeps_weights ? 0 : lap);
            if (!T_NOFENCE) publish_operands();
            barrier(CLK_LOCAL_MEM_FENCE);
            multiply_stage(sums, stages, start, slices * columns.taps, step_slots, block_slots, &job);
            barrier(CLK_LOCAL_MEM_FENCE);
            load_stage(stages + start, arrivals + stage, job.keeps_weights, &loader, columns, &job, x, weights, tiles, slots);
            if (++stage == job.depth) stage = 0, lap++;
        } while ((slice += job.stage_slices) < job.slices);

        global const Row *own_rows = rows + first_row + item % WARPGROUP / WARP * 16 + item % WARP / 4;
        store_sums(sums, y, residual, post, &finishes, tiles + tile, own_rows, runs + item % 4);
    }
}
