// One element per item, in any layouts.
#include "transform.h"

// Indices come in the output's memory order: the host permutes every struct alike.
kernel GROUP_OF(GROUP) void transform_general(
    Source x, Target y, Terms terms, PostTable post, Placement from, Placement to, Placement term_at,
    Placement feature_at, Index shape, Index written, long count
) {
    for (long flat = get_global_id(0); flat < count; flat += get_global_size(0)) {
        const Index index = unflatten(flat, &written);
        ulong bits = 0;
        if (is_inside(&index, &shape)) {
            const Step step = load_step(terms, offset_of(&term_at, &index), post, offset_of(&feature_at, &index));
            bits = transform(load_bits(SRC, x, offset_of(&from, &index)), &step);
        }
        store_bits(DST, y, offset_of(&to, &index), bits);
    }
}
