// A producer for gemm_pipelined.cl: one item fills the ring by tensor maps.
#include "gemm_pipelined_stage.h"
#include "tensor_map.h"

#define PRODUCER_ARRIVALS 1
#define PRODUCER_REGISTERS (SUMS > 128 ? 24 : 40)
#define SHARE_LINES ((TRANSPOSED ? PANEL : WIDTH) / CLUSTER)  // of the weights, which one work-group fetches for all

INLINE bool is_loading_warp(void) { return warp_uniform(get_local_id(0) / WARP) == CONSUMERS * WARPGROUP / WARP; }

// A work-group's map of the activations, which that of the weights follows.
INLINE global uchar *own_maps(global uchar *maps) {
    return maps + (-(size_t)maps & (TENSOR_MAP_BYTES - 1)) + get_group_id(0) * 2 * TENSOR_MAP_BYTES;
}

INLINE void make_maps(global uchar *maps, local uchar *drafts, const GemmArgs *args, Source a, Source weights) {
    MappedMatrix matrix = {a + 2 * args->a.base, 2 * args->a.row, args->depth, args->rows, HEIGHT};
    if (get_local_id(0) % WARP == 1) {
        matrix.start = weights + 2 * args->weights.base, matrix.tile_lines = SHARE_LINES;
        matrix.line_bytes = 2 * (TRANSPOSED ? args->weights.column : args->weights.row);
        matrix.length = TRANSPOSED ? args->columns : args->depth;
        matrix.lines = TRANSPOSED ? args->depth : args->columns;
    }
    make_tensor_maps(2, own_maps(maps), drafts, matrix);
}

typedef struct {
    global const uchar *maps;
    uint row, column, a_at, weights_at;  // the last two in steps of 16 bytes
} Loader;

INLINE Loader loader_of(global uchar *maps, const GemmArgs *args, const Tile *tile) {
    const Loader loader = {
        own_maps(maps),
        tile->row,
        tile->column,
        (matrix_offset(&args->a, tile, 0, 0) - args->a.base) >> 3,
        (matrix_offset(&args->weights, tile, 0, 0) - args->weights.base) >> 3,
    };
    return loader;
}

INLINE void copy_share(local uchar *to, local Mbarrier *full, const Loader *at, uint k, uint share, bool is_for_all) {
    global const uchar *map = at->maps + TENSOR_MAP_BYTES;
    const uint line = share * SHARE_LINES;
    to += ROWS_BYTES + line * LINE_BYTES;
    if (!TRANSPOSED) copy_tile(to, map, k, at->column + line, at->weights_at, full, is_for_all);
    UNROLL for (int column = 0; column < (TRANSPOSED ? WIDTH : 0); column += PANEL) {
        copy_tile(to + column * LINE_BYTES, map, at->column + column, k + line, at->weights_at, full, is_for_all);
    }
}

// The whole warp calls this.
INLINE void fill_slot(local uchar *to, local Mbarrier *full, const Loader *loader, uint stage) {
    if (is_elected()) {
        arrive_expecting(full, STAGE_BYTES);
        UNROLL for (int panel = 0; panel < PANELS; panel++, to += PANEL_BYTES) {
            const uint k = (stage * PANELS + panel) * PANEL;
            if (cluster_size() > 1) copy_share(to, full, loader, k, (uint)get_group_id(0) % CLUSTER, true);
            else UNROLL for (int share = 0; share < CLUSTER; share++) copy_share(to, full, loader, k, share, false);
            copy_tile(to, loader->maps, k, loader->row, loader->a_at, full, false);
        }
    }
    if (PTX) warp_barrier();
}
