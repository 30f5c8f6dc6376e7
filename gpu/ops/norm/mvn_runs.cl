// Statistics of groups whose elements lie side by side. An item keeps RUN neighbouring lanes, and `width` items
// keep a segment.
// It has DEPTH loads in flight. With ALIGNED, a group is one line of whole, aligned runs.
#include "dependent_launch.h"
#include "mvn.h"

kernel GROUP_OF(ITEMS) void mvn_runs(
    Source x, Target results, Rule rule, Walk groups, Walk elements, uint ahead, Divisor width, Divisor segments,
    uint group_count
) {
    local Moments shared[ITEMS];
    uint group = get_global_id(0);
    const uint rank = take_digit(&group, width), segment = take_digit(&group, segments);
    const int first = segment * rule.lanes * LANE_DEPTH + rank * RUN, length = group < group_count ? rule.length : 0;
    const long origin = walk_offset(groups, group);

    fetch_ahead(x, ahead);
    begin_reading();
    Lane lanes[RUN];
    UNROLL for (int i = 0; i < RUN; i++) lanes[i] = lane_start(0);
    for (int row = 0; row < lane_count(length - first, rule.lanes); row += DEPTH) {
        Pack runs[DEPTH];
        UNROLL for (int k = 0; k < DEPTH; k++) {
            const int at = first + (row + k) * rule.lanes;
            runs[k] = ALIGNED ? load_aligned(SRC, RUN, x, origin + elements.base + min(at, length - RUN))
                              : load_run(SRC, RUN, x, origin, elements, at, length);
        }
        if (row == 0) {
            UNROLL for (int i = 0; i < RUN; i++) lanes[i] = lane_start(pack_get(SRC, &runs[0], i));
        }
        UNROLL for (int k = 0; k < DEPTH; k++) {
            const int left = length - first - (row + k) * (int)rule.lanes;
            if (left >= RUN) {
                UNROLL for (int i = 0; i < RUN; i++) lane_add(&lanes[i], pack_get(SRC, &runs[k], i), row + k);
            } else if (!ALIGNED) {
                UNROLL for (int i = 0; i < RUN - 1; i++) {
                    if (i < left) lane_add(&lanes[i], pack_get(SRC, &runs[k], i), row + k);
                }
            }
        }
    }
    Moments each[RUN];
    UNROLL for (int i = 0; i < RUN; i++) each[i] = lane_end(lanes[i], lane_count(length - first - i, rule.lanes));
    const Moments all = merge_across_items(shared, merge_all(RUN, each), width.value, false);
    if (rank == 0 && group < group_count) store_part(results, group, segment, segments.value, all, rule);
}
