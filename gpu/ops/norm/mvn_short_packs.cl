// Features of at most one segment, in one launch: a work-group measures its tile, and reads it again from the cache.
#include "mvn_packs.h"
#include "transform.h"

kernel GROUP_OF(GROUP) void mvn_short_packs(
    Source x, Target y, PostTable post, Rule rule, Planes from, Planes to, Divisor packs, Divisor tiles, uint features,
    uint written_features
) {
    local Moments shared[SHARED_STATES];
    local float4 terms[GROUP];
    uint batch = get_group_id(0);
    const uint tile = take_digit(&batch, tiles), own = get_local_id(0);
    const Item item = item_of(rule, &from, packs, batch, tile, 0, features);
    const uint feature = (tile * packs.value + item.pack) * PACK;
    Step steps[PACK];
    UNROLL for (int i = 0; i < PACK; i++) steps[i].post = post_load(post, min(feature + i, features - 1));
    wait_for_earlier_kernels();
    measure_part(x, rule, from.positions, item, shared);
    if (own < packs.value * PACK) terms[own] = terms_of(shared[part_slot(item, own)], rule);
    barrier(CLK_LOCAL_MEM_FENCE);

    if (feature >= written_features) return;
    UNROLL for (int i = 0; i < PACK; i++) steps[i].terms = terms[item.pack * PACK + i];
    const long source = item.count ? item.origin : 0, target = plane_offset(&to, batch, feature);
    const int writable = written_features - feature;
    for (uint first = item.first; first < rule.length; first += DEPTH * rule.lanes) {
        Pack held[DEPTH];
        long at[DEPTH];
        walk_offsets(from.positions, source, DEPTH, first, rule.lanes, rule.length - 1, at);
        UNROLL for (int k = 0; k < DEPTH; k++) {
            held[k] = BLOCKED ? load_aligned(SRC, PACK, x, at[k])
                              : load_pack(SRC, PACK, x, at[k], item.count ? item.readable : 0);
        }
        walk_offsets(to.positions, target, DEPTH, first, rule.lanes, rule.length - 1, at);
        UNROLL for (int k = 0; k < DEPTH; k++) {
            float values[PACK];
            UNROLL for (int i = 0; i < PACK; i++) values[i] = unrounded(pack_get(SRC, &held[k], i), &steps[i]);
            held[k] = rounded_pack(DST, PACK, values);
            pack_truncate(DST, PACK, &held[k], (int)(features - feature));
        }
        if (BLOCKED && writable >= PACK) {
            UNROLL for (int k = 0; k < DEPTH; k++) {
                if (first + k * rule.lanes < rule.length) store_aligned(DST, PACK, y, at[k], held[k]);
            }
        } else {
            UNROLL for (int k = 0; k < DEPTH; k++) {
                if (first + k * rule.lanes < rule.length) store_pack(DST, PACK, y, at[k], writable, held[k]);
            }
        }
    }
}
