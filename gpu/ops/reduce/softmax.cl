// Some work-items share one row. It stays in registers, or with REREADS, which takes any length, is read three times.
#include "tree_reduce.h"

#if STRIDED
#define EACH UNROLL
#else
#define EACH ROLLED
#endif

INLINE float greatest_of_own(const float *values, float greatest) {
    // A NaN reaches the sum by itself, and the sign of a zero changes no exponential.
    EACH for (int i = 0; i < DEPTH; i++) greatest = fmax(greatest, values[i]);
    return greatest;
}

INLINE void exponentials(float *values, float greatest) {
    EACH for (int i = 0; i < DEPTH; i++) values[i] = exponential(values[i] - greatest);
}

kernel GROUP_OF(GROUP) void softmax(
    Source x, Target y, PostTable post, Partition split, Span rows, Span elements, Span rows_to, Axis to, int is_feature
) {
    local float shared[2][STAGES][GROUP];
    const long row = min(group_of(&split), split.groups - 1), length = group_of(&split) == row ? split.length : 0;
    const long origin = span_offset(&rows, row), chunks = REREADS ? split.chunks : 1;
    float values[DEPTH], stack[STACK], greatest = -INFINITY, total = 0.0f;
    for (long chunk = 0; chunk < chunks; chunk++) {
        load_values(values, x, origin, &elements, first_element(&split, chunk), length, -INFINITY);
        greatest = greatest_of_own(values, greatest);
    }
    greatest = reduce_across_items(MAX, greatest, &split, shared[0]);
    for (long chunk = 0; chunk < chunks; chunk++) {
        if (REREADS) load_values(values, x, origin, &elements, first_element(&split, chunk), length, -INFINITY);
        exponentials(values, greatest);
        total = REREADS ? push(SUM, stack, chunk, reduce_in_item(SUM, values)) : reduce_in_item(SUM, values);
    }
    total = reduce_across_items(SUM, total, &split, shared[1]);

    const long target = span_offset(&rows_to, row), row_feature = feature_of(&split, row);
    for (long chunk = 0; chunk < chunks; chunk++) {
        const long first = first_element(&split, chunk);
        const int count = clamp(length - first, 0L, (long)DEPTH);
        if (REREADS) {
            load_values(values, x, origin, &elements, first, length, -INFINITY);
            exponentials(values, greatest);
        }
        Pack pack = zero_pack();
        EACH for (int i = 0; i < DEPTH; i++) {
            const Post parameters = post_load(post, is_feature ? min(first + i, split.length - 1) : row_feature);
            const ulong bits = post_finish(DST, divide(values[i], total), parameters);
            if (PACKED) pack_put(DST, &pack, i, bits);
            else if (i < count) store_bits(DST, y, target + axis_offset(to, first + i), bits);
        }
#if PACKED
        store_pack(DST, DEPTH, y, target + to.lower + first, count, pack);
#endif
    }
}
