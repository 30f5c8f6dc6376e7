// Convolution as a matrix product on tensor cores: rows are output positions, and columns are output features (in a
// deconvolution, of several stride phases). A work-group takes tile after tile of 64 * BLOCKS rows for each of its
// warpgroups, by COLUMNS columns.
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
#define RUN (COLUMNS < 32 ? COLUMNS / 4 : 8)  // the weights are so ordered that an item has runs of neighbouring features
#define RUNS (COLUMNS / 4 / RUN)
#define CHUNK (16 / SIZE_OF(MMA_A))
#define TAP_BYTES (32 * COLUMNS)

#if PTX
#define OVER_SUMS UNROLL  // they must stay in registers
#else
#define OVER_SUMS _Pragma("unroll 1")
#endif

// A Spot is (z, y, x) within a tile, in fields of 7, 9 and 13 bits. The spare bit above each lets one subtraction
// compare all three.
typedef uint Spot;
#define SPARE_BITS 0x80802000u

INLINE Spot clamped_spot(int4 at) { return clamp(at.x, 0, 127) << 24 | clamp(at.y, 0, 511) << 14 | clamp(at.z, 0, 8191); }
INLINE bool is_at_least(Spot spot, Spot least) { return ((spot + SPARE_BITS - least) & SPARE_BITS) == SPARE_BITS; }
INLINE bool is_below(Spot spot, Spot end) { return ((spot + SPARE_BITS - end) & SPARE_BITS) == 0; }

// A place of the halo, or a row of the tile. Offsets in x count chunks of 16 bytes with LOADS_CHUNKS, else elements.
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
    uint first_input, first_tap, taps, weights;  // the last in units of TAP_BYTES
} ColumnTile;

typedef struct __attribute__((aligned(16))) {
    int4 rows;  // along each axis, how many its phase has
    long y_offset, residual_offset;
    uint feature, real, written, unused;
} Run;

typedef struct {
    Axis batch, feature;
    long base, z_step, y_step, x_step;
} Operands;

// Vectors hold (z, y, x) in their first three lanes.
typedef struct {
    Operands x, y, residual;
    int4 tile_size, halo_step, halo_origin, input_size;
    Divisor column_tiles, x_tiles, y_tiles, z_tiles;
    uint tiles, batches, inputs, slices, stage_slices, depth, slots, taps;
    uint half_step, group_step, stage_bytes, zero_points;
} Job;

typedef struct {
    int4 index;
    uint batch, column_tile;
} Tile;

INLINE Tile tile_at(const Job *job, uint number) {
    Tile tile;
    tile.column_tile = take_digit(&number, job->column_tiles);
    tile.index.z = take_digit(&number, job->x_tiles);
    tile.index.y = take_digit(&number, job->y_tiles);
    tile.index.x = take_digit(&number, job->z_tiles);
    tile.index.w = 0;
    tile.batch = number;
    return tile;
}

INLINE long tile_offset(const Operands *tensor, Tile tile) {
    const long within = tile.index.x * tensor->z_step + tile.index.y * tensor->y_step + tile.index.z * tensor->x_step;
    return tensor->base + axis_offset(tensor->batch, tile.batch) + within;
}

INLINE uint narrow_offset(Axis axis, uint index) {
    const uint padded = index + (uint)axis.lower;
    return (padded >> axis.block_shift) * (uint)axis.stride + (padded & axis.block_mask) * (uint)axis.inner_stride;
}

// Where loading has got to.
typedef struct {
    uint tile, slice;
    ColumnTile columns;
    long origin;
    Spot least, end;
} Loader;

INLINE void enter_tile(Loader *loader, const Job *job, global const ColumnTile *restrict column_tiles) {
    const Tile tile = tile_at(job, loader->tile);
    const int4 corner = tile.index * job->halo_step + job->halo_origin;
    loader->columns = column_tiles[tile.column_tile];
    loader->origin = tile_offset(&job->x, tile);
    loader->least = clamped_spot(-corner);
    loader->end = tile.batch < job->batches ? clamped_spot(job->input_size - corner) : 0;
}

