// One pass along an axis that is not the innermost. An item sums whole vectors of neighbouring elements.
#include "blend.h"
#include "offset_table.h"

#define BATCH 4  // loads in flight

// The rows of the table are the outputs, and their `from` leads to the first tap.
kernel GROUP_OF(GROUP) void blend_vectors(
    Source x, Target y, PostTable post, OffsetTable table, global const uint *restrict lanes, Grid grid,
    Weights weights, uint taps, uint tap_step
) {
    uint plane = get_global_id(0);
    const uint column = take_digit(&plane, grid.columns), row = take_digit(&plane, grid.chunks);
    if (plane >= grid.planes) return;
    const OffsetEntry start = add_entries(column_entry(table, &grid, column), plane_entry(table, &grid, plane));
    const OffsetEntry entry = add_entries(start, row_entry(table, &grid, row));
    const uint from = entry.from + lanes[vector_of(&grid, entry)];

    Value sums[VECTOR];
    UNROLL for (int i = 0; i < VECTOR; i++) sums[i] = NO_TAPS;
    for (uint tap = 0; tap < taps; tap += BATCH) {
        Pack loaded[BATCH];
        Value weight[BATCH];
        UNROLL for (int k = 0; k < BATCH; k++) {
            loaded[k] = load_vector(SRC, VECTOR, x, &grid, from + min(tap + k, taps - 1) * tap_step);
            weight[k] = tap + k < taps ? weights[(tap + k) * grid.rows + row] : 0;
        }
        UNROLL for (int k = 0; k < BATCH; k++) {
            UNROLL for (int i = 0; i < VECTOR; i++) {
                sums[i] = add_tap(sums[i], weight[k], value_of(pack_get(SRC, &loaded[k], i)));
            }
        }
    }
    Pack done = zero_pack();
    UNROLL for (int i = 0; i < VECTOR; i++) {
        pack_put(DST, &done, i, finish_sum(sums[i], post, feature_of(&grid, entry, i)));
    }
    store_vector(DST, y, &grid, entry, done);
}
