// For at most GROUP entries. Item n finds the row of entry n, and the end of expert n, by counting the entries before.
#include "addressing.h"

// Lane by lane, since Oclgrind counts a true lane of a vector comparison as 255.
INLINE uint count_below(local const uint *keys, uint count, uint bound) {
    uint below = 0;
    for (uint i = 0; i < count; i += 4) {
        const uint4 four = *(local const uint4 *)(keys + i);
        below += (four.x < bound) + (four.y < bound) + (four.z < bound) + (four.w < bound);
    }
    return below;
}

kernel GROUP_OF(GROUP) void sort_by_rank(
    Source indices, global int *offsets, global int *tokens, global int *rows, Walk walk, uint count, Divisor slots,
    uint experts
) {
    local uint keys[GROUP] __attribute__((aligned(16)));
    const uint item = get_local_id(0), number = get_global_id(0);
    uint key = UINT_MAX;
    if (item < count)
        key = clamp(to_integer(SRC, load_bits(SRC, indices, walk_offset(walk, item))), 0l, experts - 1l) * GROUP + item;
    keys[item] = key;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (number < count) {
        const uint row = count_below(keys, count, key);
        tokens[row] = quotient(item, slots), rows[item] = row;
    }
    if (number < experts) offsets[number] = count_below(keys, count, (number + 1) * GROUP);
}
