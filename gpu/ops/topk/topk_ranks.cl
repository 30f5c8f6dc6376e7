// Rows of at most GROUP elements, sorted by value. An item holds one element, and counts those that beat it.
#include "topk.h"

#define BATCH 16  // the least number of items that share a row

kernel GROUP_OF(GROUP) void topk_ranks(
    Source x, Target values, Target indices, Rows rows, Rows results, Order order, uint row_count, uint lane_shift
) {
    local Entry entries[GROUP] __attribute__((aligned(16)));
    const uint item = get_local_id(0), lane = item & ((1u << lane_shift) - 1);
    const uint row = get_group_id(0) * (GROUP >> lane_shift) + (item >> lane_shift);
    const Line line = line_of(x, &rows, min(row, row_count - 1), order);
    const Entry own = entry_of(key_at(&line, min(lane, line.length - 1)), lane);
    entries[item] = lane < line.length ? own : NO_ENTRY;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (row >= row_count || lane >= line.length) return;
    uint rank = 0;
    for (uint first = 0; first < line.length; first += BATCH) {
        local const Entry *batch = entries + ((item - lane + first) & -BATCH);
        UNROLL for (int i = 0; i < BATCH; i++) rank += beats(batch[i], own);
    }
    if (rank < results.length)
        store_winner(values, indices, row_origin(&results, row) + axis_offset(results.along, rank), &line, lane, order);
}
