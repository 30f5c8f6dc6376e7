// The maximum, or the sum by the binary tree of neighbours, over the items of a work-group.
//
//   ITEMS   the work-group's size, a power of two up to 256
//   WIDTH   `width`, or 0 if that is known only at run time
#include "warp.h"

#define FAN_IN 16

// For the maximum, a NaN reaches the sum by itself, and the sign of a zero changes no exponential.
INLINE float join(bool is_sum, float a, float b) { return is_sum ? a + b : fmax(a, b); }

// The binary tree of n neighbours, a power of two up to 32. Loops would leave it to compilers to find the registers.
#define JOIN_ALL(name, half_of, most)                                                          \
    INLINE float name(bool is_sum, int n, const float *each) {                                 \
        const float lower = half_of(is_sum, n, each);                                          \
        return n < most ? lower : join(is_sum, lower, half_of(is_sum, most, each + most / 2)); \
    }
INLINE float join_1(bool is_sum, int n, const float *each) { return each[0]; }
JOIN_ALL(join_2, join_1, 2)
JOIN_ALL(join_4, join_2, 4)
JOIN_ALL(join_8, join_4, 8)
JOIN_ALL(join_16, join_8, 16)
JOIN_ALL(join_all, join_16, 32)

// The tree of the `count` neighbours that `slot` is among: a power of two up to FAN_IN.
INLINE float join_slots(bool is_sum, local const float *slots, uint slot, uint count) {
    if (count == 1) return slots[slot];
    if (count == 2) return join(is_sum, slots[slot & ~1], slots[slot | 1]);
    local const float4 *quads = (local const float4 *)slots + (slot & -count) / 4;
#define QUAD(i) join(is_sum, join(is_sum, quads[i].x, quads[i].y), join(is_sum, quads[i].z, quads[i].w))
    if (count == 4) return QUAD(0);
    const float lower = join(is_sum, QUAD(0), QUAD(1));
    return count == 8 ? lower : join(is_sum, lower, join(is_sum, QUAD(2), QUAD(3)));
}

typedef struct __attribute__((aligned(16))) {
    float items[ITEMS], fans[FAN_IN];
} Meeting;

// The whole work-group calls this, and each item gets the result of its `width` neighbours.
INLINE float join_items(bool is_sum, float own, uint width, local Meeting *meeting) {
    if (WIDTH == 1) return own;
    const uint item = get_local_id(0);
#if PTX
    UNROLL for (uint stride = 1; stride < min(WIDTH, WARP); stride *= 2) own =
        join(is_sum, own, swap_float(own, stride));
    if (WIDTH <= WARP) return own;
    if (item % WARP == 0) meeting->fans[item / WARP] = own;
    barrier(CLK_LOCAL_MEM_FENCE);
    return join_slots(is_sum, meeting->fans, item / WARP, width / WARP);
#else
    meeting->items[item] = own;
    barrier(CLK_LOCAL_MEM_FENCE);
    own = join_slots(is_sum, meeting->items, item, min(width, (uint)FAN_IN));
    if (WIDTH && WIDTH <= FAN_IN) return own;
    if (item % FAN_IN == 0) meeting->fans[item / FAN_IN] = own;
    barrier(CLK_LOCAL_MEM_FENCE);
    return width > FAN_IN ? join_slots(is_sum, meeting->fans, item / FAN_IN, width / FAN_IN) : own;
#endif
}
