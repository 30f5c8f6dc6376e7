// Rows of one segment, in one launch and one read: `width` items keep a row in registers, RUN lanes to an item, and
// at most ROW_DEPTH elements to a lane. Rows are aligned to RUN.
#include "mvn.h"
#include "transform.h"

// FEATURE_CHANGES: how often the parameters of post-ops change along a row. WITH_EACH element needs a RUN of 4.
#define NEVER 0
#define NOW_AND_THEN 1
#define WITH_EACH 2

// The own parameters of four features from a multiple of four on, cut out of the aligned words that hold them.
#define SKIPPED (POST_SHARED % 4)
#define OWN_WORDS ((SKIPPED + 4 * POST_OWN + 3) / 4)

INLINE void load_own_parameters(float *own, PostTable post, uint feature) {
    UNROLL for (int w = 0; w < OWN_WORDS; w++) {
        const float4 word = ((global const float4 *)post)[POST_SHARED / 4 + feature / 4 * POST_OWN + w];
        own[4 * w] = word.x, own[4 * w + 1] = word.y, own[4 * w + 2] = word.z, own[4 * w + 3] = word.w;
    }
}

// An element's feature is row / rows_per_feature % row_features + element / elements_per_feature.
kernel GROUP_OF(ITEMS) void mvn_rows(
    Source x, Target y, PostTable post, Rule rule, Walk from, Walk to, Divisor width, uint row_count,
    Divisor rows_per_feature, Divisor row_features, Divisor elements_per_feature
) {
    local Moments shared[ITEMS];
    uint row = get_global_id(0);
    const int first = take_digit(&row, width) * RUN;
    const int count = row < row_count ? lane_count(rule.length - first, rule.lanes) : 0;
    const long source = walk_offset(from, row) + first, target = walk_offset(to, row) + first;

    Pack runs[ROW_DEPTH];
    UNROLL_ON_GPU for (int k = 0; k < ROW_DEPTH; k++) {
        runs[k] = k < count ? load_aligned(SRC, RUN, x, source + k * rule.lanes) : zero_pack();
    }
    Lane lanes[RUN];
    UNROLL for (int i = 0; i < RUN; i++) lanes[i] = lane_start(pack_get(SRC, &runs[0], i));
    UNROLL_ON_GPU for (int k = 0; k < ROW_DEPTH; k++) {
        if (k >= count) continue;
        UNROLL for (int i = 0; i < RUN; i++) lane_add(&lanes[i], pack_get(SRC, &runs[k], i), k);
    }
    Moments each[RUN];
    UNROLL for (int i = 0; i < RUN; i++) each[i] = lane_end(lanes[i], count);

    Step step;
    step.terms = terms_of(merge_across_items(shared, merge_all(RUN, each), width.value), rule);
    uint rest = quotient(row, rows_per_feature);
    step.post = post_load(post, take_digit(&rest, row_features));
    UNROLL_ON_GPU for (int k = 0; k < ROW_DEPTH; k++) {
        if (k >= count) continue;
        float own[4 * OWN_WORDS + 1];
        if (FEATURE_CHANGES == WITH_EACH) load_own_parameters(own, post, first + k * rule.lanes);
        Pack done = zero_pack();
        UNROLL for (int i = 0; i < RUN; i++) {
            UNROLL for (int j = 0; j < (FEATURE_CHANGES == WITH_EACH ? POST_OWN : 0); j++) {
                step.post.own[j] = own[SKIPPED + i * POST_OWN + j];
            }
            if (FEATURE_CHANGES == NOW_AND_THEN)
                step.post = post_load(post, quotient(first + k * rule.lanes + i, elements_per_feature));
            pack_put(DST, &done, i, transform(pack_get(SRC, &runs[k], i), &step));
        }
        store_aligned(DST, RUN, y, target + k * rule.lanes, done);
    }
}
