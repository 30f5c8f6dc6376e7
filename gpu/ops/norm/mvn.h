// MVN's statistics for elements of dtype SRC, in the order that opspec/ops/mvn.py defines.
#include "addressing.h"
#include "warp.h"

#define LANE_DEPTH 32

typedef struct {
    long length;
    float eps;
    uint inside_sqrt, normalize_variance, lanes;
} Rule;

#if IS_FLOAT(SRC)

typedef float4 Moments;  // count, high, low, m2
#define AS_MOMENTS as_float4

typedef struct {
    float pivot, mean, m2;
} Lane;

#define FOUR_WEIGHTS(k) 1.0f / (k), 1.0f / (k + 1), 1.0f / (k + 2), 1.0f / (k + 3)
constant float WEIGHTS[LANE_DEPTH] = {FOUR_WEIGHTS(1),  FOUR_WEIGHTS(5),  FOUR_WEIGHTS(9),  FOUR_WEIGHTS(13),
                                      FOUR_WEIGHTS(17), FOUR_WEIGHTS(21), FOUR_WEIGHTS(25), FOUR_WEIGHTS(29)};

INLINE Lane lane_start(ulong first) {
    const Lane lane = {to_float(SRC, first), 0.0f, 0.0f};
    return lane;
}

// k counts the elements that the lane has taken so far.
INLINE void lane_add(Lane *lane, ulong bits, int k) {
    const float d = to_float(SRC, bits) - lane->pivot, e = d - lane->mean;
    lane->mean = fma(e, WEIGHTS[k], lane->mean);
    lane->m2 = fma(e, d - lane->mean, lane->m2);
}

INLINE float2 split(float a, float b) {
    const float sum = a + b;
    return (float2)(sum, b - (sum - a));
}

INLINE Moments lane_end(Lane lane, int count) { return (float4)((float)count, split(lane.pivot, lane.mean), lane.m2); }

INLINE Moments merge_weighted(Moments a, Moments b, float w) {
    const float d = (b.y - a.y) + (b.z - a.z);
    return (float4)(a.x + b.x, split(a.y, fma(d, w, a.z)), fma(d * d, a.x * w, a.w + b.w));
}

// Only the right side can be empty alone.
INLINE Moments merge(Moments a, Moments b) {
    if (b.x == 0.0f) return a;
    float w = 0.5f;
    if (a.x != b.x) w = divide(b.x, a.x + b.x);
    return merge_weighted(a, b, w);
}

// Both sides have the same count, which is not 0.
INLINE Moments merge_equals(Moments a, Moments b) { return merge_weighted(a, (float4)(a.x, b.yzw), 0.5f); }

INLINE float4 as_floats(Moments all, long length) { return all; }

#else

typedef long2 Moments;  // the sum, and the sum of squares
#define AS_MOMENTS as_long2

typedef struct {
    int sum, squares;
} Lane;

INLINE Lane lane_start(ulong first) {
    const Lane lane = {0, 0};
    return lane;
}

INLINE void lane_add(Lane *lane, ulong bits, int k) {
    const int x = to_integer(SRC, bits);
    lane->sum += x, lane->squares += x * x;
}

INLINE Moments lane_end(Lane lane, int count) { return (long2)(lane.sum, lane.squares); }
INLINE Moments merge(Moments a, Moments b) { return a + b; }
INLINE Moments merge_equals(Moments a, Moments b) { return a + b; }

INLINE float4 as_floats(Moments all, long n) {
    const long high = (long)((ulong)(2 * all.x + 257 * n) / (ulong)(2 * n)) - 128;  // the shift makes it a floor
    const float rest = (float)(all.x - n * high), low = divide(rest, (float)n);
    return (float4)(0.0f, (float)high, low, fma(-low, rest, (float)(all.y - 2 * high * all.x + high * high * n)));
}

#endif

