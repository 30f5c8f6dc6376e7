// Short groups in any layout, in one launch and with no scratch: an item takes a whole group.
#include "mvn.h"
#include "transform.h"

// `elements` holds each element's source offset, target offset and feature, and after them those of the tail lanes.
kernel GROUP_OF(GROUP) void mvn_columns(
    Source x, Target y, PostTable post, Rule rule, global const long4 *elements, int written_length, Placement from,
    Placement to, Placement feature_at, Index shape, Index written, long count
) {
    if (get_global_id(0) >= count) return;
    const Index index = unflatten(get_global_id(0), &written);
    const long source = offset_of(&from, &index), target = offset_of(&to, &index);
    const int length = is_inside(&index, &shape) ? rule.length : 0;

    Moments waiting[9], all = 0;
    for (int first = 0; first < rule.lanes; first++) {
        const int taken = lane_count(length - first, rule.lanes);
        Lane lane = lane_start(0);
        for (int k = 0; k < taken; k++) {
            const ulong bits = load_bits(SRC, x, source + elements[first + k * rule.lanes].x);
            if (k == 0) lane = lane_start(bits);
            lane_add(&lane, bits, k);
        }
        all = merge_next(waiting, first, lane_end(lane, taken));
    }
    Step step;
    step.terms = terms_of(all, rule);
    const long feature = offset_of(&feature_at, &index);
    for (int i = 0; i < length; i++) {
        const long4 element = elements[i];
        step.post = post_load(post, feature + element.z);
        store_bits(DST, y, target + element.y, transform(load_bits(SRC, x, source + element.x), &step));
    }
    for (int i = length; i < written_length; i++) store_bits(DST, y, target + elements[i].y, 0);
}
