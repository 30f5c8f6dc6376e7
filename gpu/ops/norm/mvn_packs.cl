// One part of the statistics of each feature in a tile.
#include "mvn_packs.h"

kernel GROUP_OF(GROUP) void mvn_packs(
    Source x, Target results, Rule rule, Planes planes, Divisor packs, Divisor parts, Divisor tiles, uint features
) {
    local Moments shared[SHARED_STATES];
    uint batch = get_group_id(0);
    const uint part = take_digit(&batch, parts), tile = take_digit(&batch, tiles);
    const Item item = item_of(rule, &planes, packs, batch, tile, part, features);
    begin_reading();
    measure_part(x, rule, planes.positions, item, shared);
    const uint own = get_local_id(0), feature = tile * packs.value * PACK + own;
    if (own < packs.value * PACK && feature < features)
        store_part(results, (long)batch * features + feature, part, parts.value, shared[part_slot(item, own)], rule);
}
