// The input's rows become the output's columns. A work-group turns a square tile round in local memory. It reads runs
// of READ_RUN neighbours, and writes runs of WRITE_RUN; both are aligned, and never cross the end of a row.
#include "dependent_launch.h"
#include "transform.h"

#define ITEMS 128
#define SIDE 64
#define SWIZZLE (READ_RUN > WRITE_RUN ? READ_RUN : WRITE_RUN)

// Rows and columns are those of the input. The walks lead to each plane of them.
typedef struct {
    Walk source, target;
    long source_row_step, target_column_step;
    Divisor row_tiles, column_tiles;
    uint rows, columns;
    uint ahead;
} TransposeArgs;

// The runs of one column would otherwise all start in the same bank.
INLINE uint slot_of(uint row, uint column) { return row * SIDE + (column ^ row / WRITE_RUN * SWIZZLE % SIDE); }

kernel GROUP_OF(ITEMS) void transpose_tiles(Source x, Target y, PostTable post, TransposeArgs args) {
    local uint4 staged[SIDE * SIDE * SIZE_OF(DST) / 16];
    local uchar *tile = (local uchar *)staged;
    uint plane = get_group_id(0);
    const uint first_row = take_digit(&plane, args.row_tiles) * SIDE;
    const uint first_column = take_digit(&plane, args.column_tiles) * SIDE;
    const int rows = args.rows - first_row, columns = args.columns - first_column;

#define READS (SIDE * SIDE / READ_RUN / ITEMS)
    int row = get_local_id(0) * READ_RUN / SIDE, column = get_local_id(0) * READ_RUN % SIDE;
    const long source = walk_offset(args.source, plane) + (first_row + row) * args.source_row_step;
    global const uchar *from = x + (source + first_column + column) * SIZE_OF(SRC);
    int left = column < columns ? rows - row : 0;
    fetch_ahead(x, args.ahead);
    begin_reading();
    Pack runs[READS];
    UNROLL_ON_GPU for (int k = 0; k < READS; k++) {
        runs[k] = zero_pack();
        if (k * (SIDE / READS) < left) runs[k] = load_aligned(SRC, READ_RUN, from, 0);
        from += SIDE / READS * SIZE_OF(SRC) * args.source_row_step;
    }
    const Step step = load_step(0, 0, post, 0);
    UNROLL_ON_GPU for (int k = 0; k < READS; k++) {
        const Pack run = transform_run(READ_RUN, runs[k], &step);
        store_local(DST, READ_RUN, tile, slot_of(row + k * (SIDE / READS), column), run);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

#define WRITES (SIDE * SIDE / WRITE_RUN / ITEMS)
    column = get_local_id(0) * WRITE_RUN / SIDE, row = get_local_id(0) * WRITE_RUN % SIDE;
    const long target = walk_offset(args.target, plane) + (first_column + column) * args.target_column_step;
    global uchar *to = y + (target + first_row + row) * SIZE_OF(DST);
    left = row < rows ? columns - column : 0;
    UNROLL_ON_GPU for (int k = 0; k < WRITES; k++) {
        const int across = k * (SIDE / WRITES);
        ulong each[WRITE_RUN];
        UNROLL for (int i = 0; i < WRITE_RUN; i++) {
            const Pack one = load_local(DST, 1, tile, slot_of(row, column + across) + i * SIDE);
            each[i] = pack_get(DST, &one, 0);
        }
        if (across < left) store_aligned(DST, WRITE_RUN, to, 0, pack_of(DST, WRITE_RUN, each));
        to += SIDE / WRITES * SIZE_OF(DST) * args.target_column_step;
    }
}
