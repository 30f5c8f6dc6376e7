// Some work-items reduce a group, or with `parts` a subtree of one, whose result they leave there for a second launch.
#include "tree_reduce.h"

INLINE ulong finish(Value total, float count, Post post) {
#if !IS_FLOAT(SRC)
    if (EXACT) return low_bits(DST, clamp(total, least_of(DST), greatest_of(DST)));
#endif
    return post_finish(DST, MEAN ? divide((float)total, count) : (float)total, post);
}

kernel GROUP_OF(GROUP) void reduce(
    Source x, Target y, global Value *restrict parts, PostTable post, Partition split, Span groups, Span elements,
    Span to, float count
) {
    local Value shared[STAGES][GROUP];
    const long group = group_of(&split), length = group < split.groups ? split.length : 0;
    const long origin = span_offset(&groups, min(group, split.groups - 1));
    Value values[DEPTH], stack[STACK], total = identity(HOW);
    for (long chunk = 0; chunk < split.chunks; chunk++) {
        load_values(values, x, origin, &elements, first_element(&split, chunk), length, identity(HOW));
        const Value reduced = reduce_in_item(HOW, values);
        total = HOW == SUM && IS_FLOAT(SRC) && split.chunks > 1 ? push(HOW, stack, chunk, reduced)
                                                                : join(HOW, total, reduced);
    }
    total = join(HOW, identity(HOW), reduce_across_items(HOW, total, &split, shared));  // a zero sum becomes +0
    if (group >= split.groups || rank_of(&split)) return;
    if (parts) parts[group * get_num_groups(1) + get_group_id(1)] = total;
    else store_bits(DST, y, span_offset(&to, group), finish(total, count, post_load(post, feature_of(&split, group))));
}
