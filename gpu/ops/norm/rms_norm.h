// The steps of an RMS norm, for the kernels in which some work-items share a row as in tree_reduce.h.
#include "tree_reduce.h"

INLINE float sum_of_squares(const float *values) {
    float squares[DEPTH];
    UNROLL for (int i = 0; i < DEPTH; i++) squares[i] = values[i] * values[i];
    return reduce_in_item(SUM, squares);
}

INLINE float inverse_root(float sum, float length, float epsilon) {
    return divide(1.0f, square_root(divide(sum, length) + epsilon));
}

// From each item's part of the sum. Every item of the work-group must call this.
INLINE float inverse_rms(float own, float epsilon, const Partition *split, local float (*shared)[GROUP]) {
    return inverse_root(reduce_across_items(SUM, own, split, shared), split->length, epsilon);
}
