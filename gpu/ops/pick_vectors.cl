// An item writes VECTOR neighbouring elements in each of DEPTH rows. They are neighbours in the input too, each
// taken REPEAT times; or, where REPEAT is 0, each lies at its own offset in `lanes`.
#include "pick.h"
#include "sites.h"

#define NO_LANE 0xFFFFFFFFu

INLINE Pack pick_vector(Source x, global const uint *restrict lanes, const Grid *grid, Site site) {
    Pack picked = zero_pack();
    if (site.feature & (PADS_MASK | TAILS_MASK) || site.lane >= grid->lanes) return picked;
#if REPEAT == 0
    UNROLL for (int i = 0; i < VECTOR; i++) {
        const uint offset = lanes[site.lane + i];
        if (offset != NO_LANE) pack_put(SRC, &picked, i, load_bits(SRC, x, site.from + offset));
    }
#else
    const Pack loaded = load_vector(SRC, VECTOR / REPEAT, x, grid, site.from + lanes[site.lane / VECTOR]);
    if (REPEAT == 1) return loaded;
    UNROLL for (int i = 0; i < VECTOR; i++) pack_put(SRC, &picked, i, pack_get(SRC, &loaded, i / REPEAT));
#endif
    return picked;
}

kernel GROUP_OF(GROUP) void pick_vectors(
    Source x, Target y, PostTable post, Sites sites, global const uint *restrict lanes, Grid grid
) {
    uint plane = get_global_id(0);
    const uint column = take_digit(&plane, grid.columns), first_row = take_digit(&plane, grid.chunks) * DEPTH;
    if (plane >= grid.planes) return;
    const Site start = site_sum(column_site(sites, &grid, column), plane_site(sites, &grid, plane));

    Site own[DEPTH];
    Pack picked[DEPTH];
    UNROLL for (int k = 0; k < DEPTH; k++) {
        own[k] = site_sum(start, row_site(sites, &grid, min(first_row + k, grid.rows - 1)));
        own[k].lane = start.lane;  // rows never move it, and can share their loads of `lanes`
        picked[k] = pick_vector(x, lanes, &grid, own[k]);
    }
    UNROLL for (int k = 0; k < DEPTH; k++) {
        Pack done = PATH == COPY ? picked[k] : zero_pack();
        UNROLL for (int i = 0; i < (PATH == COPY ? 0 : VECTOR); i++)
            pack_put(DST, &done, i, finish_picked(pack_get(SRC, &picked[k], i), post, feature_of(&grid, own[k], i)));
        if (first_row + k < grid.rows) store_vector(DST, VECTOR, y, &grid, own[k], done);
    }
}
