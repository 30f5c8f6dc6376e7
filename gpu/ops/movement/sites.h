// Where an item works, as the sum of a few table entries. sites.py makes the tables.
#include "addressing.h"

typedef struct __attribute__((aligned(16))) {
    uint from, to;
    uint lane;  // the index of the item's first element along the axis of the vectors
    uint feature;  // and above it, how many axes put the site in the pads or in tail lanes
} Site;

typedef global const Site *restrict Sites;

#define FEATURE_MASK 0x03FFFFFFu
#define PADS_MASK 0x1C000000u
#define TAILS_MASK 0xE0000000u

typedef struct {
    Divisor columns, chunks;
    uint rows, planes;
    uint lanes, written_lanes;  // along the axis of the vectors
    uint vectors, source_size, depth, unused;
} Grid;

INLINE Site site_sum(Site a, Site b) {
    const Site sum = {a.from + b.from, a.to + b.to, a.lane + b.lane, a.feature + b.feature};
    return sum;
}

INLINE Site site_at(Sites sites, uint index) {
    const uint4 entry = ((global const uint4 *)sites)[index];
    const Site site = {entry.x, entry.y, entry.z, entry.w};
    return site;
}

// The tables lie one after the other.
INLINE Site column_site(Sites sites, const Grid *grid, uint column) { return site_at(sites, column); }
INLINE Site row_site(Sites sites, const Grid *grid, uint row) { return site_at(sites, grid->columns.value + row); }
INLINE Site plane_site(Sites sites, const Grid *grid, uint plane) {
    return site_at(sites, grid->columns.value + grid->rows + plane);
}

// Vectors of tail lanes borrow the place of the last real one.
INLINE uint vector_of(const Grid *grid, Site site) { return min(site.lane / VECTOR, grid->vectors - 1); }

// What lies behind the real lanes is read along with them, as far as the buffer goes.
INLINE Pack load_vector(int dtype, int n, Source x, const Grid *grid, uint from) {
    if (ALIGNED) return load_aligned(dtype, n, x, from);
    if (from + n <= grid->source_size) return load_whole(dtype, n, x, from);
    Pack pack = zero_pack();
    ROLLED for (uint i = grid->source_size; i > from; i--)
        pack_push(dtype, n, &pack, load_bits(dtype, x, i - 1));
    return pack;
}

INLINE void store_vector(int dtype, Target y, const Grid *grid, Site site, Pack pack) {
    const int real = site.feature & TAILS_MASK ? 0 : (int)(grid->lanes - site.lane);
    const int writable = grid->written_lanes - site.lane;
    if (real < VECTOR) pack_truncate(dtype, VECTOR, &pack, real);
    if (writable >= VECTOR && is_aligned(dtype, VECTOR, site.to)) {
        store_aligned(dtype, VECTOR, y, site.to, pack);
        return;
    }
    ROLLED for (int i = 0; i < min(writable, VECTOR); i++)
        store_bits(dtype, y, site.to + i, pack_pop(dtype, VECTOR, &pack));
}

// With LANES_ARE_FEATURES, lanes past the last feature borrow its post-op parameters.
INLINE uint feature_of(const Grid *grid, Site site, int i) {
    return LANES_ARE_FEATURES ? min(site.lane + i, grid->lanes - 1) : site.feature & FEATURE_MASK;
}
