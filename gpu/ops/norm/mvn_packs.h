// Statistics of features that lie side by side. An item keeps one lane of PACK features. A work-group takes
// `packs` packs and GROUP / packs neighbouring lanes of one segment, which make one part of each feature's tree.
// An item has DEPTH loads in flight. In a BLOCKED format they are all aligned and inside the buffer.
#include "dependent_launch.h"
#include "mvn.h"

#define CHUNK (PACK < 4 ? PACK : 4)  // features that pass through local memory at a time
#define SHARED_STATES (GROUP * (CHUNK + 1))

// An item's place, and the `count` elements of its lane from position `first` on.
typedef struct {
    uint pack, lane, part_lanes, first;
    int count, readable;
    long origin;
} Item;

INLINE Item item_of(Rule rule, const Planes *planes, Divisor packs, uint batch, uint tile, uint part, uint features) {
    Item item;
    item.lane = get_local_id(0);
    item.pack = take_digit(&item.lane, packs), item.part_lanes = quotient(GROUP, packs);
    const uint feature = (tile * packs.value + item.pack) * PACK, lane = part * item.part_lanes + item.lane;
    item.first = (lane & -rule.lanes) * LANE_DEPTH + (lane & (rule.lanes - 1));
    item.count = feature < features ? lane_count(rule.length - item.first, rule.lanes) : 0;
    item.readable = planes->readable_features - feature;
    item.origin = plane_offset(planes, batch, feature);
    return item;
}

// One spare slot after each CHUNK spreads an item's reads over the banks.
INLINE uint padded(uint slot) { return slot + slot / CHUNK; }

// The whole work-group calls it. `part_slot` then finds each feature's result in `shared`.
INLINE void measure_part(Source x, Rule rule, Walk positions, Item item, local Moments *shared) {
    Lane lanes[PACK];
    UNROLL for (int i = 0; i < PACK; i++) lanes[i] = lane_start(0);
    for (int row = 0; row < item.count; row += DEPTH) {
        Pack loaded[DEPTH];
        long at[DEPTH];
        walk_offsets(positions, item.origin, DEPTH, item.first + row * rule.lanes, rule.lanes, rule.length - 1, at);
        UNROLL for (int k = 0; k < DEPTH; k++) {
            loaded[k] = BLOCKED ? load_aligned(SRC, PACK, x, at[k]) : load_pack(SRC, PACK, x, at[k], item.readable);
        }
        if (row == 0) {
            UNROLL for (int i = 0; i < PACK; i++) lanes[i] = lane_start(pack_get(SRC, &loaded[0], i));
        }
        UNROLL for (int k = 0; k < DEPTH; k++) {
            if (row + k >= item.count) continue;
            UNROLL for (int i = 0; i < PACK; i++) lane_add(&lanes[i], pack_get(SRC, &loaded[k], i), row + k);
        }
    }

    // Turned round in local memory, an item holds CHUNK neighbouring lanes of one feature.
    const uint own = get_local_id(0);
    Moments merged[PACK / CHUNK];
    UNROLL for (int chunk = 0; chunk < PACK / CHUNK; chunk++) {
        UNROLL for (int i = 0; i < CHUNK; i++) {
            const uint slot = (item.pack * CHUNK + i) * item.part_lanes + item.lane;
            shared[padded(slot)] = lane_end(lanes[chunk * CHUNK + i], item.count);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        Moments each[CHUNK];
        UNROLL for (int i = 0; i < CHUNK; i++) each[i] = shared[padded(own * CHUNK + i)];
        merged[chunk] = merge_all(CHUNK, each);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    UNROLL for (int chunk = 0; chunk < PACK / CHUNK; chunk++) shared[chunk * GROUP + own] = merged[chunk];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint stride = 1; stride < item.part_lanes / CHUNK; stride *= 2) {
        for (uint left = 2 * stride * own; left < PACK / CHUNK * GROUP; left += 2 * stride * GROUP)
            shared[left] = merge(shared[left], shared[left + stride]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}

// `feature` counts from the work-group's first.
INLINE uint part_slot(Item item, uint feature) {
    return feature % PACK / CHUNK * GROUP + (feature / PACK * CHUNK + feature % CHUNK) * (item.part_lanes / CHUNK);
}
