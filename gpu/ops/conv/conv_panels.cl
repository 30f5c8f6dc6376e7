// Weights for the portable kernels: f32 [tile, block, tap, depth, width], less their zero points and filled with zeros.
#include "conv_volume.h"

kernel GROUP_OF(GROUP) void conv_panels(
    Source weights, global const int *weight_zeros, global float *restrict panels, Volume volume, Divisor width,
    Divisor depth, Divisor columns, Divisor rows, Divisor layers, Divisor blocks, Divisor set_tiles, uint set_outputs,
    uint group_inputs, uint group_outputs, uint is_transposed, uint count
) {
    uint set = get_global_id(0);
    if (set >= count) return;
    const uint lane = take_digit(&set, width), k = take_digit(&set, depth);
    const uint x = take_digit(&set, columns), y = take_digit(&set, rows), z = take_digit(&set, layers);
    const uint input = take_digit(&set, blocks) * depth.value + k;
    const uint within = take_digit(&set, set_tiles) * width.value + lane, feature = set * set_outputs + within;
    float value = 0.0f;
    if (within < set_outputs && input < group_inputs) {
        const long at = filter_offset(&volume, is_transposed, group_inputs, group_outputs, feature, input);
        const long tap = z * volume.strides[0] + y * volume.strides[1] + x * volume.strides[2];
        value = to_float(WEIGHTS, load_bits(WEIGHTS, weights, at + tap)) - weight_zeros[feature];
    }
    panels[get_global_id(0)] = value;
}
