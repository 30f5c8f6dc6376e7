// Fills the stages of conv_mma.cl. A padded position gets x's zero point. So may the lanes behind the last feature,
// whose weights are zero; for floats, that zero point is 0.
#include "conv_mma.h"

#define LOADERS (IS_STAGGERED ? WARPGROUP : ITEMS)
#define CHUNK (16 / SIZE_OF(MMA_A))  // features

INLINE uint narrow_offset(Axis axis, uint index) {
    const uint padded = index + (uint)axis.lower;
    return (padded >> axis.block_shift) * (uint)axis.stride + (padded & axis.block_mask) * (uint)axis.inner_stride;
}

INLINE bool is_in_x(Slot slot, Halo halo) {
    return is_at_least(slot.coords, halo.least) && is_below(slot.coords, halo.end);
}

#if LOADS_CHUNKS

// Two neighbouring items take the halves of a slice, which share a sector of memory.
INLINE void load_halo(
    local uchar *stage, Halo halo, uint first_input, uint first_slice, uint slices, const MmaConvArgs *args, Source x,
    local const Slot *slots
) {
    const uint item = get_local_id(0), chunk = 2 * first_slice + item % 2, first = first_input / CHUNK + chunk;
    const uint whole = min(slices, (args->inputs / CHUNK + 1 - chunk) / 2);  // the slices in which its half is full
    const uint last_bytes = max((int)(args->inputs - (chunk + 2 * whole) * CHUNK), 0) * SIZE_OF(MMA_A);
    const uint first_offset = narrow_offset(args->feature, first);
    const uint last_offset = last_bytes ? narrow_offset(args->feature, first + 2 * whole) : 0;
    const uint4 padding = (uint4)(INTEGER_SUM ? args->zero_points : 0);
    global const uint4 *origin = (global const uint4 *)x + halo.offset;
    local uchar *to = stage + swizzled_32(16 * item);
    local const Slot *place = slots + min(item / 2, args->slots - 1);
    Slot next = *place;
    ROLLED for (int left = args->slots - item / 2; left > 0; left -= LOADERS / 2, to += 16 * LOADERS) {
        const Slot slot = next;
        if (left > LOADERS / 2) next = *(place += LOADERS / 2);
        global const uint4 *from = origin + slot.offset;
        if (!is_in_x(slot, halo)) {
            ROLLED for (uint i = 0; i < slices; i++) { *(local uint4 *)(to + i * args->slice_bytes) = padding; }
            continue;
        }
        if (whole) copy_async(to, (global const uchar *)(from + first_offset), 16);
        if (whole == 1 && slices == 1) continue;
        ROLLED for (uint i = 2; i < 2 * whole; i += 2) {
            global const uint4 *own = from + narrow_offset(args->feature, first + i);
            copy_async(to + i / 2 * args->slice_bytes, (global const uchar *)own, 16);
        }
        if (whole < slices)
            copy_async(to + whole * args->slice_bytes, (global const uchar *)(from + last_offset), last_bytes);
    }
}

#else

#define GATHER_DEPTH \
    (GATHERED > 4 ? 1 : BLOCKS > 2 && COLUMNS <= 16 ? 9 : 6)  // slots whose loads are in flight together

// Any format, element by element. Only the first GATHERED features of a chunk can exist.
INLINE void load_halo(
    local uchar *stage, Halo halo, uint first_input, uint first_slice, uint slices, const MmaConvArgs *args, Source x,
    local const Slot *slots
) {
    const uint item = get_local_id(0), padding = INTEGER_SUM ? args->zero_points & 0xFF : 0;
    ROLLED for (uint chunk = 0; chunk < 2 * slices; chunk++) {
        const uint first = (2 * first_slice + chunk) * CHUNK;
        const int count = args->inputs - first;
        local uchar *to = stage + chunk / 2 * args->slice_bytes;
        if (count <= 0) {
            for (uint place = item; place < args->slots; place += LOADERS)
                store_local(U8, 16, to, swizzled_32(32 * place + chunk % 2 * 16), zero_pack());
            continue;
        }
        ROLLED for (uint place = item; place < args->slots; place += GATHER_DEPTH * LOADERS) {
            uint loaded[GATHER_DEPTH][GATHERED];
            UNROLL for (int k = 0; k < GATHER_DEPTH; k++) {
                const Slot slot = slots[min(place + k * LOADERS, args->slots - 1)];
                Source from = x + (halo.offset + slot.offset) * SIZE_OF(MMA_A);
                UNROLL for (int i = 0; i < GATHERED; i++) {
                    const uint along = narrow_offset(args->feature, first_input + first + i);
                    loaded[k][i] = is_in_x(slot, halo) && i < count ? load_bits(MMA_A, from, along) : padding;
                }
            }
            UNROLL for (int k = 0; k < GATHER_DEPTH; k++) {
                Pack pack = zero_pack();
                UNROLL for (int i = 0; i < GATHERED; i++) pack_put(MMA_A, &pack, i, loaded[k][i]);
                if (place + k * LOADERS < args->slots)
                    store_local(U8, 16, to, swizzled_32(32 * (place + k * LOADERS) + chunk % 2 * 16), pack);
            }
        }
    }
}

#endif

// Where loading has got to.
typedef struct {
    uint tile, slice, tiles;
    ColumnSet columns;
} Loader;

INLINE void load_stage(
    local uchar *memory, uint stage, local Tables *tables, Loader *loader, const MmaConvArgs *args, Source x,
    Source weights
) {
    if (loader->tile < loader->tiles) {
        const uint slices = min(args->stage_slices, args->slices - loader->slice), taps = loader->columns.taps;
        if (!args->keeps_weights) {
            local uchar *to = memory + args->weights_at + stage * args->stage_weight_bytes;
            Source from = weights + (ulong)(loader->slice * taps) * STEP_BYTES;
            copy_bulk(to, from, slices * taps * STEP_BYTES, tables->mbarriers + stage);
        }
        local const Slot *slots = (local const Slot *)(memory + args->slots_at);
        const Halo halo = tables->tiles[loader->tile].halo;
        local uchar *to = memory + stage * args->stage_bytes;
        if (LOADERS == ITEMS || get_local_id(0) < LOADERS)
            load_halo(to, halo, loader->columns.first_input, loader->slice, slices, args, x, slots);
        if ((loader->slice += slices) == args->slices) loader->slice = 0, loader->tile++;
    }
    commit_copies();
}

INLINE void copy_table(local void *to, global const void *from, uint bytes) {
    for (uint at = 16 * get_local_id(0); at < bytes; at += 16 * ITEMS)
        copy_async((local uchar *)to + at, (global const uchar *)from + at, 16);
}

// After this, the whole work-group may multiply the stage. `lap` counts the times round the ring.
INLINE void wait_for_stage(uint stage, uint lap, local Tables *tables, const MmaConvArgs *args) {
    wait_copies(args->depth - 1 - IS_STAGGERED);
    if (!args->keeps_weights) wait_mbarrier(tables->mbarriers + stage, lap);
    fence_async_proxy();
    barrier(CLK_LOCAL_MEM_FENCE);
}
