// Teams of items that fold a group of elements as a binary tree of neighbours. An item takes DEPTH neighbours, a team
// one segment of DEPTH * size elements at a time, and a stack joins the segments. teams.py packs the structs.
#include "addressing.h"
#include "post.h"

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

// A flat index over some axes: a Walk where strides describe them, or any layout with the shape that it is written in.
#if STRIDED
typedef Walk Span;
INLINE long span_offset(const Span *span, long flat) { return walk_offset(*span, flat); }
#else
typedef struct {
    Placement placement;
    Index shape;
} Span;

INLINE long span_offset(const Span *span, long flat) {
    const Index index = unflatten(flat, &span->shape);
    return offset_of(&span->placement, &index);
}
#endif

// Members are neighbouring items where a group's elements lie side by side; otherwise neighbouring groups do.
typedef struct {
    long groups, length, segments, feature_every, features;
    uint size_shift, member_shift;
} Teams;

INLINE uint member_of(const Teams *teams) {
    return get_local_id(0) >> teams->member_shift & ((1u << teams->size_shift) - 1);
}

INLINE long group_of(const Teams *teams) {
    const uint own = teams->member_shift ? get_local_id(0) & ((1u << teams->member_shift) - 1)
                                         : get_local_id(0) >> teams->size_shift;
    return (long)get_group_id(0) * (GROUP >> teams->size_shift) + own;
}

INLINE long first_element(const Teams *teams, long segment) {
    return ((segment << teams->size_shift) + member_of(teams)) * DEPTH;
}

// The post-ops' parameters for a group's or an element's flat index.
INLINE Post post_at(PostTable post, const Teams *teams, long flat) {
    return post_load(post, POST_OWN ? flat / teams->feature_every % teams->features : 0);
}

#define VECTOR (SIZE_OF(SRC) == 8 ? 4 : DEPTH)  // what a Pack holds

// Elements from `length` on are `missing`.
INLINE void load_values(Value *values, Source x, long origin, const Span *span, long first, long length, Value missing) {
#if STRIDED
    if (span->step == 1 && first + DEPTH <= length && stays_in_line(*span, first, DEPTH)) {
        UNROLL for (int part = 0; part < DEPTH; part += VECTOR) {
            const Pack pack = load_whole(SRC, VECTOR, x, origin + span_offset(span, first) + part);
            UNROLL for (int i = 0; i < VECTOR; i++) values[part + i] = VALUE_OF(pack_get(SRC, &pack, i));
        }
        return;
    }
    UNROLL
#else
    _Pragma("unroll 1")
#endif
    for (int i = 0; i < DEPTH; i++)
        values[i] = first + i < length ? VALUE_OF(load_bits(SRC, x, origin + span_offset(span, first + i))) : missing;
}

INLINE Value fold_own(int how, const Value *v) {
    const Value lower = join(how, join(how, v[0], v[1]), join(how, v[2], v[3]));
    return join(how, lower, join(how, join(how, v[4], v[5]), join(how, v[6], v[7])));
}

// Every item of the work-group must call this. Every member gets the result.
INLINE Value fold_team(int how, Value own, const Teams *teams, local Value *shared) {
    const uint item = get_local_id(0);
    for (uint level = 0; level < teams->size_shift; level++) {
        shared[item] = own;
        barrier(CLK_LOCAL_MEM_FENCE);
        own = join(how, own, shared[item ^ (1u << (level + teams->member_shift))]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    return own;
}

// The sums of finished subtrees, one for each set bit of the number of segments so far.
#define STACK 48

INLINE void push(int how, Value *stack, long segment, Value value) {
    int level = 0;
    for (; segment >> level & 1; level++) value = join(how, stack[level], value);
    stack[level] = value;
}

INLINE Value fold_stack(int how, const Value *stack, long segments) {
    Value total = identity(how);
    for (int level = 0; segments >> level; level++) {
        if (segments >> level & 1) total = join(how, stack[level], total);
    }
    return total;
}
