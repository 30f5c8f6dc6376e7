// One tensor keeps positions side by side, in runs of RUN, and the other features, in packs of PACK. A work-group
// turns a tile of 2^feature_bits features round in local memory. Elements are transformed on the side of the runs,
// where they share a feature.
#include "transform.h"
#include "async_copy.h"

#define TILE (GROUP * RUN * DEPTH)
#define STAGED (TO_PACKS ? DST : SRC)
#define PACKS_PER_ITEM (RUN * DEPTH / PACK)

// The packs of one position would otherwise all start in the same bank.
INLINE uint slot_of(uint feature, uint position, uint positions) {
    return feature * positions + (position ^ (feature / PACK * 2 * RUN & (positions - 1)));
}

INLINE ulong read_slot(local const uchar *tile, uint slot) {
    const Pack one = load_local(STAGED, 1, tile, slot);
    return pack_get(STAGED, &one, 0);
}

INLINE void write_slot(local uchar *tile, uint slot, ulong bits) {
    Pack one = zero_pack();
    pack_put(STAGED, &one, 0, bits);
    store_local(STAGED, 1, tile, slot, one);
}

// Reads come from many places at once. On an H100, a tensor far larger than the cache moves 2% faster if they linger.
INLINE Pack load_hinted_run(Source x, long origin, Walk walk, int first, int size) {
    const long at = origin + walk.base + first;
    if (PTX && RUN * SIZE_OF(SRC) == 16 && is_one_line(walk) && first + RUN <= size && is_aligned(SRC, RUN, at))
        return load_evict_last(x + at * SIZE_OF(SRC));
    return load_run(SRC, RUN, x, origin, walk, first, size);
}

kernel GROUP_OF(GROUP) void transform_transpose(
    Source x, Target y, Terms terms, PostTable post, TransformArgs args, Divisor feature_tiles, Divisor position_tiles,
    uint feature_bits
) {
    local uint4 staged[TILE * SIZE_OF(STAGED) / 16];
    local uchar *tile = (local uchar *)staged;
    const uint item = get_local_id(0), positions = TILE >> feature_bits;
    uint batch = work_group();
    const uint first_feature = take_digit(&batch, feature_tiles) << feature_bits;
    const uint first_position = take_digit(&batch, position_tiles) * positions;

    // On the side of the packs, an item keeps its features and steps through the positions.
    const uint row = item * PACK & ((1 << feature_bits) - 1), feature = first_feature + row;
    const uint column = item * PACK >> feature_bits, column_step = GROUP * PACK >> feature_bits;
    // On the side of the runs, its k-th run is number k * GROUP + item of the tile.
#define RUN_ROW(k) ((((k) * GROUP + item) << feature_bits) / (GROUP * DEPTH))
#define RUN_COLUMN(k) (((k) * GROUP + item) * RUN & (positions - 1))

#if TO_PACKS
    Pack runs[DEPTH];
    UNROLL for (int k = 0; k < DEPTH; k++) {
        const uint own = first_feature + RUN_ROW(k),
                   size = batch < args.batches && own < args.features ? args.positions : 0;
        const long from = plane_offset(&args.source, batch, own);
        runs[k] = load_hinted_run(x, from, args.source.positions, first_position + RUN_COLUMN(k), size);
    }
    UNROLL for (int k = 0; k < DEPTH; k++) {
        const uint own = first_feature + RUN_ROW(k);
        if (PATH == FLOAT && batch < args.batches && own < args.features) {
            const Step step = step_at(&args, terms, post, batch, own);
            runs[k] = transform_run(RUN, runs[k], &step);
        } else if (PATH != FLOAT) {
            runs[k] = transform_run(RUN, runs[k], 0);  // these paths keep the zeros of tail lanes
        }
        store_local(DST, RUN, tile, slot_of(RUN_ROW(k), RUN_COLUMN(k), positions), runs[k]);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    const long to = plane_offset(&args.target, batch, feature);
    const int writable = args.written_features - feature;
    UNROLL for (int k = 0; k < PACKS_PER_ITEM; k++) {
        const uint own = column + k * column_step, slot = slot_of(row, own, positions);
        if (first_position + own >= args.positions) continue;
        ulong each[PACK];
        UNROLL for (int i = 0; i < PACK; i++) each[i] = read_slot(tile, slot + i * positions);
        const Pack pack = pack_of(DST, PACK, each);
        store_pack(DST, PACK, y, to + walk_offset(args.target.positions, first_position + own), writable, pack);
    }
#else
    const long from = plane_offset(&args.source, batch, feature);
    const int readable = feature < args.features ? args.source.readable_features - feature : 0;
    Pack packs[PACKS_PER_ITEM];
    UNROLL for (int k = 0; k < PACKS_PER_ITEM; k++) {
        const uint position = min(first_position + column + k * column_step, args.positions - 1);
        packs[k] = load_pack(SRC, PACK, x, from + walk_offset(args.source.positions, position), readable);
    }
    UNROLL for (int k = 0; k < PACKS_PER_ITEM; k++) {
        const uint slot = slot_of(row, column + k * column_step, positions);
        UNROLL for (int i = 0; i < PACK; i++) write_slot(tile, slot + i * positions, pack_get(SRC, &packs[k], i));
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (int k = 0; k < DEPTH; k++) {
        const uint own = first_feature + RUN_ROW(k);
        if (own >= args.features) continue;
        const Step step = step_at(&args, terms, post, batch, own);
        const Pack run = load_local(SRC, RUN, tile, slot_of(RUN_ROW(k), RUN_COLUMN(k), positions));
        store_run(
            DST, RUN, y, plane_offset(&args.target, batch, own), args.target.positions, first_position + RUN_COLUMN(k),
            args.positions, transform_run(RUN, run, &step)
        );
    }
#endif
}