// A padded position gets the zero point, and what lies behind the last feature gets zeros.
INLINE void load_halo(
    local uchar *halo, const Loader *loader, uint slices, const Job *job, Source x, global const Slot *restrict slots
) {
    const uint item = get_local_id(0);
    const uint4 padding = (uint4)(INTEGER_SUM ? job->zero_points : 0);
#if LOADS_CHUNKS
    // Two neighbouring items take the halves of a slice, which share a sector of memory.
    const uint first = 2 * loader->slice + item % 2;
    for (uint slice = 0; slice < slices; slice++) {
        const uint chunk = first + 2 * slice;
        const uint bytes = clamp((int)(job->inputs - chunk * CHUNK), 0, CHUNK) * SIZE_OF(MMA_A);
        const uint along = bytes ? narrow_offset(job->x.feature, loader->columns.first_input / CHUNK + chunk) : 0;
        global const uint4 *from = (global const uint4 *)x + loader->origin + along;
        local uchar *to = halo + (2 * slice + item % 2) * job->half_step + 16 * (item / 2);
        Slot next = slots[item / 2];
        _Pragma("unroll 1") for (uint place = item / 2; place < job->slots; place += ITEMS / 2, to += 8 * ITEMS) {
            const Slot slot = next;
            next = slots[place + ITEMS / 2];
            if (is_at_least(slot.spot, loader->least) && is_below(slot.spot, loader->end))
                copy_async(to, (global const uchar *)(from + slot.offset), bytes);
            else *(local uint4 *)to = padding;
        }
    }
#else
    for (uint chunk = 0; chunk < 2 * slices; chunk++) {
        const uint first = (2 * loader->slice + chunk) * CHUNK;
        const int count = job->inputs - first;
        _Pragma("unroll 1") for (uint place = item; place < job->slots; place += ITEMS) {
            Pack pack = {{padding.x, padding.y, padding.z, padding.w}};
            const Slot slot = slots[count > 0 ? place : 0];
            if (count > 0 && is_at_least(slot.spot, loader->least) && is_below(slot.spot, loader->end)) {
                pack = zero_pack();
                UNROLL for (int i = 0; i < GATHERED; i++) {
                    const uint along = narrow_offset(job->x.feature, loader->columns.first_input + first + i);
                    if (i < count) pack_put(MMA_A, &pack, i, load_bits(MMA_A, x, loader->origin + slot.offset + along));
                }
            }
            store_local(U8, 16, halo, chunk * job->half_step + 16 * place, pack);
        }
    }
#endif
}

INLINE uint halo_bytes(const Job *job) { return job->stage_slices * 2 * job->half_step; }

INLINE void load_stage(
    local uchar *stage, local Arrival *arrival, Loader *loader, const Job *job, Source x, Source weights,
    global const Slot *restrict slots, global const ColumnTile *restrict column_tiles
) {
    if (loader->tile < job->tiles) {
        if (loader->slice == 0) enter_tile(loader, job, column_tiles);
        const uint slices = min(job->stage_slices, job->slices - loader->slice), taps = loader->columns.taps;
        Source from = weights + (ulong)(loader->columns.weights + loader->slice * taps) * TAP_BYTES;
        copy_bulk(stage + halo_bytes(job), from, slices * taps * TAP_BYTES, arrival);
        load_halo(stage, loader, slices, job, x, slots);
        loader->slice += slices;
        if (loader->slice == job->slices) loader->slice = 0, loader->tile += get_num_groups(0);
    }
    commit_copies();
}

INLINE Pack load_features(int dtype, bool is_packed, Source data, long at, Axis axis, Run run) {
    if (is_packed) return load_aligned(dtype, RUN, data, at);
    Pack pack = zero_pack();
    UNROLL for (int i = 0; i < RUN; i++) {
        if (i < run.real) pack_put(dtype, &pack, i, load_bits(dtype, data, at + axis_offset(axis, run.feature + i)));
    }
    return pack;
}

INLINE void store_sums(
    uint sums[BLOCKS][SUMS], Tile tile, const Job *job, Target y, global const int *restrict corrections,
    global const Row *restrict rows, global const Run *restrict runs, EPILOGUE_PARAMETERS
) {
    const long y_origin = tile_offset(&job->y, tile), residual_origin = tile_offset(&job->residual, tile);
    OVER_SUMS for (int r = 0; r < RUNS; r++) {
        const uint number = (tile.column_tile * RUNS + r) * 4 + get_local_id(0) % 4;
        Run run = runs[number];
        if (tile.batch >= job->batches) run.real = 0;
        const Spot end = clamped_spot(run.rows - tile.index * job->tile_size);
        Finish finishes[RUN];
        UNROLL for (int i = 0; i < RUN; i++) {
            finishes[i] = finish_load(bias, bias_at, post, (run.real ? run.feature : 0) + i);
            if (INTEGER_SUM && job->zero_points) finishes[i].integer_bias += corrections[number * RUN + i];
        }
        OVER_SUMS for (int h = 0; h < 2 * BLOCKS; h++) {
            const Row row = rows[h / 2 * 64 + h % 2 * 8];
            const bool is_inside = is_below(row.spot, end);
            Pack added = zero_pack(), done = zero_pack();
            if (HAS_RESIDUAL && is_inside && run.real) {
                const long at = residual_origin + run.residual_offset + row.residual_offset;
                added = load_features(RESIDUAL, RESIDUAL_IS_PACKED, residual, at, job->residual.feature, run);
            }
            const long at = y_origin + run.y_offset + row.y_offset;
            UNROLL for (int i = 0; i < RUN; i++) {
                const uint bits = sums[h / 2][2 * RUN * r + i / 2 * 4 + h % 2 * 2 + i % 2];
#if INTEGER_SUM
                const ulong result = finish_sum(bits, finishes[i], pack_get(RESIDUAL, &added, i));
#else
                const ulong result = finish_sum(as_float(bits), finishes[i], pack_get(RESIDUAL, &added, i));
#endif
                if (OUTPUT_IS_PACKED) pack_put(DST, &done, i, result);
                else if (is_inside && i < run.written)
                    store_bits(DST, y, at + axis_offset(job->y.feature, run.feature + i), i < run.real ? result : 0);
            }
            if (OUTPUT_IS_PACKED && HAS_TAILS) pack_truncate(DST, RUN, &done, run.real);
            if (OUTPUT_IS_PACKED && is_inside) store_aligned(DST, RUN, y, at, done);
        }
    }
}

