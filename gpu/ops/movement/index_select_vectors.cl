// An item writes VECTOR neighbouring elements in each of DEPTH rows. They are neighbours in the input too, each
// taken REPEAT times; or, where REPEAT is 0, each lies at its own offset in `lanes`.
#include "index_select.h"
#include "offset_table.h"

#define IN_PADS 0xFFFFFFFFu
#define OFFSETS (REPEAT ? 1 : VECTOR)

// No load waits behind a branch: what lies in the pads is read from somewhere else, and then dropped.
INLINE Pack select_vector(Source x, const uint *offsets, const Grid *grid, uint from) {
    Pack selected = zero_pack();
#if REPEAT
    const Pack loaded = load_vector(SRC, VECTOR / REPEAT, x, grid, from + offsets[0]);
    if (REPEAT == 1) return loaded;
    UNROLL for (int i = 0; i < VECTOR; i++) pack_put(SRC, &selected, i, pack_get(SRC, &loaded, i / REPEAT));
#else
    UNROLL for (int i = 0; i < VECTOR; i++) {
        const bool is_real = offsets[i] != IN_PADS;
        pack_put(SRC, &selected, i, load_bits(SRC, x, from + (is_real ? offsets[i] : 0)) & -(ulong)is_real);
    }
#endif
    return selected;
}

kernel GROUP_OF(GROUP) void index_select_vectors(
    Source x, Target y, PostTable post, OffsetTable table, global const uint *restrict lanes, Grid grid
) {
    uint plane = get_global_id(0);
    const uint column = take_digit(&plane, grid.columns), first_row = take_digit(&plane, grid.chunks) * DEPTH;
    if (plane >= grid.planes) return;
    const OffsetEntry start = add_entries(column_entry(table, &grid, column), plane_entry(table, &grid, plane));
    uint offsets[OFFSETS];
    UNROLL for (int i = 0; i < OFFSETS; i++) offsets[i] = lanes[i * grid.vectors + vector_of(&grid, start)];

    OffsetEntry own[DEPTH];
    Pack selected[DEPTH];
    UNROLL for (int k = 0; k < DEPTH; k++) {
        own[k] = add_entries(start, row_entry(table, &grid, min(first_row + k, grid.rows - 1)));
        selected[k] = select_vector(x, offsets, &grid, own[k].from);
    }
    UNROLL for (int k = 0; k < DEPTH; k++) {
        if (own[k].feature & PADS_MASK) selected[k] = zero_pack();
        Pack done = PATH == COPY ? selected[k] : zero_pack();
        UNROLL for (int i = 0; i < (PATH == COPY ? 0 : VECTOR); i++) {
            pack_put(
                DST, &done, i, finish_selected(pack_get(SRC, &selected[k], i), post, feature_of(&grid, own[k], i))
            );
        }
        if (first_row + k < grid.rows) store_vector(DST, y, &grid, own[k], done);
    }
}
