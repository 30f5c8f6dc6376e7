// An item owns one output element, and finds its updates by a binary search in the sorted indices. So no two items
// write one place, and repeated indices act in their order.
//
// DTYPE: of x, the updates and y. KEY: the integer type of `sorted` and `order`. REDUCTION: one of those below.
#include "addressing.h"

#define REPLACE 0
#define SUM 1
#define PRODUCT 2
#define MAX 3
#define MIN 4

// Each element of y has a line of `length` indices and as many updates, unless it lies outside `reach`.
typedef struct {
    Index reach, index_strides, update_strides;  // the strides are those between lines, and 0 along them
    Index is_along;  // 1 for the axis that the indices pick from, and 0 for the others
    long length, index_step, update_step;
} Lines;

INLINE long weighted_sum(const Index *a, const Index *b) {
    long sum = 0;
    UNROLL for (int axis = 0; axis < MAX_RANK; axis++) sum += a->at[axis] * b->at[axis];
    return sum;
}

INLINE long count_below(global const KEY *line, long step, long length, long key) {
    long low = 0, high = length;
    while (low < high) {
        const long middle = (low + high) >> 1;
        if (line[middle * step] < key) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

INLINE float reduce_floats(float a, float b) {
    return REDUCTION == SUM ? a + b : REDUCTION == PRODUCT ? a * b : REDUCTION == MAX ? maximum(a, b) : minimum(a, b);
}

INLINE long reduce_integers(long a, long b) {
    if (REDUCTION == SUM || REDUCTION == PRODUCT) return REDUCTION == SUM ? (ulong)a + (ulong)b : (ulong)a * (ulong)b;
    return REDUCTION == MAX ? max(a, b) : min(a, b);
}

INLINE ulong updated(
    ulong bits, const Index *index, global const KEY *sorted, global const KEY *order, Source updates,
    const Lines *lines
) {
    const long key = weighted_sum(index, &lines->is_along), line = weighted_sum(index, &lines->index_strides);
    const long origin = weighted_sum(index, &lines->update_strides), step = lines->index_step;
    const long end = count_below(sorted + line, step, lines->length, key + 1);
    if (end == 0 || sorted[line + (end - 1) * step] != key) return bits;
    const long first = REDUCTION == REPLACE ? end - 1 : count_below(sorted + line, step, end, key);
    float number = to_float(DTYPE, bits);
    long integer = to_integer(DTYPE, bits);
    for (long rank = first; rank < end; rank++) {
        bits = load_bits(DTYPE, updates, origin + order[line + rank * step] * lines->update_step);
        number = reduce_floats(number, to_float(DTYPE, bits));
        integer = reduce_integers(integer, to_integer(DTYPE, bits));
    }
    return REDUCTION == REPLACE ? bits : IS_FLOAT(DTYPE) ? from_float(DTYPE, number) : low_bits(DTYPE, integer);
}

kernel GROUP_OF(GROUP) void scatter(
    Source x, global const KEY *restrict sorted, global const KEY *restrict order, Source updates, Target y,
    Placement from, Placement to, Lines lines, Index shape, Index written, long count
) {
    for (long flat = get_global_id(0); flat < count; flat += get_global_size(0)) {
        const Index index = unflatten(flat, &written);
        ulong bits = 0;
        if (is_inside(&index, &shape)) bits = load_bits(DTYPE, x, offset_of(&from, &index));
        if (is_inside(&index, &lines.reach)) bits = updated(bits, &index, sorted, order, updates, &lines);
        store_bits(DTYPE, y, offset_of(&to, &index), bits);
    }
}
