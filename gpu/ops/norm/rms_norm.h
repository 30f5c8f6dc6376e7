// The steps of an RMS norm, for the kernels in which some work-items share a row as in tree_reduce.h.
#include "tree_reduce.h"

INLINE float sum_of_squares(const float *values) {
    float squares[DEPTH];
    UNROLL for (int i = 0; i < DEPTH; i++) squares[i] = values[i] * values[i];
    return reduce_in_item(SUM, squares);
}

// From each item's part of the sum. Every item of the work-group must call this.
INLINE float inverse_rms(float own, float epsilon, const Partition *split, local float (*shared)[GROUP]) {
    const float mean = divide(reduce_across_items(SUM, own, split, shared), (float)split->length);
    return divide(1.0f, square_root(mean + epsilon));
}
