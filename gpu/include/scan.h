// Running totals over a work-group.
#include "numeric.h"

// The maximum or the sum of `*carry` and the values of earlier items. `*carry` takes in those of all items.
// The whole work-group of `items`, a multiple of 16, must call this. It uses items + items / 16 words.
INLINE uint scan_before(bool is_maximum, int items, uint value, uint *carry, local uint *words) {
#define COMBINED(a, b) (is_maximum ? max(a, b) : (a) + (b))
    const uint item = get_local_id(0);
    words[item] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    uint before = 0;
    UNROLL for (uint i = 0; i < 15; i++) before = COMBINED(before, i < item % 16 ? words[item / 16 * 16 + i] : 0);
    if (item % 16 == 15) words[items + item / 16] = COMBINED(before, value);
    barrier(CLK_LOCAL_MEM_FENCE);
    uint earlier = *carry;
    UNROLL for (uint run = 0; run < items / 16; run++) {
        *carry = COMBINED(*carry, words[items + run]);
        if (run < item / 16) earlier = *carry;
    }
    return COMBINED(earlier, before);
}
