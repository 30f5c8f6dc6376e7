// Small k: each of a row's 2^lane_shift lanes keeps its DEPTH best entries in registers, and the lanes merge in a tree.
// No branch depends on the data.
#include "topk.h"

typedef struct {
    Entry at[DEPTH];
} Best;

INLINE void insert(Best *best, Entry entry) {
    UNROLL for (int i = 0; i < DEPTH; i++) {
        const Entry held = best->at[i];
        best->at[i] = better(held, entry);
        entry = worse(held, entry);
    }
}

kernel GROUP_OF(GROUP) void topk_short(
    Source x, Target values, Target indices, Rows rows, Rows results, Order order, uint row_count, uint lane_shift
) {
    local Entry handed[DEPTH][GROUP / 2];
    const uint item = get_local_id(0), lanes = 1u << lane_shift, lane = item & (lanes - 1);
    const uint row = get_group_id(0) * (GROUP >> lane_shift) + (item >> lane_shift);
    const Line line = line_of(x, &rows, min(row, row_count - 1), order);

    Best best;
    UNROLL for (int i = 0; i < DEPTH; i++) best.at[i] = NO_ENTRY;
    for (uint first = lane * PACK; first < line.length; first += lanes * PACK) {
        const Pack pack = load_elements(&line, first);
        // Intel's CPU compiler crashes on the unrolled network of minima and maxima.
        UNROLL_ON_GPU for (int i = 0; i < PACK; i++) insert(&best, entry_of(key_in(&line, &pack, i), first + i));
    }

    const uint first_slot = (item - lane) / 2;
    for (uint gap = lanes / 2; gap > 0; gap /= 2) {
        if (gap <= lane && lane < 2 * gap) {
            UNROLL for (int i = 0; i < DEPTH; i++) handed[i][first_slot + lane - gap] = best.at[i];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        if (lane < gap) {
            ROLLED for (int i = 0; i < DEPTH; i++) insert(&best, handed[i][first_slot + lane]);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (lane > 0 || row >= row_count) return;

    const uint k = results.length;
    const long origin = row_origin(&results, row);
    UNROLL for (uint i = 0; i < DEPTH; i++) {
        const uint index = position_of(best.at[i]);
        uint place = i;
        if (!order.by_value) {
            place = 0;
            UNROLL for (uint j = 0; j < DEPTH; j++) place += j < k && position_of(best.at[j]) < index;
        }
        if (i < k) store_winner(values, indices, origin + axis_offset(results.along, place), &line, index, order);
    }
}
