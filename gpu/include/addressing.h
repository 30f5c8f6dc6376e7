// From logical indices to offsets, in elements. gpu/include/addressing.py packs these structs.
#include "memory.h"

#define MAX_RANK 6

// Divides numbers below 2^31 with a multiplication and a shift.
typedef struct {
    uint value, multiplier, shift, unused;
} Divisor;

INLINE uint quotient(uint n, Divisor d) { return (mul_hi(n, d.multiplier) + n) >> d.shift; }

// Takes the fastest digit off a flat index.
INLINE uint take_digit(uint *index, Divisor d) {
    const uint rest = quotient(*index, d), digit = *index - rest * d.value;
    *index = rest;
    return digit;
}

typedef struct {
    long lower, stride, inner_stride;
    uint block_shift, block_mask;
} Axis;

INLINE long axis_offset(Axis axis, long index) {
    const long padded = index + axis.lower;
    return (padded >> axis.block_shift) * axis.stride + ((uint)padded & axis.block_mask) * axis.inner_stride;
}

// Any layout, at any size. Unused axes come last.
typedef struct {
    long base;
    Axis axes[MAX_RANK];
} Placement;

typedef struct {
    long at[MAX_RANK];
} Index;

INLINE long offset_of(const Placement *placement, const Index *index) {
    long offset = placement->base;
    UNROLL for (int a = 0; a < MAX_RANK; a++) offset += axis_offset(placement->axes[a], index->at[a]);
    return offset;
}

INLINE Index unflatten(ulong flat, const Index *shape) {
    Index index;
    UNROLL for (int a = MAX_RANK - 1; a >= 0; a--) {
        const ulong size = shape->at[a];
        const ulong rest = size == 1 ? flat : (flat | size) >> 32 ? flat / size : (uint)flat / (uint)size;
        index.at[a] = flat - rest * size;
        flat = rest;
    }
    return index;
}

INLINE bool is_inside(const Index *index, const Index *shape) {
    bool inside = true;
    UNROLL for (int a = 0; a < MAX_RANK; a++) inside &= index->at[a] < shape->at[a];
    return inside;
}

// A flat index over up to three merged axes: lines of `length` elements, and slabs of `lines` lines.
typedef struct {
    long base, step, line_gap, slab_gap;
    Divisor length, lines;
} Walk;

INLINE bool is_one_line(Walk walk) { return (walk.line_gap | walk.slab_gap) == 0; }

INLINE long gaps_before(Walk walk, uint index) {
    const uint line = quotient(index, walk.length);
    return line * walk.line_gap + quotient(line, walk.lines) * walk.slab_gap;
}

INLINE long walk_offset(Walk walk, uint index) {
    return walk.base + index * walk.step + (is_one_line(walk) ? 0 : gaps_before(walk, index));
}

// `origin` plus the offsets of first, first + stride and so on, with no index past `last`. One test for all n keeps
// the divisions behind a real branch; tested one by one, they become predicated instructions that still take time.
INLINE void walk_offsets(Walk walk, long origin, int n, uint first, uint stride, uint last, long *offsets) {
    UNROLL for (int k = 0; k < n; k++) offsets[k] = origin + walk.base + min(first + k * stride, last) * walk.step;
    if (is_one_line(walk)) return;
    UNROLL for (int k = 0; k < n; k++) offsets[k] += gaps_before(walk, min(first + k * stride, last));
}

INLINE bool stays_in_line(Walk walk, uint index, int n) {
    return is_one_line(walk) || index - quotient(index, walk.length) * walk.length.value + n <= walk.length.value;
}

// Elements first to first + n - 1 of a walk whose step is 1. Those outside [0, size) are zero and are not read.
INLINE Pack load_run(int dtype, int n, Source data, long origin, Walk walk, int first, int size) {
    if (first >= 0 && first + n <= size && stays_in_line(walk, first, n))
        return load_whole(dtype, n, data, origin + walk_offset(walk, first));
    Pack pack = zero_pack();
    if (first >= size) return pack;
    // A loop that shifts the pack keeps this rare path short, where an unrolled one would repeat the divisions.
    ROLLED for (int i = first + n - 1; i >= first; i--) {
        const ulong bits = i >= 0 && i < size ? load_bits(dtype, data, origin + walk_offset(walk, i)) : 0;
        pack_push(dtype, n, &pack, bits);
    }
    return pack;
}

INLINE void store_run(int dtype, int n, Target data, long origin, Walk walk, int first, int size, Pack pack) {
    if (first >= 0 && first + n <= size && stays_in_line(walk, first, n)) {
        store_pack(dtype, n, data, origin + walk_offset(walk, first), n, pack);
        return;
    }
    ROLLED for (int i = first; i < min(first + n, size); i++) {
        const ulong bits = pack_pop(dtype, n, &pack);
        if (i >= 0) store_bits(dtype, data, origin + walk_offset(walk, i), bits);
    }
}

// A layout seen as [batch, feature, position].
typedef struct {
    Axis batch, feature;
    Walk positions;
    uint readable_features, unused;
} Planes;

INLINE long plane_offset(const Planes *planes, uint batch, uint feature) {
    return axis_offset(planes->batch, batch) + axis_offset(planes->feature, feature);
}

// A layout of fewer than 2^32 elements as [batch, feature, z, y, x], in which only the features have blocks.
// Small kernels would spend most of their instructions on 64-bit offsets.
typedef struct {
    uint base, batch_stride, strides[3];
    uint lower, block_shift, block_mask, block_stride;  // of the features, which lie side by side
} SmallVolume;

// Positions outside the tensor wrap round, so that steps from them lead back inside.
INLINE uint small_offset(const SmallVolume *volume, uint batch, uint feature, const int *position) {
    const uint padded = feature + volume->lower;
    uint offset = volume->base + batch * volume->batch_stride + (padded & volume->block_mask);
    UNROLL for (int axis = 0; axis < 3; axis++) offset += position[axis] * volume->strides[axis];
    return offset + (padded >> volume->block_shift) * volume->block_stride;
}
