// Statistics in any layout, and the merge of the parts that any of the measuring kernels leave.
#include "dependent_launch.h"
#include "mvn.h"

// One item per lane. `groups` places the axes that tell groups apart, and `elements` those inside a group.
kernel GROUP_OF(GROUP) void mvn_measure(
    Source x, Target results, Rule rule, Placement groups, Index group_shape, Placement elements, Index element_shape,
    long group_count, long segments
) {
    local Moments shared[GROUP];
    const long part = get_global_id(0) / rule.lanes, group = part / segments, segment = part - group * segments;
    const uint lane_number = get_local_id(0) & (rule.lanes - 1);
    const long first = segment * rule.lanes * LANE_DEPTH + lane_number;
    const int count = group < group_count ? lane_count(rule.length - first, rule.lanes) : 0;
    const Index group_index = unflatten(group, &group_shape);
    const long origin = offset_of(&groups, &group_index);
    Lane lane = lane_start(0);
    for (int k = 0; k < count; k++) {
        const Index index = unflatten(first + k * rule.lanes, &element_shape);
        const ulong bits = load_bits(SRC, x, origin + offset_of(&elements, &index));
        if (k == 0) lane = lane_start(bits);
        lane_add(&lane, bits, k);
    }
    const Moments all = merge_across_items(shared, lane_end(lane, count), rule.lanes, false);
    if (lane_number == 0 && group < group_count) store_part(results, group, segment, segments, all, rule);
}

// `width` items per group. Each item takes `each` times four neighbouring parts; both numbers are powers of two.
kernel GROUP_OF(GROUP) void mvn_merge(
    global const Moments *parts, global float4 *terms, Rule rule, long group_count, long part_count, uint width,
    long each
) {
    local Moments shared[GROUP];
    const long group = get_global_id(0) / width, first = (get_local_id(0) & (width - 1)) * each * 4;
    Moments waiting[40], own = 0;
    begin_reading();
    for (long i = 0; i < each; i++) {
        Moments four[4];
        UNROLL for (int k = 0; k < 4; k++) {
            const long part = first + 4 * i + k;
            four[k] = group < group_count && part < part_count ? parts[group * part_count + part] : (Moments)0;
        }
        own = merge_next(waiting, i, merge_all(4, four));
    }
    const Moments all = merge_across_items(shared, own, width, false);
    if (first == 0 && group < group_count) terms[group] = terms_of(all, rule);
}