// How many elements a lane gets when `left` remain from its first one on.
INLINE int lane_count(long left, uint lanes) {
    return clamp(left + lanes - 1, 0l, (long)lanes * LANE_DEPTH) >> (31 - clz(lanes));
}

// High, r and -low * r.
INLINE float4 terms_of(Moments all, Rule rule) {
    const float4 moments = as_floats(all, rule.length);
    const float variance = divide(moments.w, (float)rule.length);
    const float root = square_root(rule.inside_sqrt ? variance + rule.eps : variance);
    const float divisor = rule.inside_sqrt ? root : root + rule.eps;
    const float factor = !rule.normalize_variance ? 1.0f : divisor == 0.0f ? 0.0f : divide(1.0f, divisor);
    return (float4)(moments.y, factor, -moments.z * factor, 0.0f);
}

// Merges n neighbours in registers. n is a constant power of two.
INLINE Moments merge_all(int n, Moments *each) {
    UNROLL for (int stride = 1; stride < n; stride *= 2) {
        UNROLL for (int i = 0; i < n; i += 2 * stride) each[i] = merge(each[i], each[i + stride]);
    }
    return each[0];
}

// Merges a power of two of leaves that arrive one by one. The result for the last is the whole tree's.
INLINE Moments merge_next(Moments *waiting, ulong number, Moments leaf) {
    int level = 0;
    for (; number >> level & 1; level++) leaf = merge(waiting[level], leaf);
    waiting[level] = leaf;
    return leaf;
}

// `merge_across_items` merges over each `width` neighbouring items (a power of two), and gives all of them the result.
// `are_equal` may promise that they all have the same count.
#if PTX

INLINE Moments swap_moments(Moments own, uint mask) {
    const uint4 w = as_uint4(own);
    const uint4 other = {swap_word(w.x, mask), swap_word(w.y, mask), swap_word(w.z, mask), swap_word(w.w, mask)};
    return AS_MOMENTS(other);
}

// The first of each `width` lanes of a warp gets their result.
INLINE Moments merge_in_warp(Moments own, uint width, bool are_equal) {
    if (are_equal) {
        UNROLL for (uint stride = 1; stride < WARP; stride *= 2) {
            if (stride < width) own = merge_equals(own, swap_moments(own, stride));
        }
    } else {
        ROLLED for (uint stride = 1; stride < width; stride *= 2) own = merge(own, swap_moments(own, stride));
    }
    return own;
}

INLINE Moments merge_across_items(local Moments *shared, Moments own, uint width, bool are_equal) {
    const uint item = get_local_id(0), warps = width / WARP;
    own = merge_in_warp(own, min(width, (uint)WARP), are_equal);
    if (warps > 1) {
        if (item % WARP == 0) shared[item / WARP] = own;
        barrier(CLK_LOCAL_MEM_FENCE);
        own = merge_in_warp(shared[(item / WARP & -warps) + (item & (warps - 1))], warps, are_equal);
    }
    const uint4 w = as_uint4(own);
    const uint first = item & -width & (WARP - 1);
    const uint4 all = {
        shuffle_from(w.x, first, 0), shuffle_from(w.y, first, 0), shuffle_from(w.z, first, 0),
        shuffle_from(w.w, first, 0)
    };
    return AS_MOMENTS(all);
}

#else

INLINE Moments merge_across_items(local Moments *shared, Moments own, uint width, bool are_equal) {
    const uint item = get_local_id(0);
    shared[item] = own;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint stride = 1; stride < width; stride *= 2) {
        const uint left = 2 * stride * item;  // the work gathers in the first items, so that whole warps can skip it
        if (left < get_local_size(0)) shared[left] = merge(shared[left], shared[left + stride]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    return shared[item & -width];
}

#endif

// A group's only part becomes its terms at once.
INLINE void store_part(global uchar *results, long group, long part, long parts, Moments moments, Rule rule) {
    if (parts == 1) ((global float4 *)results)[group] = terms_of(moments, rule);
    else ((global Moments *)results)[group * parts + part] = moments;
}
