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
    measure_part(x, rule, from.positions, item, shared);
    if (own < packs.value * PACK) terms[own] = terms_of(shared[part_slot(item, own)], rule);
    barrier(CLK_LOCAL_MEM_FENCE);

    const uint feature = (tile * packs.value + item.pack) * PACK;
    if (feature >= written_features) return;
    Step steps[PACK];
    UNROLL for (int i = 0; i < PACK; i++) {
        steps[i].terms = terms[item.pack * PACK + i];
        steps[i].post = post_load(post, min(feature + i, features - 1));
    }
    const long target = plane_offset(&to, batch, feature);
    for (uint position = item.first; position < rule.length; position += rule.lanes) {
        const long source = item.origin + walk_offset(from.positions, position);
        const Pack now = load_pack(SRC, PACK, x, source, item.count ? item.readable : 0);
        ulong each[PACK];
        UNROLL for (int i = 0; i < PACK; i++) each[i] = transform(pack_get(SRC, &now, i), &steps[i]);
        Pack done = pack_of(DST, PACK, each);
        pack_truncate(DST, PACK, &done, (int)(features - feature));
        store_pack(DST, PACK, y, target + walk_offset(to.positions, position), written_features - feature, done);
    }
}
