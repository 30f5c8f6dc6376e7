// A team folds a group, or with `parts` a subtree of one, whose result it leaves there for a second launch.
#include "teams.h"

INLINE ulong finish(Value total, float count, Post post) {
#if !IS_FLOAT(SRC)
    if (EXACT) return low_bits(DST, clamp(total, least_of(DST), greatest_of(DST)));
#endif
    return post_finish(DST, MEAN ? divide((float)total, count) : (float)total, post);
}

kernel GROUP_OF(GROUP) void reduce(
    Source x, Target y, global Value *restrict parts, PostTable post, Teams teams, Span groups, Span elements, Span to,
    float count
) {
    local Value shared[STAGES][GROUP];
    const long group = group_of(&teams), length = group < teams.groups ? teams.length : 0;
    const long origin = span_offset(&groups, min(group, teams.groups - 1));
    Value values[DEPTH], stack[STACK], total = identity(HOW);
    for (long chunk = 0; chunk < teams.chunks; chunk++) {
        load_values(values, x, origin, &elements, first_element(&teams, chunk), length, identity(HOW));
        const Value folded = fold_own(HOW, values);
        total = HOW == SUM && IS_FLOAT(SRC) && teams.chunks > 1 ? push(HOW, stack, chunk, folded) : join(HOW, total, folded);
    }
    total = join(HOW, identity(HOW), fold_team(HOW, total, &teams, shared));  // a zero sum becomes +0
    if (group >= teams.groups || member_of(&teams)) return;
    if (parts) parts[group * get_num_groups(1) + get_group_id(1)] = total;
    else store_bits(DST, y, span_offset(&to, group), finish(total, count, post_load(post, feature_of(&teams, group))));
}
