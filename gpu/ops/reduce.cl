// A team folds one part of a group: teams.segments segments, which form a subtree. With `parts`, it leaves its result
// there for a second launch; otherwise it finishes the group.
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
    local Value shared[GROUP];
    const long group = group_of(&teams), length = group < teams.groups ? teams.length : 0;
    const long origin = span_offset(&groups, min(group, teams.groups - 1));
    Value values[DEPTH], stack[STACK], total = identity(HOW);
    for (long segment = 0; segment < teams.segments; segment++) {
        const long first = first_element(&teams, get_group_id(1) * teams.segments + segment);
        load_values(values, x, origin, &elements, first, length, identity(HOW));
        const Value folded = fold_team(HOW, fold_own(HOW, values), &teams, shared);
        if (HOW == SUM && IS_FLOAT(SRC) && teams.segments > 1) push(HOW, stack, segment, folded);
        else total = join(HOW, total, folded);
    }
    if (HOW == SUM && IS_FLOAT(SRC) && teams.segments > 1) total = fold_stack(HOW, stack, teams.segments);
    if (group >= teams.groups || member_of(&teams)) return;
    if (parts) parts[group * get_num_groups(1) + get_group_id(1)] = total;
    else store_bits(DST, y, span_offset(&to, group), finish(total, count, post_at(post, &teams, group)));
}
