// Statistics of features that lie side by side. An item keeps one lane of PACK features. A work-group takes
// `packs` packs and GROUP / packs neighbouring lanes of one segment, which make one part of each feature's tree.
// An item has DEPTH loads in flight. In a BLOCKED format they are all aligned and inside the buffer.
#include "mvn.h"

#define CHUNK (PACK < 4 ? PACK : 4)  // features that pass through local memory at a time

// One spare slot after each CHUNK spreads an item's reads over the banks.
INLINE uint padded(uint slot) { return slot + slot / CHUNK; }

kernel GROUP_OF(GROUP) void mvn_packs(
    Source x, Target results, Rule rule, Planes planes, Divisor packs, Divisor parts, Divisor tiles, uint features
) {
    local Moments shared[GROUP * (CHUNK + 1)];
    uint batch = get_group_id(0), own_lane = get_local_id(0);
    const uint pack = take_digit(&own_lane, packs), part_lanes = quotient(GROUP, packs);
    const uint part = take_digit(&batch, parts), first_feature = take_digit(&batch, tiles) * packs.value * PACK;
    const uint feature = first_feature + pack * PACK, lane = part * part_lanes + own_lane;
    const uint first = (lane & -rule.lanes) * LANE_DEPTH + (lane & (rule.lanes - 1));
    const int count = feature < features ? lane_count(rule.length - first, rule.lanes) : 0;
    const int readable = planes.readable_features - feature;
    const long origin = plane_offset(&planes, batch, feature);

    Lane lanes[PACK];
    UNROLL for (int i = 0; i < PACK; i++) lanes[i] = lane_start(0);
    for (int row = 0; row < count; row += DEPTH) {
        Pack loaded[DEPTH];
        long at[DEPTH];
        walk_offsets(planes.positions, origin, DEPTH, first + row * rule.lanes, rule.lanes, rule.length - 1, at);
        UNROLL for (int k = 0; k < DEPTH; k++)
            loaded[k] = BLOCKED ? load_aligned(SRC, PACK, x, at[k]) : load_pack(SRC, PACK, x, at[k], readable);
        if (row == 0) {
            UNROLL for (int i = 0; i < PACK; i++) lanes[i] = lane_start(pack_get(SRC, &loaded[0], i));
        }
        UNROLL for (int k = 0; k < DEPTH; k++) {
            if (row + k >= count) continue;
            UNROLL for (int i = 0; i < PACK; i++) lane_add(&lanes[i], pack_get(SRC, &loaded[k], i), row + k);
        }
    }

    // Turned round in local memory, an item holds CHUNK neighbouring lanes of one feature.
    const uint item = get_local_id(0), team = part_lanes / CHUNK;
    Moments merged[PACK / CHUNK];
    UNROLL for (int chunk = 0; chunk < PACK / CHUNK; chunk++) {
        UNROLL for (int i = 0; i < CHUNK; i++)
            shared[padded((pack * CHUNK + i) * part_lanes + own_lane)] = lane_end(lanes[chunk * CHUNK + i], count);
        barrier(CLK_LOCAL_MEM_FENCE);
        Moments each[CHUNK];
        UNROLL for (int i = 0; i < CHUNK; i++) each[i] = shared[padded(item * CHUNK + i)];
        merged[chunk] = merge_all(CHUNK, each);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    UNROLL for (int chunk = 0; chunk < PACK / CHUNK; chunk++) shared[chunk * GROUP + item] = merged[chunk];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint stride = 1; stride < team; stride *= 2) {
        for (uint left = 2 * stride * item; left < PACK / CHUNK * GROUP; left += 2 * stride * GROUP)
            shared[left] = merge(shared[left], shared[left + stride]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    for (uint done = item; done < packs.value * PACK && first_feature + done < features; done += GROUP) {
        const uint row = done / PACK * CHUNK + done % CHUNK;
        const Moments all = shared[done % PACK / CHUNK * GROUP + row * team];
        store_part(results, (long)batch * features + first_feature + done, part, parts.value, all, rule);
    }
}
