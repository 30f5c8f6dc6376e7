// Weights for conv_dot.cl: words [tile, block, tap, row, width], less their zero points and filled with zeros. Each
// row but the last holds four input features as I8. The last holds what x's zero point adds to the products of these.
#include "conv_volume.h"

kernel GROUP_OF(GROUP) void conv_dot_panels(
    Source weights, global const int *weight_zeros, global uint *restrict panels, Volume volume, Divisor width,
    Divisor panel_rows, Divisor columns, Divisor rows, Divisor layers, Divisor blocks, Divisor set_tiles,
    uint set_outputs, uint group_inputs, uint group_outputs, uint is_transposed, uint count, int signed_zero_point
) {
    uint set = get_global_id(0);
    if (set >= count) return;
    const uint lane = take_digit(&set, width), row = take_digit(&set, panel_rows), depth = 4 * (panel_rows.value - 1);
    const uint x = take_digit(&set, columns), y = take_digit(&set, rows), z = take_digit(&set, layers);
    const bool is_last = 4 * row == depth;
    const uint first = take_digit(&set, blocks) * depth + (is_last ? 0 : 4 * row);
    const uint within = take_digit(&set, set_tiles) * width.value + lane, feature = set * set_outputs + within;
    const uint end = within < set_outputs ? min(first + (is_last ? depth : 4), group_inputs) : 0;
    const long tap = z * volume.strides[0] + y * volume.strides[1] + x * volume.strides[2];
    uint word = 0;
    for (uint input = first; input < end; input++) {
        const long at = filter_offset(&volume, is_transposed, group_inputs, group_outputs, feature, input);
        const int weight = to_integer(WEIGHTS, load_bits(WEIGHTS, weights, at + tap)) - weight_zeros[feature];
        word += is_last ? -signed_zero_point * weight : (uint)(weight & 0xFF) << input % 4 * 8;
    }
    panels[get_global_id(0)] = word;
}
