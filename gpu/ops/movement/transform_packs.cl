// Both tensors keep neighbouring features side by side. An item keeps one pack of PACK features, and moves it at
// `rounds` times DEPTH positions. Neighbouring items take the packs of one tile of features, then the next position.
//
// With BLOCKED, both formats are blocked, so every pack is aligned and lies inside its buffer.
// With TABLE, both dtypes are 8-bit and a work-group stays in one tile. In place of `terms` it gets each feature's 256
// results from transform_table, and only looks them up.
#include "transform.h"

#define TABLE_FEATURES 32

#if TABLE

// A work-group for each feature of each batch, those that only fill a tile included.
kernel GROUP_OF(GROUP) void transform_table(
    Target table, Terms terms, PostTable post, TransformArgs args, Divisor features
) {
    uint batch = get_group_id(0);
    const uint feature = take_digit(&batch, features);
    const Step step = step_at(&args, terms, post, batch, feature);
    table[get_global_id(0)] = transform(get_local_id(0), &step);
}

#endif

kernel GROUP_OF(GROUP) void transform_packs(
    Source x, Target y, Terms terms, PostTable post, TransformArgs args, Divisor packs, Divisor items, Divisor tiles,
    uint width, uint rounds
) {
    uint batch = work_item();
    const uint pack = take_digit(&batch, packs), item = take_digit(&batch, items), tile = take_digit(&batch, tiles);
    const uint feature = (tile * packs.value + pack) * PACK;
#if TABLE
    local uint4 table[TABLE_FEATURES * 16];
    const uint words = packs.value * PACK * 16;
    global const uint4 *own = (global const uint4 *)terms + ((long)batch * tiles.value + tile) * words;
    UNROLL for (uint first = 0; first < TABLE_FEATURES * 16; first += GROUP) {
        const uint word = first + get_local_id(0);
        table[word] = own[min(word, words - 1)];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    local const uchar *results = (local const uchar *)table + pack * PACK * 256;
#else
    Step steps[PACK];
    UNROLL for (int i = 0; i < PACK; i++) steps[i] = step_at(&args, terms, post, batch, feature + i);
#endif
    if (batch >= args.written_batches || feature >= args.written_features) return;
    const int real = batch < args.batches ? clamp((int)(args.features - feature), 0, PACK) : 0;
    const int readable = real ? args.source.readable_features - feature : 0, writable = args.written_features - feature;
    const long from = real ? plane_offset(&args.source, batch, feature) : 0,
               to = plane_offset(&args.target, batch, feature);

    uint first = first_place(item, width, DEPTH * rounds);
    for (uint round = 0; round < rounds; round++, first += DEPTH * width) {
        Pack held[DEPTH];
        long at[DEPTH];
        walk_offsets(args.source.positions, from, DEPTH, first, width, args.positions - 1, at);
        UNROLL for (int k = 0; k < DEPTH; k++) {
            held[k] = BLOCKED ? load_aligned(SRC, PACK, x, at[k]) : load_pack(SRC, PACK, x, at[k], readable);
        }
        UNROLL for (int k = 0; k < DEPTH; k++) {
            ulong each[PACK];
            UNROLL for (int i = 0; i < PACK; i++) {
#if TABLE
                each[i] = results[i * 256 + (uint)pack_get(SRC, &held[k], i)];
#else
                each[i] = transform(pack_get(SRC, &held[k], i), &steps[i]);
#endif
            }
            if (PATH != COPY) held[k] = pack_of(DST, PACK, each);
            pack_truncate(DST, PACK, &held[k], real);
        }
        walk_offsets(args.target.positions, to, DEPTH, first, width, args.positions - 1, at);
        if (BLOCKED && writable >= PACK) {
            UNROLL for (int k = 0; k < DEPTH; k++) {
                if (first + k * width < args.positions) store_aligned(DST, PACK, y, at[k], held[k]);
            }
        } else {
            UNROLL for (int k = 0; k < DEPTH; k++) {
                if (first + k * width < args.positions) store_pack(DST, PACK, y, at[k], writable, held[k]);
            }
        }
    }
}
