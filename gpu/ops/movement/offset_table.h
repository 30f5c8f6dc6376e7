// Where an item works, as the sum of a few table entries. offset_table.py makes the tables.
#include "addressing.h"

typedef struct __attribute__((aligned(16))) {
    uint from, to;
    uint lane;  // the index of the item's first element along the axis of the vectors
    uint feature;  // and above it, how many axes put the vector in the pads or in tail lanes
} OffsetEntry;

typedef global const OffsetEntry *restrict OffsetTable;

#define FEATURE_MASK 0x03FFFFFFu
#define PADS_MASK 0x1C000000u
#define TAILS_MASK 0xE0000000u

typedef struct {
    Divisor columns, chunks;
    uint rows, planes;
    uint lanes, written_lanes;  // along the axis of the vectors
    uint vectors, source_size, depth, unused;
} Grid;

INLINE OffsetEntry add_entries(OffsetEntry a, OffsetEntry b) {
    const OffsetEntry sum = {a.from + b.from, a.to + b.to, a.lane + b.lane, a.feature + b.feature};
    return sum;
}

INLINE OffsetEntry entry_at(OffsetTable table, uint index) {
    const uint4 words = ((global const uint4 *)table)[index];
    const OffsetEntry entry = {words.x, words.y, words.z, words.w};
    return entry;
}

// The tables lie one after the other.
INLINE OffsetEntry column_entry(OffsetTable table, const Grid *grid, uint column) { return entry_at(table, column); }
INLINE OffsetEntry row_entry(OffsetTable table, const Grid *grid, uint row) {
    return entry_at(table, grid->columns.value + row);
}
INLINE OffsetEntry plane_entry(OffsetTable table, const Grid *grid, uint plane) {
    return entry_at(table, grid->columns.value + grid->rows + plane);
}

// Vectors of tail lanes borrow the place of the last real one.
INLINE uint vector_of(const Grid *grid, OffsetEntry entry) { return min(entry.lane / VECTOR, grid->vectors - 1); }

// What lies behind the real lanes is read along with them, as far as the buffer goes.
INLINE Pack load_vector(int dtype, int n, Source x, const Grid *grid, uint from) {
    if (ALIGNED) return load_aligned(dtype, n, x, from);
    if (from + n <= grid->source_size) return load_whole(dtype, n, x, from);
    Pack pack = zero_pack();
    ROLLED for (uint i = grid->source_size; i > from; i--) pack_push(dtype, n, &pack, load_bits(dtype, x, i - 1));
    return pack;
}

INLINE void store_vector(int dtype, Target y, const Grid *grid, OffsetEntry entry, Pack pack) {
    const int real = entry.feature & TAILS_MASK ? 0 : (int)(grid->lanes - entry.lane);
    const int writable = grid->written_lanes - entry.lane;
    if (real < VECTOR) pack_truncate(dtype, VECTOR, &pack, real);
    if (writable >= VECTOR && is_aligned(dtype, VECTOR, entry.to)) {
        store_aligned(dtype, VECTOR, y, entry.to, pack);
        return;
    }
    ROLLED for (int i = 0; i < min(writable, VECTOR); i++) {
        store_bits(dtype, y, entry.to + i, pack_pop(dtype, VECTOR, &pack));
    }
}

// With LANES_ARE_FEATURES, lanes past the last feature borrow its post-op parameters.
INLINE uint feature_of(const Grid *grid, OffsetEntry entry, int i) {
    return LANES_ARE_FEATURES ? min(entry.lane + i, grid->lanes - 1) : entry.feature & FEATURE_MASK;
}
