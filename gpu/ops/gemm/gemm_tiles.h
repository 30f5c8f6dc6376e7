// How work-groups find their tile of a product, and the scales and zero points of its weights.
#include "gemm.h"
#include "scan.h"

#define BATCH_RANK (MAX_RANK - 2)

typedef struct {
    long base, batch[BATCH_RANK], row, column;
} Matrix;

typedef struct {
    Matrix a, weights, scales, zeros, bias, residual, y;
    Offsets offsets;
    Divisor batch[BATCH_RANK], group_size, row_tiles, column_tiles;
    uint rows, columns, depth, tile_rows;  // the last is for gemm_schedule.h
    int zero_point, unused;
} GemmArgs;

typedef struct {
    uint batch[BATCH_RANK], row, rows, column;
    bool is_spare;  // its rows belong to no expert
} Tile;

INLINE long matrix_offset(const Matrix *matrix, const Tile *tile, uint row, uint column) {
    long offset = matrix->base + row * matrix->row + column * matrix->column;
    UNROLL for (int axis = 0; axis < BATCH_RANK; axis++) offset += tile->batch[axis] * matrix->batch[axis];
    return offset;
}

// The quantization parameters of a group of weights: its scale and zero point, as they lie in memory.
typedef struct {
    uint scale, zero;
} QParams;

typedef struct {
    long scales, zeros;
} QParamsRow;

// `column` may lie past the end.
INLINE QParamsRow qparams_row(const GemmArgs *args, const Tile *tile, uint column) {
    column = min(column, args->columns - 1);
    const QParamsRow row = {
        matrix_offset(&args->scales, tile, column, 0),
        matrix_offset(&args->zeros, tile, column, 0),
    };
    return row;
}

INLINE QParams load_qparams(const GemmArgs *args, QParamsRow row, uint group, Source scales, Source zeros) {
    const bool has_scales = CODE_BITS && ARITHMETIC != INTEGER;
    const QParams qparams = {
        has_scales ? load_bits(SCALE_TYPE, scales, row.scales + group * args->scales.column) : 0,
        CODE_BITS && zeros ? zeros[row.zeros + group * args->zeros.column] : 0,
    };
    return qparams;
}

// Part `number` of the rows from `start` to `end`. The parts are of about one height, and all but the last of whole 8s.
INLINE void take_rows(Tile *tile, int height, uint start, uint end, uint number) {
    const uint parts = (end - start + height - 1) / height, each = ((end - start - 1) / max(parts, 1u) + 8) / 8 * 8;
    tile->row = start + number * each;
    tile->rows = number < parts ? min(each, end - tile->row) : 0;
}

// Where an expert ends, and the next one; the last stands in for its own next. No branch comes between the loads.
INLINE uint2 ends_of(const GemmArgs *args, Source offsets, uint expert) {
    const uint count = args->offsets.count;
    long own = 0, next = 0;
    if (expert < count) {
        own = offset_at(offsets, args->offsets, expert);
        next = offset_at(offsets, args->offsets, min(expert + 1, count - 1));
    }
    return (uint2)(clamp(own, 0l, (long)args->rows), clamp(next, 0l, (long)args->rows));
}

// Work-groups take the tiles of a row of tiles, then the next rows of the expert or batch. A grouped GEMM launches as
// many as any offsets could need, and those left over find no rows. The whole work-group of `items` must call this,
// with twice that many `words`.
INLINE Tile find_tile(const GemmArgs *args, Source offsets, int height, int width, int items, local uint *words) {
    Tile tile;
    uint number = get_group_id(0);
    tile.column = take_digit(&number, args->column_tiles) * width;
    uint batch = number, last_end = 0, tiles = 0;
    number = take_digit(&batch, args->row_tiles);

    local uint *found = words + items + items / 16;
    const int each = items < 128 ? 2 : 1;  // experts for an item, so that the usual numbers take one round of loads
    uint first = 0;
    do {  // PoCL compiles all that follows twice after a loop with barriers that may be skipped
        if (PTX && !offsets) break;
        const uint expert = first + each * get_local_id(0);
        const uint2 ends = ends_of(args, offsets, expert);
        const uint given = ends.x, last = each > 1 ? ends.y : 0;
        const uint start = scan_before(true, items, max(given, last), &last_end, words);
        const uint middle = max(start, given), end = max(middle, last);
        const uint lower = (middle - start + height - 1) / height, own = lower + (end - middle + height - 1) / height;
        const uint within = number - scan_before(false, items, own, &tiles, words);
        if (within < lower) found[0] = expert, found[1] = start, found[2] = middle, found[3] = within;
        else if (within < own) found[0] = expert + 1, found[1] = middle, found[2] = end, found[3] = within - lower;
    } while ((first += each * items) < args->offsets.count);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (number < tiles) batch = found[0], take_rows(&tile, height, found[1], found[2], found[3]);
    else take_rows(&tile, height, last_end, args->rows, number - tiles);
    tile.is_spare = offsets && number >= tiles;
    UNROLL for (int axis = BATCH_RANK - 1; axis >= 0; axis--) tile.batch[axis] = take_digit(&batch, args->batch[axis]);
    barrier(CLK_LOCAL_MEM_FENCE);
    return tile;
}
