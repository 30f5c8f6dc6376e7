// One element per item, in any layouts. Indices come in the output's memory order: the host permutes every struct alike.
#include "elementwise.h"

#define OPERAND(slot, x, dtype) given[slot] = to_integer(dtype, load_bits(dtype, x, place(walks + slot, &index)));
#define POSITION(slot) given[slot] = place(walks + slot, &index);

INLINE long place(global const Placement *walk, const Index *index) {
    const Placement placement = *walk;
    return offset_of(&placement, index);
}

kernel GROUP_OF(GROUP) void elementwise_general(
    OPERANDS Target y, Tables tables, Literals literals, PostTable post, global const Placement *restrict walks,
    Placement to, Placement feature_at, Index shape, Index written, long count
) {
    for (long flat = get_global_id(0); flat < count; flat += get_global_size(0)) {
        const Index index = unflatten(flat, &written);
        ulong bits = 0;
        if (is_inside(&index, &shape)) {
            long given[SLOTS + 1];
            EACH_SLOT
            bits = evaluate(OPERAND_NAMES given, tables, literals, post_load(post, offset_of(&feature_at, &index)));
        }
        store_bits(DST, y, offset_of(&to, &index), bits);
    }
}
