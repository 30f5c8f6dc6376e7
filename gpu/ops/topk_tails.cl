// Zeroes the tail lanes of both outputs in a blocked format.
#include "addressing.h"

kernel GROUP_OF(GROUP) void topk_tails(Target values, Target indices, Placement placement, Index shape, Index written,
                                       ulong total, int value_type, int index_type) {
    const Index index = unflatten(get_global_id(0), &written);
    if (get_global_id(0) >= total || is_inside(&index, &shape)) return;
    store_bits(value_type, values, offset_of(&placement, &index), 0);
    store_bits(index_type, indices, offset_of(&placement, &index), 0);
}
