// The passes along an inner, a middle and an outer axis in one, for windows of TAPS. An item keeps its vector and
// marches along the outer axis. It holds the window's slices in registers, already blended along the other axes, and
// makes a new one only when the window moves on. With two axes, MIDDLE_TAPS is 1 and there is no middle pass.
//
// A line's taps come in LOADS loads, in one of three ways:
#define PACKED 0  // each is a whole vector, and the lanes share their weights
#define DOUBLED 1  // single elements; the window moves on by one at every second lane, first at lane 2 - PHASE
#define SCATTERED 2  // single elements, each for one lane
#include "blend.h"
#include "offset_table.h"

#define OWN_WEIGHTS (READS == PACKED ? 1 : VECTOR)

typedef struct {
    uint middle_step, outer_step, inner_outputs, middle_outputs;
} Steps;

typedef struct {
    uint from[LOADS];
    Value inner[OWN_WEIGHTS][TAPS], middle[MIDDLE_TAPS];
} Stencil;

typedef struct {
    Pack lines[MIDDLE_TAPS][LOADS];
} Loaded;

INLINE void load_slice(Loaded *loaded, Source x, const Stencil *stencil, const Steps *steps, uint index) {
    UNROLL for (int line = 0; line < MIDDLE_TAPS; line++) {
        const Source start = x + (ulong)(index * steps->outer_step + line * steps->middle_step) * SIZE_OF(SRC);
        UNROLL for (int j = 0; j < LOADS; j++) {
            loaded->lines[line][j] = load_aligned(SRC, READS == PACKED ? VECTOR : 1, start, stencil->from[j]);
        }
    }
}

INLINE Value blend_lane(const Loaded *loaded, const Stencil *stencil, int i) {
    Value slice = NO_TAPS;
    UNROLL for (int line = 0; line < MIDDLE_TAPS; line++) {
        Value sum = NO_TAPS;
        UNROLL for (int k = 0; k < TAPS; k++) {
            const int j = k + (READS == PACKED ? 0 : READS == DOUBLED ? (i + PHASE) / 2 : i * TAPS);
            const Value tap = value_of(pack_get(SRC, &loaded->lines[line][j], READS == PACKED ? i : 0));
            sum = add_tap(sum, stencil->inner[i % OWN_WEIGHTS][k], tap);
        }
        slice = MIDDLE_TAPS == 1 ? sum : add_tap(slice, stencil->middle[line], end_pass(sum));
    }
    return end_pass(slice);
}

// A row's `from` is the index of its first tap. An entry's inner and middle outputs are in `outputs`, and a lane adds
// to the inner one what `lane_outputs` has.
kernel GROUP_OF(ITEMS) void blend_march(
    Source x, Target y, PostTable post, OffsetTable table, global const uint *restrict loads, Grid grid,
    global const uint2 *restrict outputs, global const uint *restrict lane_outputs, Weights inner, Weights middle,
    Weights outer, Steps steps
) {
    uint plane = get_global_id(0);
    const uint column = take_digit(&plane, grid.columns), first_row = take_digit(&plane, grid.chunks) * grid.depth;
    if (plane >= grid.planes) return;
    const OffsetEntry start = add_entries(column_entry(table, &grid, column), plane_entry(table, &grid, plane));
    const uint2 output = outputs[column] + outputs[grid.columns.value + grid.rows + plane];
    const uint vector = vector_of(&grid, start);

    Stencil stencil;
    UNROLL for (int j = 0; j < LOADS; j++) stencil.from[j] = start.from + loads[vector * LOADS + j];
    UNROLL for (int i = 0; i < OWN_WEIGHTS; i++) {
        const uint own = output.x + lane_outputs[vector * VECTOR + i];
        UNROLL for (int k = 0; k < TAPS; k++) stencil.inner[i][k] = inner[k * steps.inner_outputs + own];
    }
    UNROLL for (int k = 0; k < MIDDLE_TAPS; k++) stencil.middle[k] = middle[k * steps.middle_outputs + output.y];

    Value window[TAPS][VECTOR] = {{0}};
    uint held = -TAPS;  // the index of the window's first slice
    for (uint row = first_row; row < min(first_row + grid.depth, grid.rows); row++) {
        const OffsetEntry own = row_entry(table, &grid, row);
        Value weights[TAPS];
        UNROLL for (int k = 0; k < TAPS; k++) weights[k] = outer[k * grid.rows + row];
        ROLLED for (uint missing = min(own.from - held, (uint)TAPS); missing; missing--) {
            Loaded loaded;
            load_slice(&loaded, x, &stencil, &steps, own.from + TAPS - missing);
            UNROLL for (int i = 0; i < VECTOR; i++) {
                UNROLL for (int k = 1; k < TAPS; k++) window[k - 1][i] = window[k][i];
                window[TAPS - 1][i] = blend_lane(&loaded, &stencil, i);
            }
        }
        held = own.from;
        const OffsetEntry entry = {0, start.to + own.to, start.lane, start.feature + (POST_OWN ? own.feature : 0)};
        Pack done = zero_pack();
        UNROLL for (int i = 0; i < VECTOR; i++) {
            Value sum = NO_TAPS;
            UNROLL for (int k = 0; k < TAPS; k++) sum = add_tap(sum, weights[k], window[k][i]);
            pack_put(DST, &done, i, finish_sum(sum, post, feature_of(&grid, entry, i)));
        }
        store_vector(DST, y, &grid, entry, done);
    }
}
