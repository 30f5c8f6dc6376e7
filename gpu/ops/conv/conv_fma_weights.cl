// Weights for conv_fma.cl: f32 [k, group, output feature], filled with zeros. `sources` has each k's input feature, or
// -1, and its tap's offset.
#include "conv_volume.h"

kernel GROUP_OF(GROUP) void conv_fma_weights(
    Source weights, global const int2 *restrict sources, global float *restrict packed, Volume volume, Divisor columns,
    Divisor groups, uint group_inputs, uint group_outputs, uint is_transposed, uint count
) {
    uint k = get_global_id(0);
    if (k >= count) return;
    const uint column = take_digit(&k, columns), feature = take_digit(&k, groups) * group_outputs + column;
    const int2 source = sources[k];
    float value = 0.0f;
    if (column < group_outputs && source.x >= 0) {
        const long at = filter_offset(&volume, is_transposed, group_inputs, group_outputs, feature, source.x);
        value = to_float(WEIGHTS, load_bits(WEIGHTS, weights, at + source.y));
    }
    packed[get_global_id(0)] = value;
}
