// Running totals over a work-group.
#include "vendor.h"

#define COMBINED(a, b) (is_maximum ? max(a, b) : (a) + (b))

// The maximum or the sum over this lane and those before it in its warp. Portably, a lane is by itself.
INLINE uint scan_lanes(bool is_maximum, uint value) {
#if PTX
    const uint lane = get_local_id(0) % WARP;
    UNROLL for (int distance = 1; distance < WARP; distance *= 2) {
        const uint other = shuffle_from(value, lane - distance, 0);
        if (lane >= distance) value = COMBINED(value, other);
    }
#endif
    return value;
}

#define SCAN_RUN (PTX ? WARP : 16)

// The maximum or the sum of `*carry` and the values of earlier items. `*carry` takes in those of all items.
// The whole work-group of `items`, a multiple of SCAN_RUN, must call this. It uses items + items / 16 words.
INLINE uint scan_before(bool is_maximum, int items, uint value, uint *carry, local uint *words) {
    const uint item = get_local_id(0);
#if PTX
    const uint neighbours = shuffle_from(scan_lanes(is_maximum, value), item - 1, 0);
    const uint before = item % WARP ? neighbours : 0;
    barrier(CLK_LOCAL_MEM_FENCE);
#else
    words[item] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    uint before = 0;
    UNROLL for (uint i = 0; i < 15; i++) before = COMBINED(before, i < item % 16 ? words[item / 16 * 16 + i] : 0);
#endif
    if (item % SCAN_RUN == SCAN_RUN - 1) words[items + item / SCAN_RUN] = COMBINED(before, value);
    barrier(CLK_LOCAL_MEM_FENCE);
    uint earlier = *carry;
    UNROLL for (uint run = 0; run < items / SCAN_RUN; run++) {
        *carry = COMBINED(*carry, words[items + run]);
        if (run < item / SCAN_RUN) earlier = *carry;
    }
    return COMBINED(earlier, before);
}
