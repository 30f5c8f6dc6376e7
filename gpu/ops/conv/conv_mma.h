// The tables of conv_mma.cl. conv_mma.py packs them.
#include "addressing.h"
#include "async_copy.h"
#include "conv_mma_columns.h"

#define ITEMS (WARPGROUPS * WARPGROUP)
#define STEPS_AT_ONCE (PTX ? 3 : 1)

#if !PTX
// An emulation asks its arguments, and so needs fewer builds.
#define OUTPUT_IS_PACKED (args->packed_sides & 1)
#define RESIDUAL_IS_PACKED (args->packed_sides & 2)
#endif

// (z, y, x) within a tile, packed in fields of 7, 9 and 13 bits. The guard bit above each lets one subtraction
// compare all three.
typedef uint Coords;
#define GUARD_BITS 0x80802000u

INLINE bool is_at_least(Coords coords, Coords least) {
    return ((coords + GUARD_BITS - least) & GUARD_BITS) == GUARD_BITS;
}
INLINE bool is_below(Coords coords, Coords end) { return ((coords + GUARD_BITS - end) & GUARD_BITS) == 0; }

// Offsets in x count chunks of 16 bytes with LOADS_CHUNKS, and elements otherwise.
typedef struct __attribute__((aligned(16))) {
    long offset;
    Coords least, end;  // of the part that lies inside x
} Halo;

typedef struct __attribute__((aligned(16))) {
    long y_offset, residual_offset;
    Halo halo;
    Coords end;  // of the rows that exist
    uint is_real, unused[2];  // not in the tail lanes of the batch
} Tile;

// A place of the halo.
typedef struct __attribute__((aligned(8))) {
    Coords coords;
    int offset;
} Slot;

typedef struct __attribute__((aligned(16))) {
    Coords coords;
    int y_offset, residual_offset;
    uint slot;
} Row;

typedef struct __attribute__((aligned(16))) {
    uint first_input, first_step, taps, weights;  // the last in units of STEP_BYTES
} ColumnSet;

// Of its `written` columns the first `real` are features, and the rest tail lanes.
typedef struct __attribute__((aligned(16))) {
    Coords shortfall;  // its stride phase may end one row early
    uint feature, real, written;
    long y_offsets[RUN], residual_offsets[RUN];
} Run;

typedef struct {
    Axis feature;  // of x
    Divisor column_sets;
    uint tiles, workers, inputs, slices, stage_slices, depth, slots, slice_bytes, group_step, stage_bytes;
    uint zero_points, keeps_weights;  // whether all of the set's weights stay in local memory
    uint weights_at, stage_weight_bytes, slots_at, packed_sides;
    Row rows[8];  // an item's upper and lower row of each block, counted from its first
} MmaConvArgs;

typedef struct __attribute__((aligned(16))) {
    Tile tiles[MOST_TILES];
    Run runs[4 * RUNS];
    Finishes finishes;
    Mbarrier mbarriers[MOST_STAGES];
    ushort step_slots[MOST_STEPS + STEPS_AT_ONCE];  // where in a stage's halos each step finds row 0
} Tables;
