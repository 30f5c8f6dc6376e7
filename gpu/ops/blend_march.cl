// The passes along an inner, a middle and an outer axis in one, for windows of TAPS. An item keeps its vector and
// marches along the outer axis. It holds the window's slices in registers, already blended along the other axes, and
// makes a new one only when the window moves on. With two axes, MIDDLE_TAPS is 1 and there is no middle pass.
//
// With ACROSS, the vectors run along the inner axis, so each lane has its own taps. Otherwise the lanes share them.
#include "blend.h"
#include "sites.h"

#define OWN (ACROSS ? VECTOR : 1)

typedef struct {
    uint inner_step, middle_step, outer_step, inner_outputs, middle_outputs, unused;
} Steps;

typedef struct {
    uint from[OWN];
    Value inner[OWN][TAPS], middle[MIDDLE_TAPS];
} Stencil;

INLINE void blend_line(Value *sums, Source x, const Grid *grid, const Stencil *stencil, uint origin, uint step) {
    UNROLL for (int i = 0; i < VECTOR; i++) sums[i] = NO_TAPS;
    UNROLL for (int k = 0; k < TAPS; k++) {
#if ACROSS
        UNROLL for (int i = 0; i < VECTOR; i++) {
            const Source first = x + (ulong)(origin + stencil->from[i]) * SIZE_OF(SRC);
            sums[i] = add_tap(sums[i], stencil->inner[i][k], value_of(load_bits(SRC, first, UNIT_STEP ? k : k * step)));
        }
#else
        const Pack loaded = load_vector(SRC, VECTOR, x, grid, origin + stencil->from[0] + k * step);
        UNROLL for (int i = 0; i < VECTOR; i++)
            sums[i] = add_tap(sums[i], stencil->inner[0][k], value_of(pack_get(SRC, &loaded, i)));
#endif
    }
}

INLINE void blend_slice(Value *slice, Source x, const Grid *grid, const Stencil *stencil, const Steps *steps, uint at) {
    UNROLL for (int i = 0; i < VECTOR; i++) slice[i] = NO_TAPS;
    UNROLL for (int k = 0; k < MIDDLE_TAPS; k++) {
        Value line[VECTOR];
        blend_line(line, x, grid, stencil, at * steps->outer_step + k * steps->middle_step, steps->inner_step);
        UNROLL for (int i = 0; i < VECTOR; i++)
            slice[i] = MIDDLE_TAPS == 1 ? line[i] : add_tap(slice[i], stencil->middle[k], end_pass(line[i]));
    }
    UNROLL for (int i = 0; i < VECTOR; i++) slice[i] = end_pass(slice[i]);
}

// A row's `from` is the index of its first tap. `outputs` has the inner and the middle output of each site. With
// ACROSS, the inner weights are listed by lane.
kernel GROUP_OF(GROUP) void blend_march(
    Source x, Target y, PostTable post, Sites sites, global const uint *restrict lanes, Grid grid,
    global const uint2 *restrict outputs, Weights inner, Weights middle, Weights outer, Steps steps
) {
    uint plane = get_global_id(0);
    const uint column = take_digit(&plane, grid.columns), first_row = take_digit(&plane, grid.chunks) * grid.depth;
    if (plane >= grid.planes) return;
    const Site start = site_sum(column_site(sites, &grid, column), plane_site(sites, &grid, plane));
    const uint2 output = outputs[column] + outputs[grid.columns.value + grid.rows + plane];
    const uint vector = min(start.lane, grid.lanes - 1) / VECTOR;

    Stencil stencil;
    UNROLL for (int i = 0; i < OWN; i++) {
        stencil.from[i] = start.from + lanes[vector * OWN + i];
        UNROLL for (int k = 0; k < TAPS; k++)
            stencil.inner[i][k] = inner[k * steps.inner_outputs + (ACROSS ? vector * VECTOR + i : output.x)];
    }
    UNROLL for (int k = 0; k < MIDDLE_TAPS; k++) stencil.middle[k] = middle[k * steps.middle_outputs + output.y];

    Value window[TAPS][VECTOR] = {{0}};
    uint held = -TAPS;  // the index of the window's first slice
    for (uint row = first_row; row < min(first_row + grid.depth, grid.rows); row++) {
        const Site own = row_site(sites, &grid, row);
        Value weights[TAPS];
        UNROLL for (int k = 0; k < TAPS; k++) weights[k] = outer[k * grid.rows + row];
        _Pragma("unroll 1") for (uint missing = min(own.from - held, (uint)TAPS); missing; missing--) {
            UNROLL for (int k = 1; k < TAPS; k++) {
                UNROLL for (int i = 0; i < VECTOR; i++) window[k - 1][i] = window[k][i];
            }
            blend_slice(window[TAPS - 1], x, &grid, &stencil, &steps, own.from + TAPS - missing);
        }
        held = own.from;
        const Site site = site_sum(start, own);
        Pack done = zero_pack();
        UNROLL for (int i = 0; i < VECTOR; i++) {
            Value sum = NO_TAPS;
            UNROLL for (int k = 0; k < TAPS; k++) sum = add_tap(sum, weights[k], window[k][i]);
            pack_put(DST, &done, i, finish_sum(sum, post, feature_of(&grid, site, i)));
        }
        store_vector(DST, VECTOR, y, &grid, site, done);
    }
}
