// A team takes one row. A row of one segment stays in registers; a longer one is read three times.
#include "teams.h"

INLINE void exponentials(float *values, float greatest) {
    UNROLL for (int i = 0; i < DEPTH; i++) values[i] = exponential(values[i] - greatest);
}

kernel GROUP_OF(GROUP) void softmax(
    Source x, Target y, PostTable post, Teams teams, Span rows, Span elements, Span rows_to, Axis to, int is_feature
) {
    local float shared[GROUP];
    const long row = min(group_of(&teams), teams.groups - 1), length = group_of(&teams) == row ? teams.length : 0;
    const long origin = span_offset(&rows, row), target = span_offset(&rows_to, row);
    const bool is_long = teams.segments > 1;
    float values[DEPTH], stack[STACK], greatest = -INFINITY, total;
    for (long segment = 0; segment < teams.segments; segment++) {
        load_values(values, x, origin, &elements, first_element(&teams, segment), length, -INFINITY);
        // A NaN reaches the sum by itself, and the sign of a zero changes no exponential.
        UNROLL for (int i = 0; i < DEPTH; i++) greatest = fmax(greatest, values[i]);
    }
    greatest = fold_team(MAX, greatest, &teams, shared);
    for (long segment = 0; segment < teams.segments; segment++) {
        if (is_long) load_values(values, x, origin, &elements, first_element(&teams, segment), length, -INFINITY);
        exponentials(values, greatest);
        total = fold_team(SUM, fold_own(SUM, values), &teams, shared);
        if (is_long) push(SUM, stack, segment, total);
    }
    if (is_long) total = fold_stack(SUM, stack, teams.segments);
    for (long segment = 0; segment < teams.segments; segment++) {
        const long first = first_element(&teams, segment);
        if (is_long) {
            load_values(values, x, origin, &elements, first, length, -INFINITY);
            exponentials(values, greatest);
        }
        ulong bits[DEPTH];
        UNROLL for (int i = 0; i < DEPTH; i++)
            bits[i] = post_finish(DST, divide(values[i], total), post_at(post, &teams, is_feature ? first + i : row));
        if (STRIDED && SIZE_OF(DST) <= 4 && to.stride == 1 && to.block_mask == 0 && first + DEPTH <= length) {
            Pack pack = zero_pack();
            UNROLL for (int i = 0; i < (SIZE_OF(DST) <= 4 ? DEPTH : 0); i++) pack_put(DST, &pack, i, bits[i]);
            store_pack(DST, SIZE_OF(DST) <= 4 ? DEPTH : 1, y, target + to.lower + first, DEPTH, pack);
        } else {
            UNROLL for (int i = 0; i < DEPTH; i++) {
                if (first + i < length) store_bits(DST, y, target + axis_offset(to, first + i), bits[i]);
            }
        }
    }
}
