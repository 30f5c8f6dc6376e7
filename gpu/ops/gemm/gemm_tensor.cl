// Matmul and grouped GEMM on tensor cores. The operands are swapped: the weights are the instruction's A, in registers,
// and the rows of activations its B, in local memory. So quantized weights are dequantized once, on their way to the
// tensor cores, and a tile can be as low as 8 rows.
//
//        activations              weights, packed                 accumulators
//      +-------------+       +--------+--------+-----+       +--------+--------+-----+
//      | HEIGHT rows |   x   | warp 0 | warp 1 | ... |   =   | warp 0 | warp 1 | ... |  HEIGHT rows
//      +- 128 bytes -+       +-- 32 --+-- 32 --+-----+       +-- 32 --+-- 32 --+-----+
//            of k             a block of columns for each of the WARPS
//
// That much of k is a stage: four k-steps. cp.async fills a ring buffer of STAGES, of which two are in use and the rest
// in flight. Half a stage is dequantized into fragments while the half before it multiplies:
//
//      load, to local memory      | 0 .. STAGES - 3 | STAGES - 2 | STAGES - 1 |
//      dequantize, to registers                     |  0a |  0b  |  1a |  1b  |
//      multiply, by wgmma                                 |  0a  |  0b |  1a  | 1b | ... | epilogue
//
// gemm_fragments.h has the order of the packed weights, and gemm_sums.h the accumulators. gemm_tensor.py defines these
// macros, beside those of gemm.h:
//
//      HEIGHT, WARPS, STAGES    the tile and the ring buffer
//      LOWER_HEIGHTS            MULTIPLY_UP_TO(n) for each lower height that gets a main loop of its own; with PTX only
//      WEIGHT_OPERAND           the dtype in which the weights enter the tensor cores
//      STAGE_GROUPS             float activations: how many scales a stage holds for each column of quantized weights
//      ZERO_POINTS              and whether a zero point comes with each
//      MANY_GROUPS              8-bit activations: whether k has several groups, each with its scale
//      ROW_SUMS, COLUMN_SUMS    and whether the zero points of the weights and of the activations need correcting
//      WGMMA                    0 for a tile of under four warps, which takes mma.sync; otherwise see mma_sm90.h
//      PTX, IS_GPU              see vendor.h and numeric.h
//
// `args.weights` and `qparams` place the packed weights and their scales. They count bytes, and their rows are blocks.
#include "gemm_dequantize.h"
#include "gemm_store.h"
#include "gemm_sums.h"

#if WARPS < 2
#error "each round of copies must cover the eight rows of the swizzle"
#endif

#define ITEMS (WARPS * WARP)
#define STEP_DEPTH (STAGE_DEPTH / 4)
#define ROWS_BYTES (HEIGHT * 128)
#define STAGE_QPARAMS_BYTES (STAGE_GROUPS * BLOCK * QPARAMS_BYTES)
#define WARP_BYTES (BLOCK_BYTES + STAGE_QPARAMS_BYTES)
// mma.sync is done with a stage when it returns, so a short ring need not hold the one before.
#define IN_USE (WGMMA || STAGES > 3 ? 2 : 1)
#define AHEAD (STAGES - IN_USE)
#define WEIGHTS_START (STAGES * ROWS_BYTES)
// The rows of the residual that a lane loads before it waits for the first. Above 8, HEIGHT is a multiple of 16.
#define ROW_BATCH (!HAS_RESIDUAL ? 1 : HEIGHT == 8 ? 2 : 4)

// An item's part in the copies of every stage.
typedef struct {
    global const uchar *rows, *weights, *qparams;
    long rows_step;
    uint rows_left;
} Loader;

INLINE local uchar *warp_weights(local uchar *ring, uint slot) {
    return ring + WEIGHTS_START + (slot * WARPS + (uint)get_local_id(0) / WARP) * WARP_BYTES;
}

