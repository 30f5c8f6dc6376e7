// The producer of gemm_pipelined.cl: one item fills the ring. `maps` are those of the activations and of float weights.
// Of the activations it copies `tile_rows` lines. The others keep whatever they held, and their sums go unused.
#include "gemm_pipelined_stage.h"
#include "tensor_map.h"

#define MAPS (CODE_BITS ? 1 : 2)

typedef struct {
    global const TensorMap *maps;
    global const uchar *a, *weights, *qparams;  // the tile's matrices; of compressed weights, its first block
    uint row, column;
} Loader;

INLINE Loader loader_of(
    global const TensorMap *maps, Source a, Source weights, const GemmArgs *args, const Matrix *qparams,
    const Tile *tile
) {
    Loader loader = {maps, a + 2 * matrix_offset(&args->a, tile, 0, 0), 0, 0, tile->row, tile->column};
#if CODE_BITS
    loader.weights = weights + matrix_offset(&args->weights, tile, tile->column / BLOCK, 0);
    loader.qparams = weights + matrix_offset(qparams, tile, tile->column / BLOCK, 0);
#else
    loader.weights = weights + 2 * matrix_offset(&args->weights, tile, 0, 0);
#endif
    return loader;
}

#if CODE_BITS
// The codes past k, and the blocks past the last column, are left out.
INLINE void load_stage(
    local uchar *to, local Mbarrier *full, const Loader *at, const GemmArgs *args, const Matrix *qparams, uint stage
) {
    const uint k = stage * PANELS * PANEL, last = min(k + PANELS * PANEL, args->depth) - 1;
    const uint panels = (last - k) / PANEL + 1, group = quotient(k, args->group_size);
    const uint qparams_bytes = (quotient(last, args->group_size) + 1 - group) * GROUP_BYTES;
    const uint blocks = min((args->columns - at->column - 1) / BLOCK + 1, (uint)WIDTH / BLOCK);
    arrive_expecting(full, PANELS * LINE_BYTES * args->tile_rows + blocks * (panels * BLOCK_BYTES + qparams_bytes));
    global const uchar *codes = at->weights + (long)stage * PANELS * BLOCK_BYTES;
    global const uchar *scales = at->qparams + (long)group * GROUP_BYTES;
    UNROLL for (int block = 0; block < WIDTH / BLOCK; block++, codes += args->weights.row, scales += qparams->row) {
        if (block >= blocks) break;
        local uchar *own = to + WEIGHTS_START + block * BLOCK_ROOM;
        copy_run(own, codes, panels * BLOCK_BYTES, full);
        copy_run(own + PANELS * BLOCK_BYTES, scales, qparams_bytes, full);
    }
    UNROLL for (int panel = 0; panel < PANELS; panel++) {
        copy_tile(to + panel * ROWS_BYTES, at->maps, at->a, k + panel * PANEL, at->row, full);
    }
}
#else
INLINE void load_stage(
    local uchar *to, local Mbarrier *full, const Loader *at, const GemmArgs *args, const Matrix *qparams, uint stage
) {
    arrive_expecting(full, PANELS * (LINE_BYTES * args->tile_rows + COLUMNS_BYTES));
    UNROLL for (int panel = 0; panel < PANELS; panel++) {
        const uint k = (stage * PANELS + panel) * PANEL;
        local uchar *columns = to + WEIGHTS_START + panel * COLUMNS_BYTES;
        if (!TRANSPOSED) copy_tile(columns, at->maps + 1, at->weights, k, at->column, full);
        UNROLL for (int column = 0; column < (TRANSPOSED ? WIDTH : 0); column += PANEL) {
            copy_tile(columns + column * LINE_BYTES, at->maps + 1, at->weights, at->column + column, k, full);
        }
        copy_tile(to + panel * ROWS_BYTES, at->maps, at->a, k, at->row, full);
    }
}
#endif

#if PTX
#define EARLY_BYTES 65536u  // more takes longer than the earlier kernel leaves

// Items from 0 to `items` fetch the first of a tile's weights into the L2 cache, while earlier kernels still run.
INLINE void prefetch_weights(const Loader *at, const GemmArgs *args, uint item, uint items) {
    const uint columns = min(args->columns - at->column, (uint)WIDTH);
#if CODE_BITS
    const uint lines = (columns - 1) / BLOCK + 1;
    const uint bytes = min((args->depth - 1) / PANEL + 1, EARLY_BYTES / (WIDTH / BLOCK * BLOCK_BYTES)) * BLOCK_BYTES;
    const long step = args->weights.row;
    global const uchar *from = at->weights;
#else
    const uint depth = min(args->depth, EARLY_BYTES / (2 * WIDTH));
    const uint lines = TRANSPOSED ? depth : columns, bytes = (TRANSPOSED ? columns : depth) / 8 * 16;
    const long step = 2 * (TRANSPOSED ? args->weights.column : args->weights.row);
    global const uchar *from = at->weights + 2 * at->column * args->weights.row;
#endif
    ROLLED for (uint line = item; line < lines && bytes; line += items) prefetch_bulk_to_l2(from + line * step, bytes);
}
#endif
