// Short aligned rows in one launch and one read: `width` items keep a row in registers, RUN lanes to an item.
#include "mvn.h"
#include "transform.h"

#define ROW_DEPTH 16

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
    UNROLL for (int k = 0; k < ROW_DEPTH; k++) {
        runs[k] = k < count ? load_aligned(SRC, RUN, x, source + k * rule.lanes) : zero_pack();
    }
    Lane lanes[RUN];
    UNROLL for (int i = 0; i < RUN; i++) lanes[i] = lane_start(pack_get(SRC, &runs[0], i));
    UNROLL for (int k = 0; k < ROW_DEPTH; k++) {
        if (k >= count) continue;
        UNROLL for (int i = 0; i < RUN; i++) lane_add(&lanes[i], pack_get(SRC, &runs[k], i), k);
    }
    Moments each[RUN];
    UNROLL for (int i = 0; i < RUN; i++) each[i] = lane_end(lanes[i], count);

    Step step;
    step.terms = terms_of(merge_across_items(shared, merge_all(RUN, each), width.value), rule);
    uint rest = quotient(row, rows_per_feature);
    step.post = post_load(post, take_digit(&rest, row_features));
    UNROLL for (int k = 0; k < ROW_DEPTH; k++) {
        if (k >= count) continue;
        Pack done = zero_pack();
        UNROLL for (int i = 0; i < RUN; i++) {
            if (FEATURES_IN_ROW)
                step.post = post_load(post, quotient(first + k * rule.lanes + i, elements_per_feature));
            pack_put(DST, &done, i, transform(pack_get(SRC, &runs[k], i), &step));
        }
        store_aligned(DST, RUN, y, target + k * rule.lanes, done);
    }
}
