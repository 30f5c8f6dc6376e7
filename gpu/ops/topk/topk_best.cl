// k = 1 in long rows. A work-group finds the best entry of a part of a row, and a second launch the best of the parts.
#include "topk.h"

#define FAN_IN 16

typedef struct {
    Entry items[GROUP], fans[GROUP / FAN_IN];
} Contest;

// The whole work-group calls this, and item 0 gets the result.
INLINE Entry best_of_items(Entry own, local Contest *contest) {
    const uint item = get_local_id(0);
    contest->items[item] = own;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item < GROUP / FAN_IN) {
        UNROLL_ON_GPU for (int i = GROUP / FAN_IN; i < GROUP; i += GROUP / FAN_IN) own =
            better(own, contest->items[item + i]);
        contest->fans[item] = own;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item == 0) {
        UNROLL_ON_GPU for (int i = 1; i < GROUP / FAN_IN; i++) own = better(own, contest->fans[i]);
    }
    return own;
}

kernel GROUP_OF(GROUP) void topk_best_of_part(
    Source x, global Entry *bests, Rows rows, Order order, Divisor parts, uint part_length
) {
    local Contest contest;
    uint row = get_group_id(0);
    const uint start = take_digit(&row, parts) * part_length;
    const Line line = line_of(x, &rows, row, order);
    const uint end = min(start + part_length, line.length);
    Entry best = NO_ENTRY;
    for (uint first = start + get_local_id(0) * PACK; first < end; first += GROUP * PACK) {
        const Pack pack = load_elements(&line, first);
        UNROLL_ON_GPU for (int i = 0; i < PACK; i++) best = better(best, entry_of(key_in(&line, &pack, i), first + i));
    }
    best = best_of_items(best, &contest);
    if (get_local_id(0) == 0) bests[get_group_id(0)] = best;
}

kernel GROUP_OF(GROUP) void topk_best_of_row(
    Source x, Target values, Target indices, global const Entry *bests, Rows rows, Rows results, Order order, uint parts
) {
    local Contest contest;
    const uint row = get_group_id(0);
    const Line line = line_of(x, &rows, row, order);
    const long place = row_origin(&results, row) + axis_offset(results.along, 0);
    Entry best = NO_ENTRY;
    for (uint part = get_local_id(0); part < parts; part += GROUP) best = better(best, bests[row * parts + part]);
    best = best_of_items(best, &contest);
    if (get_local_id(0) == 0) store_winner(values, indices, place, &line, position_of(best), order);
}
