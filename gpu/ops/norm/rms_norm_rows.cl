// Rows that are runs of whole, aligned chunks, as is the scale. 2^SIZE_SHIFT items share a row, and each holds HELD chunks.
#include "dependent_launch.h"
#include "rms_norm.h"
#include "rounded_pack.h"

kernel GROUP_OF(GROUP) void rms_norm_rows(
    Source x, Source scale, Target y, PostTable post, Walk from, Walk to, uint rows, uint length, uint scale_base,
    uint scale_ahead, float epsilon
) {
    local float shared[STAGES][GROUP];
    const Partition split = {rows, length, HELD, 1, 1, SIZE_SHIFT, 0};
    const uint wanted = group_of(&split), row = min(wanted, rows - 1), first = rank_of(&split) * HELD * DEPTH;
    const long source = walk_offset(from, row), target = walk_offset(to, row);
    const Post parameters = post_load(post, 0);
    Pack held[HELD], scales[HELD];
#define AT(chunk) min(first + (chunk) * DEPTH, length - DEPTH)
    fetch_ahead(scale, scale_ahead);
    begin_reading_between_products();
    UNROLL for (int chunk = 0; chunk < HELD; chunk++) scales[chunk] =
        load_aligned(SCALE_TYPE, DEPTH, scale, scale_base + AT(chunk));
    UNROLL for (int chunk = 0; chunk < HELD; chunk++) held[chunk] = load_aligned(SRC, DEPTH, x, source + AT(chunk));

    float values[HELD][DEPTH], sums[4] = {0.0f, 0.0f, 0.0f, 0.0f};
    UNROLL for (int chunk = 0; chunk < HELD; chunk++) {
        UNROLL for (int i = 0; i < DEPTH; i++) values[chunk][i] = to_float(SRC, pack_get(SRC, &held[chunk], i));
        if (first + chunk * DEPTH < length) sums[chunk] = sum_of_squares(values[chunk]);
    }
    const float factor = inverse_rms((sums[0] + sums[1]) + (sums[2] + sums[3]), epsilon, &split, shared);
    UNROLL for (int chunk = 0; chunk < HELD; chunk++) {
        UNROLL for (int i = 0; i < DEPTH; i++) {
            const float scaled =
                values[chunk][i] * factor * to_float(SCALE_TYPE, pack_get(SCALE_TYPE, &scales[chunk], i));
            values[chunk][i] = POST_CHAIN(scaled, parameters);
        }
        const Pack done = rounded_pack(DST, DEPTH, values[chunk]);
        if (wanted < rows && first + chunk * DEPTH < length) store_aligned(DST, DEPTH, y, target + AT(chunk), done);
    }
}
