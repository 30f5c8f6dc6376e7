// Zeroes a box of elements in any layout.
#include "addressing.h"

kernel GROUP_OF(GROUP) void zero_tails(Target y, Placement to, Index shape, long count) {
    for (long flat = get_global_id(0); flat < count; flat += get_global_size(0)) {
        const Index index = unflatten(flat, &shape);
        store_bits(DST, y, offset_of(&to, &index), 0);
    }
}
