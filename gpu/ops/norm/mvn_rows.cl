// Rows of a few segments, in one launch and one read: SEGMENTS times LANES lanes keep a row in registers, RUN of them
// to an item, with at most ROW_DEPTH elements each. Rows are aligned to RUN.
#include "dependent_launch.h"
#include "mvn.h"
#include "transform.h"

// FEATURE_CHANGES: how often the parameters of post-ops change along a row. With EARLY, those that
// change WITH_EACH element are fetched along with the row.
#define NEVER 0
#define NOW_AND_THEN 1
#define WITH_EACH 2

// Every lane has at least LEAST_DEPTH elements, and those steps need no test.
#define HAS(k) ((k) < LEAST_DEPTH || (k) < count)

// The own parameters of a run of features, in the widest loads that are aligned.
INLINE void load_own_parameters(float *own, PostTable post, uint feature) {
    const int step = (POST_SHARED | RUN * POST_OWN) & 1 ? 1 : (POST_SHARED | RUN * POST_OWN) & 2 ? 2 : 4;
    UNROLL for (int first = 0; first < RUN * POST_OWN; first += step) {
        const Pack pack = load_aligned(F32, step, (Source)post, POST_SHARED + feature * POST_OWN + first);
        UNROLL for (int i = 0; i < step; i++) own[first + i] = as_float(pack.words[i]);
    }
}

// An element's feature is row / rows_per_feature % row_features + element / elements_per_feature.
kernel GROUP_OF(ITEMS) void mvn_rows(
    Source x, Target y, PostTable post, Rule rule, Walk from, Walk to, uint row_count, uint ahead,
    Divisor rows_per_feature, Divisor row_features, Divisor elements_per_feature
) {
    local Moments shared[ITEMS];
    const uint width = SEGMENTS * LANES / RUN, lane = (get_local_id(0) & (width - 1)) * RUN;
    uint row = (uint)get_global_id(0) >> (31 - clz(width));
    const int first = (lane & -LANES) * LANE_DEPTH + (lane & (LANES - 1));
    const bool exists = row < row_count;
    row = min(row, row_count - 1);
    const int count = lane_count((int)rule.length - first, LANES);
    const Source from_row = x + (walk_offset(from, row) + first) * SIZE_OF(SRC);
    const Target to_row = y + (walk_offset(to, row) + first) * SIZE_OF(DST);

    float own[ROW_DEPTH][RUN * POST_OWN + 1];
#define LOAD_OWN(k) load_own_parameters(own[k], post, HAS(k) ? first + k * LANES : 0)
    UNROLL_ON_GPU for (int k = 0; k < (EARLY ? ROW_DEPTH : 0); k++) LOAD_OWN(k);
    Step step;
    uint rest = quotient(row, rows_per_feature);
    step.post = post_load(post, take_digit(&rest, row_features));
    fetch_ahead(x, ahead);
    begin_reading();
    Pack runs[ROW_DEPTH];
    UNROLL_ON_GPU for (int k = 0; k < ROW_DEPTH; k++) {
        runs[k] = HAS(k) ? load_aligned(SRC, RUN, from_row, k * LANES) : zero_pack();
    }

    Lane lanes[RUN];
    UNROLL for (int i = 0; i < RUN; i++) lanes[i] = lane_start(pack_get(SRC, &runs[0], i));
    UNROLL_ON_GPU for (int k = 0; k < ROW_DEPTH; k++) {
        if (!HAS(k)) continue;
        UNROLL for (int i = 0; i < RUN; i++) lane_add(&lanes[i], pack_get(SRC, &runs[k], i), k);
    }
    Moments each[RUN];
    UNROLL for (int i = 0; i < RUN; i++) each[i] = lane_end(lanes[i], count);
    const bool are_equal = (uint)rule.length % (SEGMENTS > 1 ? SEGMENTS * LANES * LANE_DEPTH : LANES) == 0;
    step.terms = terms_of(merge_across_items(shared, merge_all(RUN, each), width, are_equal), rule);

    UNROLL_ON_GPU for (int k = 0; k < ROW_DEPTH; k++) {
        if (FEATURE_CHANGES == WITH_EACH && !EARLY) LOAD_OWN(k);
        float values[RUN];
        UNROLL for (int i = 0; i < RUN; i++) {
            UNROLL for (int j = 0; j < (FEATURE_CHANGES == WITH_EACH ? POST_OWN : 0); j++) {
                step.post.own[j] = own[k][i * POST_OWN + j];
            }
            if (FEATURE_CHANGES == NOW_AND_THEN)
                step.post = post_load(post, quotient(HAS(k) ? first + k * LANES + i : 0, elements_per_feature));
            values[i] = unrounded(pack_get(SRC, &runs[k], i), &step);
        }
        const Pack done = rounded_pack(DST, RUN, values);
        if (exists && HAS(k)) store_aligned(DST, RUN, to_row, k * LANES, done);
    }
}
