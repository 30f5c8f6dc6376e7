// How the tiled kernels take their sums through the epilogue and store them. Rows count from the tile's first.
#include "gemm_tiles.h"

INLINE void zero_tile(const GemmArgs *args, const Tile *tile, int width, Target y) {
    ROLLED for (uint i = get_local_id(0); i < tile->rows * width; i += get_local_size(0)) {
        const uint column = tile->column + i % width;
        if (column < args->columns) store_bits(DST, y, matrix_offset(&args->y, tile, tile->row + i / width, column), 0);
    }
}

// Up to four neighbouring columns of the output, with all that is the same in each row of a tile.
typedef struct {
    Finish finishes[4];
    long bias_at, residual_at, y_at;
    int count;
} Columns;

INLINE void load_bias(Columns *own, const GemmArgs *args, Source bias, uint row) {
    UNROLL for (int i = 0; i < 4; i++) {
        const long at = own->bias_at + row * args->bias.row + i * args->bias.column;
        set_bias(&own->finishes[i], bias && i < own->count ? load_bits(BIAS_TYPE, bias, at) : 0);
    }
}

INLINE Columns columns_at(int n, const GemmArgs *args, const Tile *tile, uint column, Source bias, PostTable post) {
    Columns own;
    own.count = clamp((int)(args->columns - column), 0, n);
    own.bias_at = matrix_offset(&args->bias, tile, tile->row, column);
    own.residual_at = matrix_offset(&args->residual, tile, tile->row, column);
    own.y_at = matrix_offset(&args->y, tile, tile->row, column);
    UNROLL for (int i = 0; i < n; i++) own.finishes[i].post = post_load(post, min(column + i, args->columns - 1));
    load_bias(&own, args, bias, 0);
    return own;
}

// Zeros without a residual, and for a row past the tile.
INLINE Pack
load_residual(int n, const Columns *own, const GemmArgs *args, const Tile *tile, uint row, Source residual) {
    if (!HAS_RESIDUAL || row >= tile->rows) return zero_pack();
    return load_pack(RESIDUAL, n, residual, own->residual_at + row * args->residual.row, own->count);
}

// `addends` are what load_residual gave for this row.
INLINE void store_columns(
    int n, Columns *own, const GemmArgs *args, uint row, const uint *sums, Pack addends, Source bias, Target y
) {
    if (BIAS_BY_ROW) load_bias(own, args, bias, row);
    Pack pack = zero_pack();
    UNROLL for (int i = 0; i < n; i++)
        pack_put(DST, &pack, i, finish_sum(sum_of(sums[i]), own->finishes[i], pack_get(RESIDUAL, &addends, i)));
    store_pack(DST, n, y, own->y_at + row * args->y.row, own->count, pack);
}