INLINE void load_stage(
    int height, local uchar *ring, uint slot, uint stage, const Loader *loader, const GemmArgs *args
) {
    const uint item = get_local_id(0), lane = item % WARP;
    const int bytes = clamp((int)(args->depth - stage * STAGE_DEPTH) * SIZE_OF(A_TYPE) - (int)(item % 8 * 16), 0, 16);
    local uchar *rows = ring + slot * ROWS_BYTES + swizzled(item * 16);
    UNROLL for (int row = 0; row < height; row += ITEMS / 8) {
        global const uchar *from = loader->rows + row * loader->rows_step + stage * 128;
        if (row + ITEMS / 8 <= height || row + item / 8 < height)
            copy_async(rows + row * 128, from, row < loader->rows_left ? bytes : 0);
    }
    local uchar *own = warp_weights(ring, slot) + lane * 16;
    UNROLL for (int i = 0; i < VECTORS; i++)
        copy_async(own + i * 512, loader->weights + (long)stage * BLOCK_BYTES + i * 512, 16);
#if DEQUANTIZES
    const uint k = stage * STAGE_DEPTH + lane / (2 * QPARAMS_BYTES) * (STAGE_DEPTH / STAGE_GROUPS);
    global const uchar *from = loader->qparams + (long)quotient(k, args->group_size) * (BLOCK * QPARAMS_BYTES);
    if (lane < STAGE_QPARAMS_BYTES / 16) copy_async(own + BLOCK_BYTES, from, k < args->depth ? 16 : 0);
#endif
}

// The 16 fragment words of half a stage: by step, then strip.
INLINE void load_fragments(uint *fragments, local const uchar *own, int part) {
    const uint lane = get_local_id(0) % WARP;
    UNROLL for (int v = 0; v < VECTORS / 2; v++) {
        const Pack stored = load_local(U8, 16, own, (part * VECTORS / 2 + v) * 512 + lane * 16);
        UNROLL for (int i = 0; i < 4 * PACK_FACTOR; i++) fragments[v * 4 * PACK_FACTOR + i] =
            stored.words[i / PACK_FACTOR] >> i % PACK_FACTOR * CODE_BITS;
    }
#if DEQUANTIZES
    UNROLL for (int step = 0; step < 2; step++) {
        const uint first = (2 * part + step) * STAGE_GROUPS / 4 * BLOCK + lane / 4 * 4;
        const Pack qparams = load_local(ZERO_POINTS ? I32 : F16, 4, own + BLOCK_BYTES, first);
        UNROLL for (int i = 0; i < 8; i++) fragments[8 * step + i] =
            dequantize(fragments[8 * step + i], &qparams, i / 4 * 2 + i % 2);
    }
#elif PACK_FACTOR > 1
    UNROLL for (int i = 0; i < 16; i++) fragments[i] &= CODE_MASK * ONES;
#endif
}

// One k-step of every strip.
INLINE void multiply_strips(
    int height, Accumulators *sums, const uint *fragment, const uint *ones, local const uchar *ring,
    MatrixDescriptor rows, Exchange exchange
) {
#if PTX && !WGMMA && HEIGHT > 16
    // Loading the rows for mma.sync takes as long as multiplying them, so the strips share each load.
    const uint lane = get_local_id(0) % WARP,
               first = descriptor_offset(ring, rows, lane / 16 * 8 + lane % 8, lane / 8 % 2);
    UNROLL for (int row = 0; row < height; row += 16) {
        uint words[4];
        ldmatrix_x4(words, ring, first + 128 * row, 0);
        UNROLL for (int i = 0; i < 2 * STRIPS; i++) mma_sync(
            sums->strips[i / 2] + row / 2 + i % 2 * 4, i < 4 ? fragment + i / 2 * 4 : ones, words + i % 2 * 2, 0
        );
    }
#else
    UNROLL for (int strip = 0; strip < STRIPS; strip++)
        wgmma_rs(height, sums->strips[strip], strip < 2 ? fragment + 4 * strip : ones, ring, rows, exchange);
#endif
}

