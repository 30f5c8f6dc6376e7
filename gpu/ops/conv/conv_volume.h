// A tensor of a convolution: two leading axes, which may be blocked, then z, y and x. conv_volume.py packs it.
#include "addressing.h"

typedef struct {
    Axis batch, feature;
    long base, strides[3];
} Volume;

INLINE long position_offset(const Volume *volume, long batch, long z, long y, long x) {
    return volume->base + axis_offset(volume->batch, batch) + z * volume->strides[0] + y * volume->strides[1] +
           x * volume->strides[2];
}

// Where weight [output feature, input feature of the group] has its first tap.
INLINE long filter_offset(
    const Volume *weights, bool is_transposed, long group_inputs, long group_outputs, long feature, long input
) {
    const long first = is_transposed ? feature / group_outputs * group_inputs + input : feature;
    const long second = is_transposed ? feature % group_outputs : input;
    return position_offset(weights, first, 0, 0, 0) + axis_offset(weights->feature, second);
}