kernel GROUP_OF(ITEMS) void conv_mma(
    Source x, Source weights, Target y, global const Slot *restrict slots, global const Row *restrict rows,
    global const ushort *restrict tap_table, global const ColumnTile *restrict column_tiles,
    global const Run *restrict runs, Job job, EPILOGUE_PARAMETERS
) {
    local uchar stages[STAGE_MEMORY] __attribute__((aligned(128)));
    local ushort tap_slots[MOST_TAPS];
    local Arrival arrivals[DEEPEST];
    const uint item = get_local_id(0), first_row = warp_uniform(item / WARPGROUP) * 64 * BLOCKS;
    for (uint i = item; i < job.taps; i += ITEMS) tap_slots[i] = tap_table[i];
    if (item < DEEPEST) open_arrival(arrivals + item);
    uint block_slots[BLOCKS];
    UNROLL for (int b = 0; b < BLOCKS; b++) block_slots[b] = warp_uniform(rows[first_row + 64 * b].slot);
    Source packed = weights + job.column_tiles.value * COLUMNS * sizeof(int);  // behind the corrections

    Loader loader = {get_group_id(0), 0};
    uint stage = 0, lap = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint i = 0; i < job.depth; i++)
        load_stage(stages + i * job.stage_bytes, arrivals + i, &loader, &job, x, packed, slots, column_tiles);

    for (uint number = get_group_id(0); number < job.tiles; number += get_num_groups(0)) {
        const ColumnTile columns = column_tiles[tile_at(&job, number).column_tile];
        uint sums[BLOCKS][SUMS];
        OVER_SUMS for (int i = 0; i < BLOCKS * SUMS; i++) sums[i / SUMS][i % SUMS] = 0;
        uint slice = 0;
        do {
            const uint start = stage * job.stage_bytes;
            await_copies(job.depth - 1);
            await_bulk(arrivals + stage, lap);
            publish_operands();
            barrier(CLK_LOCAL_MEM_FENCE);

            Operand halo = split_operand(stages, start, job.half_step, job.group_step);
            Operand factors = split_operand(stages, start + halo_bytes(&job), 128, 256);
            uint tap = 0, tap_slot = tap_slots[columns.first_tap];
            OVER_SUMS for (int b = 0; b < BLOCKS; b++) pin_registers(SUMS, sums[b]);
            _Pragma("unroll 1") for (uint step = min(job.stage_slices, job.slices - slice) * columns.taps; step; step--) {
                const Operand window = moved_operand(halo, tap_slot);
                if (++tap == columns.taps) tap = 0, halo = moved_operand(halo, job.half_step / 8);
                tap_slot = tap_slots[columns.first_tap + tap];
                begin_steps();
                OVER_SUMS for (int b = 0; b < BLOCKS; b++)
                    warpgroup_mma(COLUMNS, sums[b], stages, moved_operand(window, block_slots[b]), factors);
                commit_steps();
                factors = moved_operand(factors, TAP_BYTES / 16);
            }
            await_steps(0);
            OVER_SUMS for (int b = 0; b < BLOCKS; b++) pin_registers(SUMS, sums[b]);
            barrier(CLK_LOCAL_MEM_FENCE);

            load_stage(stages + start, arrivals + stage, &loader, &job, x, packed, slots, column_tiles);
            if (++stage == job.depth) stage = 0, lap++;
        } while ((slice += job.stage_slices) < job.slices);

        global const Row *own_rows = rows + first_row + item % WARPGROUP / WARP * 16 + item % WARP / 4;
        global const int *corrections = (global const int *)weights;
        store_sums(sums, tile_at(&job, number), &job, y, corrections, own_rows, runs, bias, residual, post, bias_at);
    }
}