// The main loop: the whole of k, for the tile's first `height` rows.
INLINE void multiply(
    int height, Accumulators *sums, local uchar *ring, const Loader *loader, const GemmArgs *args, uint stages,
    Exchange exchange
) {
    ROLLED for (uint stage = 0; stage < AHEAD; stage++) {
        if (stage < stages) load_stage(height, ring, stage, stage, loader, args);
        commit_copies();
    }
    uint fragments[2][16], ones[4] = {ONES, ONES, ONES, ONES}, slot = 0, stage = 0;
    pin_sums(height, sums);
    ROLLED do {
        wait_copies(AHEAD - 1);
        fence_async_proxy();
        barrier(CLK_LOCAL_MEM_FENCE);
        const uint ahead = stage + AHEAD, free_slot = slot < IN_USE ? slot + AHEAD : slot - IN_USE;
        if (ahead < stages) load_stage(height, ring, free_slot, ahead, loader, args);
        commit_copies();
        const MatrixDescriptor rows = swizzled_descriptor(ring, slot * ROWS_BYTES);
        UNROLL for (int part = 0; part < 2; part++) {
            wgmma_wait(1);
            load_fragments(fragments[part], warp_weights(ring, slot), part);
            pin_registers(16, fragments[part]);
            UNROLL for (int step = 0; step < 2; step++) {
                const uint *fragment = fragments[part] + 8 * step;
                const MatrixDescriptor own_rows = advance_descriptor(rows, 4 * part + 2 * step);
                if (MANY_GROUPS || step == 0) wgmma_fence();
                multiply_strips(height, sums, fragment, ones, ring, own_rows, exchange);
                if (MANY_GROUPS || step == 1) wgmma_commit();
                add_to_columns(sums, fragment);
                if (MANY_GROUPS) end_step(height, sums, args, (4 * stage + 2 * part + step + 1) * STEP_DEPTH, exchange);
            }
        }
        slot = slot + 1 == STAGES ? 0 : slot + 1;
    }
    while (++stage < stages);
    wgmma_wait(0);
    pin_sums(height, sums);
}

// The row of the tile that holds a lane's j-th accumulators.
INLINE uint own_row(uint lane, int j) { return j / 2 * 8 + lane % 4 * 2 + j % 2; }

kernel GROUP_OF(ITEMS) void gemm_tensor(GEMM_BUFFERS, SPECIALIZABLE(GemmArgs, args), SPECIALIZABLE(Matrix, qparams)) {
    SPECIALIZE(GemmArgs, args);
    SPECIALIZE(Matrix, qparams);
    local uchar ring[WEIGHTS_START + STAGES * WARPS * WARP_BYTES] __attribute__((aligned(1024)));
    local uint exchange[EXCHANGE_WORDS(ITEMS)];
    const Tile tile = find_tile(&args, offsets, HEIGHT, WARPS * BLOCK, ITEMS, (local uint *)ring);
    if (tile.is_spare) zero_tile(&args, &tile, WARPS * BLOCK, y);
    const uint item = get_local_id(0), lane = item % WARP, column = tile.column + item / WARP * BLOCK + lane / 4 * 4;
    const uint block = min(column, args.columns - 1) / BLOCK;
    const uint stages = tile.is_spare ? 0 : (args.depth - 1) / STAGE_DEPTH + 1;
    const Loader loader = {
        a + matrix_offset(&args.a, &tile, tile.row + item / 8, 0) * SIZE_OF(A_TYPE) + item % 8 * 16,
        weights + matrix_offset(&args.weights, &tile, block, 0) + lane * 16,
        weights + matrix_offset(&qparams, &tile, block, 0) + lane % (2 * QPARAMS_BYTES) * 16,
        args.a.row * SIZE_OF(A_TYPE),
        max((int)(tile.rows - item / 8), 0),
    };

    Accumulators sums;
    start_sums(&sums, &args, &tile, column, scales, zeros);
#if PTX
    // Experts seldom fill their tiles, so the loop is compiled for several heights.
#define MULTIPLY_UP_TO(height)                                                           \
    if (rows <= height) multiply(height, &sums, ring, &loader, &args, stages, exchange); \
    else
    const uint rows = warp_uniform(tile.rows);
    LOWER_HEIGHTS multiply(HEIGHT, &sums, ring, &loader, &args, stages, exchange);
#else
    multiply((tile.rows + 7) / 8 * 8, &sums, ring, &loader, &args, stages, exchange);
#endif
    if (!MANY_GROUPS) gather_columns(&sums, exchange);

    if (tile.is_spare) return;
    Columns own = columns_at(4, &args, &tile, column, bias, post);
    UNROLL for (int first = 0; first < HEIGHT / 4; first += ROW_BATCH) {
        Pack addends[ROW_BATCH];
        UNROLL for (int j = 0; j < ROW_BATCH; j++) addends[j] =
            load_residual(4, &own, &args, &tile, own_row(lane, first + j), residual);
        UNROLL for (int j = 0; j < ROW_BATCH; j++) {
            const uint row = own_row(lane, first + j);
            uint four[4];
            UNROLL for (int i = 0; i < 4; i++) four[i] = result_bits(&sums, &args, first + j, i);
            if (row < tile.rows) store_columns(4, &own, &args, row, four, addends[j], bias, y);
        }
    }
}
