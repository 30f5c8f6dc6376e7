// A work-group takes one expert. It counts the entries of the experts before it, and then places its own in order.
#include "addressing.h"
#include "scan.h"

#define RUN 8  // neighbouring entries for each item

// Entries past the end belong to no expert.
INLINE uint expert_at(Source indices, Walk walk, uint entry, uint count) {
    if (entry >= count) return UINT_MAX;
    return clamp(to_integer(SRC, load_bits(SRC, indices, walk_offset(walk, entry))), 0l, (long)get_num_groups(0) - 1);
}

kernel GROUP_OF(GROUP) void sort_by_expert(
    Source indices, global int *offsets, global int *tokens, global int *rows, Walk walk, uint count, Divisor slots
) {
    local uint words[2 * GROUP];
    const uint expert = get_group_id(0), item = get_local_id(0);
    uint earlier = 0, end = 0;
    for (uint first = item; first < count; first += RUN * GROUP) {
        UNROLL for (int i = 0; i < RUN; i++) earlier += expert_at(indices, walk, first + i * GROUP, count) < expert;
    }
    scan_before(false, GROUP, earlier, &end, words);
    for (uint start = 0; start < count; start += RUN * GROUP) {
        const uint first = start + item * RUN;
        uint own = 0;
        UNROLL for (int i = 0; i < RUN; i++) own |= (uint)(expert_at(indices, walk, first + i, count) == expert) << i;
        uint row = scan_before(false, GROUP, popcount(own), &end, words);
        for (uint entry = first; own; entry++, own >>= 1) {
            if (own & 1) tokens[row] = quotient(entry, slots), rows[entry] = row++;
        }
    }
    if (item == 0) offsets[expert] = end;
}
