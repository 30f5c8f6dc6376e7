// How gemm_pipelined.cl lays out a stage in local memory, and what its consumers know of a tile.
//
// A stage is PANELS panels of 64 values of k. First come the activations: panel by panel, a line of 128 swizzled bytes
// for each row of the tile. Float weights follow likewise, with a line for each column, or if TRANSPOSED with a line
// for each k, in squares of 64 columns. Compressed weights follow block by block: a block's codes as in
// gemm_fragments.h, and then the quantization parameters of the groups that the stage reaches.
#include "gemm_tiles.h"

#define MMA_A A_TYPE
#define MMA_B A_TYPE
#include "mma_sm90.h"
#include "ring.h"

#if PTX && !WGMMA
#error "this kernel needs wgmma"
#endif

#define PANEL 64
#define LINE_BYTES 128
#define ROWS_BYTES (HEIGHT * LINE_BYTES)
#define WEIGHTS_START (PANELS * ROWS_BYTES)
#define SQUARE_BYTES (PANEL * LINE_BYTES)
#define COLUMNS_BYTES (TRANSPOSED ? (WIDTH + PANEL - 1) / PANEL * SQUARE_BYTES : WIDTH * LINE_BYTES)
#define GROUP_BYTES (BLOCK * QPARAMS_BYTES)
#define BLOCK_ROOM (PANELS * (BLOCK_BYTES + STAGE_GROUPS * GROUP_BYTES))
#if CODE_BITS
#include "gemm_dequantize.h"
#define STAGE_BYTES ((WEIGHTS_START + WIDTH / BLOCK * BLOCK_ROOM + 1023) / 1024 * 1024)
#else
#define STAGE_BYTES (WEIGHTS_START + PANELS * COLUMNS_BYTES)
#endif

#define CHUNK_BYTES 2048
#define STAGING_BYTES (STAGED * CHUNK_BYTES)  // for the epilogue of each warp
#define STRIP_ROWS 64
#define CONSUMER_ITEMS (CONSUMERS * WARPGROUP)
#define WARP_ROWS (CODE_BITS ? HEIGHT : 16)
#define WARP_COLUMNS (CODE_BITS ? WIDTH / (CONSUMER_ITEMS / WARP) : WIDTH)
#define SUMS (WARP_ROWS * WARP_COLUMNS / WARP)  // of an item
#define STRIPS (WARP_COLUMNS / 16)  // of compressed weights, for each warp

INLINE uint stages_of(const GemmArgs *args) { return (args->depth - 1) / (PANELS * PANEL) + 1; }

INLINE bool has_panel(uint stage, uint panel, const GemmArgs *args) {
    return panel < PANELS && (stage * PANELS + panel) * PANEL < args->depth;
}

// Where a consumer warp's sums start in the tile. Two warps with one strip each share a block.
INLINE uint warp_number(void) { return warp_uniform(get_local_id(0) / WARP); }
INLINE uint warp_row(void) { return CODE_BITS ? 0 : warp_number() * WARP_ROWS; }
INLINE uint warp_column(void) { return CODE_BITS ? warp_number() * WARP_COLUMNS : 0; }

// The first row that a warpgroup multiplies.
INLINE uint first_row(void) { return CODE_BITS ? 0 : warp_uniform(get_local_id(0) / WARPGROUP) * STRIP_ROWS; }

typedef struct __attribute__((aligned(16))) {
    long y, residual, bias;  // the offsets of the tile's first row
    int rows;  // negative after a work-group's last tile
    uint column;
} Place;

INLINE Place place_of(const GemmArgs *args, const Tile *tile) {
    const Place place = {
        matrix_offset(&args->y, tile, tile->row, 0),
        matrix_offset(&args->residual, tile, tile->row, 0),
        matrix_offset(&args->bias, tile, tile->row, 0),
        tile->rows,
        tile->column,
    };
    return place;
}

// The compiler must keep this offset or pointer, and cannot work it out again from its parts. Otherwise it spends many
// instructions or registers on addresses that differ by a constant.
#if PTX
#define PIN(value) __asm__ volatile("" : "+l"(value))
#else
#define PIN(value) (void)0
#endif
