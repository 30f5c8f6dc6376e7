// One pass, with one element per item, in any layouts.
#include "blend.h"

// Indices come in the output's memory order. `from` leaves out the resampled axis, whose index `output_at` finds.
kernel GROUP_OF(GROUP) void blend_general(
    Source x, Target y, PostTable post, Firsts first, Weights weights, uint taps, uint outputs, Axis resampled,
    Placement from, Placement to, Placement output_at, Placement feature_at, Index shape, Index written, long count
) {
    for (long flat = get_global_id(0); flat < count; flat += get_global_size(0)) {
        const Index index = unflatten(flat, &written);
        ulong bits = 0;
        if (is_inside(&index, &shape)) {
            const long origin = offset_of(&from, &index), o = offset_of(&output_at, &index);
            Value sum = NO_TAPS;
            for (long k = 0; k < taps; k++) {
                const Value value = value_of(load_bits(SRC, x, origin + axis_offset(resampled, first[o] + k)));
                sum = add_tap(sum, weights[k * outputs + o], value);
            }
            bits = finish_sum(sum, post, offset_of(&feature_at, &index));
        }
        store_bits(DST, y, offset_of(&to, &index), bits);
    }
}
