// Reduces a group of elements as a binary tree of neighbours. A power of two of work-items shares each group, and each
// of them, by its rank, takes a subtree: a power of two of chunks of DEPTH elements, which a stack joins.
// tree_reduce.py fills the structs.
#include "addressing.h"
#include "post.h"
#include "warp.h"

#define DEPTH 8

#if IS_FLOAT(SRC)
typedef float Value;
#define VALUE_OF(bits) to_float(SRC, bits)
#define LEAST -INFINITY
#define GREATEST INFINITY
#else
typedef long Value;
#define VALUE_OF(bits) to_integer(SRC, bits)
#define LEAST least_of(SRC)
#define GREATEST greatest_of(SRC)
#endif

#define SUM 0
#define MAX 1
#define MIN 2

INLINE Value identity(int how) { return how == MAX ? LEAST : how == MIN ? GREATEST : 0; }

INLINE Value join(int how, Value a, Value b) {
#if IS_FLOAT(SRC)
    return how == MAX ? maximum(a, b) : how == MIN ? minimum(a, b) : a + b;
#else
    return how == MAX ? max(a, b) : how == MIN ? min(a, b) : (long)((ulong)a + (ulong)b);
#endif
}

// A flat index over some axes: a Walk where strides describe them, or any layout with those axes' sizes.
#if STRIDED
typedef Walk Span;
INLINE long span_offset(const Span *span, long flat) { return walk_offset(*span, flat); }
#else
typedef struct {
    Placement placement;
    Index shape;
} GeneralSpan;
typedef GeneralSpan Span;

INLINE long span_offset(const Span *span, long flat) {
    const Index index = unflatten(flat, &span->shape);
    return offset_of(&span->placement, &index);
}
#endif

// 2^size_shift items share a group. They are neighbours where its elements lie side by side; otherwise neighbouring
// items take neighbouring groups.
typedef struct {
    long groups, length, chunks, feature_every, features;
    uint size_shift, rank_shift;
} Partition;

INLINE uint rank_of(const Partition *split) {
    return get_local_id(0) >> split->rank_shift & ((1u << split->size_shift) - 1);
}

INLINE long group_of(const Partition *split) {
    const uint own =
        split->rank_shift ? get_local_id(0) & ((1u << split->rank_shift) - 1) : get_local_id(0) >> split->size_shift;
    return (long)get_group_id(0) * (GROUP >> split->size_shift) + own;
}

// The second dimension of work-groups numbers the parts of a group that several work-groups share.
INLINE long first_element(const Partition *split, long chunk) {
    return ((((long)get_group_id(1) << split->size_shift) + rank_of(split)) * split->chunks + chunk) * DEPTH;
}

INLINE long feature_of(const Partition *split, long group) {
    return POST_OWN ? group / split->feature_every % split->features : 0;
}

#define VECTOR (SIZE_OF(SRC) == 8 ? 4 : DEPTH)  // what a Pack holds

// Elements from `length` on are `missing`. With ALIGNED, a group is a run of whole, aligned chunks.
INLINE void load_values(
    Value *values, Source x, long origin, const Span *span, long first, long length, Value missing
) {
#if ALIGNED
    UNROLL for (int part = 0; part < DEPTH; part += VECTOR) {
        const Pack pack = load_aligned(SRC, VECTOR, x, origin + span->base + (first < length ? first : 0) + part);
        UNROLL for (int i = 0; i < VECTOR; i++) values[part + i] =
            first < length ? VALUE_OF(pack_get(SRC, &pack, i)) : missing;
    }
#elif STRIDED
    if (span->step == 1 && first + DEPTH <= length && stays_in_line(*span, first, DEPTH)) {
        UNROLL for (int part = 0; part < DEPTH; part += VECTOR) {
            const Pack pack = load_whole(SRC, VECTOR, x, origin + span_offset(span, first) + part);
            UNROLL for (int i = 0; i < VECTOR; i++) values[part + i] = VALUE_OF(pack_get(SRC, &pack, i));
        }
        return;
    }
    // Loads that do not branch are all in flight at once.
    if (is_one_line(*span)) {
        const int count = clamp(length - first, 0L, (long)DEPTH);
        Source start = x + (origin + span->base + (count ? first : 0) * span->step) * SIZE_OF(SRC);
        ulong bits[DEPTH];
        UNROLL for (int i = 0; i < DEPTH; i++) bits[i] = load_bits(SRC, start, i < count ? i * span->step : 0);
        UNROLL for (int i = 0; i < DEPTH; i++) values[i] = i < count ? VALUE_OF(bits[i]) : missing;
        return;
    }
    UNROLL for (int i = 0; i < DEPTH; i++) {
        const uint index = max(min(first + i, length - 1), 0L), line = quotient(index, span->length);
        const long gaps = line * span->line_gap + quotient(line, span->lines) * span->slab_gap;
        const Value value = VALUE_OF(load_bits(SRC, x, origin + span->base + index * span->step + gaps));
        values[i] = first + i < length ? value : missing;
    }
#else
    ROLLED for (int i = 0; i < DEPTH; i++) {
        values[i] = first + i < length ? VALUE_OF(load_bits(SRC, x, origin + span_offset(span, first + i))) : missing;
    }
#endif
}

INLINE Value reduce_in_item(int how, const Value *v) {
    const Value lower = join(how, join(how, v[0], v[1]), join(how, v[2], v[3]));
    return join(how, lower, join(how, join(how, v[4], v[5]), join(how, v[6], v[7])));
}

INLINE Value reduce_stage(int how, local const Value *shared, uint shift, uint count) {
    if (count <= 1) return shared[get_local_id(0)];
    const uint first = get_local_id(0) & ~((min(count, 8u) - 1) << shift);
    Value values[8];
    UNROLL for (uint i = 0; i < 8; i++) values[i] = i < count ? shared[first + (i << shift)] : identity(how);
    return reduce_in_item(how, values);
}

// Every item of the work-group must call this, and each gets its group's result. Each stage joins eight results of the
// one before. No barrier may stand in a loop: CPU drivers would take a minute to build that.
#define STAGES 3

INLINE Value reduce_across_items(int how, Value own, const Partition *split, local Value (*shared)[GROUP]) {
#if PTX && IS_FLOAT(SRC)
    if (split->rank_shift == 0) {
        UNROLL for (uint shift = 0; shift < 5; shift++) {
            if (shift < split->size_shift) own = join(how, own, swap_float(own, 1 << shift));
        }
        if (split->size_shift <= 5) return own;
        shared[0][get_local_id(0)] = own;
        barrier(CLK_LOCAL_MEM_FENCE);
        own = reduce_stage(how, shared[0], 5, 1u << (split->size_shift - 5));
        barrier(CLK_LOCAL_MEM_FENCE);
        return own;
    }
#endif
#define STAGE(stage)                      \
    shared[stage][get_local_id(0)] = own; \
    barrier(CLK_LOCAL_MEM_FENCE);         \
    own = reduce_stage(how, shared[stage], 3 * stage + split->rank_shift, (1u << split->size_shift) >> 3 * stage)
    STAGE(0);
    STAGE(1);
    STAGE(2);
    return own;
}

// The stack holds finished subtrees, one for each set bit of the number of chunks so far. After the last chunk, the
// result is that of them all.
#define STACK 40

INLINE Value push(int how, Value *stack, long chunk, Value value) {
    int level = 0;
    for (; chunk >> level & 1; level++) value = join(how, stack[level], value);
    return stack[level] = value;
}
