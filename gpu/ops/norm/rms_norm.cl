// Some work-items share one row, and each holds HELD chunks of it: 1, 2 or 4. With REREADS, which takes any length, an
// item goes through several such rounds, and reads them twice. PACKED says that the output's rows are runs.
#include "rms_norm.h"

kernel GROUP_OF(GROUP) void rms_norm(
    Source x, Source scale, Target y, PostTable post, Partition split, Span rows, Span elements, Span rows_to, Axis to,
    long scale_base, float epsilon, int is_feature
) {
    local float shared[STAGES][GROUP];
    const long row = min(group_of(&split), split.groups - 1), length = group_of(&split) == row ? split.length : 0;
    const long origin = span_offset(&rows, row), rounds = REREADS ? split.chunks / HELD : 1;
    float values[HELD][DEPTH], stack[STACK], total = 0.0f;
    Pack scales[HELD];
#define LOAD(round)                                                                     \
    UNROLL for (int chunk = 0; chunk < HELD; chunk++) {                                 \
        const long first = first_element(&split, (round) * HELD + chunk);               \
        const int count = clamp(length - first, 0L, (long)DEPTH);                       \
        load_values(values[chunk], x, origin, &elements, first, length, 0.0f);          \
        scales[chunk] = load_pack(SCALE_TYPE, DEPTH, scale, scale_base + first, count); \
    }
    for (long round = 0; round < rounds; round++) {
        LOAD(round)
        float sums[4] = {0.0f, 0.0f, 0.0f, 0.0f};
        UNROLL for (int chunk = 0; chunk < HELD; chunk++) sums[chunk] = sum_of_squares(values[chunk]);
        total = (sums[0] + sums[1]) + (sums[2] + sums[3]);
        if (REREADS) total = push(SUM, stack, round, total);
    }
    const float factor = inverse_rms(total, epsilon, &split, shared);

    const long target = span_offset(&rows_to, row), row_feature = feature_of(&split, row);
    for (long round = 0; round < rounds; round++) {
        if (REREADS) LOAD(round)
        UNROLL for (int chunk = 0; chunk < HELD; chunk++) {
            const long first = first_element(&split, round * HELD + chunk);
            const int count = clamp(length - first, 0L, (long)DEPTH);
            Pack pack = zero_pack();
            UNROLL for (int i = 0; i < DEPTH; i++) {
                const float weight = to_float(SCALE_TYPE, pack_get(SCALE_TYPE, &scales[chunk], i));
                const Post parameters = post_load(post, is_feature ? min(first + i, split.length - 1) : row_feature);
                const ulong bits = post_finish(DST, values[chunk][i] * factor * weight, parameters);
                if (PACKED) pack_put(DST, &pack, i, bits);
                else if (i < count) store_bits(DST, y, target + axis_offset(to, first + i), bits);
            }
#if PACKED
            store_pack(DST, DEPTH, y, target + to.lower + first, count, pack);
#endif
        }
    }
}
