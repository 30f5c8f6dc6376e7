// A producer for gemm_pipelined.cl: a warpgroup fills the ring by copy_async. It starts sooner than tensor maps do.
#include "gemm_pipelined_stage.h"
#if CODE_BITS
#include "gemm_pipelined_codes.h"
#endif

#define PRODUCER_ARRIVALS (WARPGROUP + (CODE_BITS ? WARPGROUP / WARP : 0))
#define PRODUCER_REGISTERS (CODE_BITS ? 104 : 56)
#ifndef FETCH
#define FETCH 128
#endif
#define LINES_AT_ONCE (WARPGROUP / 8)

INLINE global const uchar *advanced(global const uchar *from, long bytes) {
    from += bytes;
    PIN(from);
    return from;
}

// 16 bytes as by copy_async, with no branch.
INLINE void copy_if(bool is_wanted, local uchar *to, global const uchar *from) {
#if PTX
    __asm__ volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p cp.async.cg.shared.global.L2::%3B [%0], [%1], 16; }"
                     :
                     : "r"(shared_address(to)), "l"(from), "r"((uint)is_wanted), "n"(FETCH)
                     : "memory");
#else
    if (is_wanted) copy_async(to, from, 16);
#endif
}

// An item copies the same 16 bytes of every sixteenth line. Lines past the matrix stay as they are, since no result
// that is stored depends on them, but past k there must be zeros.
typedef struct {
    global const uchar *from;  // its first 16 bytes
    long step;
    int lines;  // that the matrix has, from its first on
} Lines;

typedef struct {
    Lines rows;
#if CODE_BITS
    Block blocks[WARP_BLOCKS];
#else
    Lines weights;
    int columns;  // TRANSPOSED: that the tile has, from the item's first on
#endif
} Loader;

INLINE Loader loader_of(Source a, Source weights, const GemmArgs *args, const Matrix *qparams, const Tile *tile) {
    const int line = get_local_id(0) % WARPGROUP / 8, element = get_local_id(0) % 8 * 8;
    Loader loader;
    loader.rows.from = a + 2 * (matrix_offset(&args->a, tile, tile->row + line, 0) + element);
    loader.rows.step = 2 * LINES_AT_ONCE * args->a.row, loader.rows.lines = (int)tile->rows - line;
#if CODE_BITS
    UNROLL for (int b = 0; b < WARP_BLOCKS; b++) loader.blocks[b] = block_of(weights, args, qparams, tile, b);
#else
    const int columns = min(args->columns - tile->column, (uint)WIDTH);
    const long stride = TRANSPOSED ? args->weights.column : args->weights.row;
    loader.weights.from =
        weights + 2 * (matrix_offset(&args->weights, tile, tile->column, 0) + line * stride + element);
    loader.weights.step = 2 * LINES_AT_ONCE * stride;
    loader.weights.lines = (TRANSPOSED ? (int)args->depth : columns) - line, loader.columns = columns - element;
#endif
    return loader;
}

// Lines that run along k, for all panels of a stage.
INLINE void copy_along_k(int count, local uchar *to, Lines lines, uint k, uint depth) {
    global const uchar *from = lines.from + 2 * k;
    if (k + PANELS * PANEL <= depth) {
        UNROLL for (int line = 0; line < count; line += LINES_AT_ONCE, from = advanced(from, lines.step)) {
            UNROLL for (int panel = 0; panel < PANELS; panel++) {
                copy_if(line < lines.lines, to + panel * PANEL_BYTES + line * LINE_BYTES, from + panel * LINE_BYTES);
            }
        }
        return;
    }
    const int left = depth - k - get_local_id(0) % 8 * 8;
    ROLLED for (int line = 0; line < lines.lines; line += LINES_AT_ONCE, from += lines.step) {
        UNROLL for (int panel = 0; panel < PANELS; panel++) {
            const uint bytes = 2 * clamp(left - panel * PANEL, 0, 8);
            copy_async(to + panel * PANEL_BYTES + line * LINE_BYTES, from + panel * LINE_BYTES, bytes);
        }
    }
}

INLINE void copy_across_k(local uchar *to, Lines lines, int columns, uint k) {
    global const uchar *from = lines.from + k / LINES_AT_ONCE * lines.step;
    UNROLL for (int line = 0; line < PANELS * PANEL; line += LINES_AT_ONCE, from = advanced(from, lines.step)) {
        UNROLL for (int square = 0; square < WIDTH / PANEL; square++) {
            const uint bytes = line < lines.lines - (int)k ? 2 * clamp(columns - square * PANEL, 0, 8) : 0;
            const uint at = line / PANEL * PANEL_BYTES + square * SQUARE_BYTES + line % PANEL * LINE_BYTES;
            copy_async(to + at, from + square * LINE_BYTES, bytes);
        }
    }
}

// A warpgroup starts a stage, at `offset` in the ring.
INLINE void load_stage(local uchar *ring, uint offset, Loader *loader, const GemmArgs *args, uint stage) {
    const uint k = stage * PANELS * PANEL;
    local uchar *own = ring + offset + swizzled(get_local_id(0) % WARPGROUP * 16);
    PIN(own);
#if CODE_BITS
    copy_along_k(HEIGHT, own, loader->rows, k, args->depth);
    if (PTX) warp_barrier();
    dequantize_blocks(ring, offset + ROWS_BYTES, loader->blocks, args, stage);
#else
    if (TRANSPOSED) copy_across_k(own + ROWS_BYTES, loader->weights, loader->columns, k);
    else copy_along_k(WIDTH, own + ROWS_BYTES, loader->weights, k, args->depth);
    copy_along_k(HEIGHT, own, loader->rows, k, args->depth);
#endif
}
