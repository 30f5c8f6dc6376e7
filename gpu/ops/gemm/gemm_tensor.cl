// Tensor cores, with the weights as the operand in registers and the rows of activations as the narrow one. So codes
// are expanded once, on their way to the multiplier, and a tile can be as low as 8 rows.
//
// A work-group of WARPS takes up to HEIGHT rows by one block of columns for each warp. Copies fill a ring of STAGES
// slots. Half a stage is expanded while the half before it multiplies, so two stages are in use and the rest in flight.
// A stage has CODINGS codings for each column. `args.weights` and `codings` count bytes, and their rows are blocks.
#include "gemm_sums.h"

#define ITEMS (WARPS * WARP)
#define STEP_DEPTH (STAGE_DEPTH / 4)
#define ROWS_BYTES (HEIGHT * 128)
#define CODINGS_BYTES (CODINGS * BLOCK * CODING_BYTES)
#define WARP_BYTES (BLOCK_BYTES + CODINGS_BYTES)
#define WEIGHTS_START (STAGES * ROWS_BYTES)

// An item's part in the copies of every stage.
typedef struct {
    global const uchar *rows, *weights, *codings;
    long rows_step;
    uint rows_left;
} Feed;

INLINE local uchar *warp_weights(local uchar *ring, uint slot) {
    return ring + WEIGHTS_START + (slot * WARPS + (uint)get_local_id(0) / WARP) * WARP_BYTES;
}

INLINE void fetch(int height, local uchar *ring, uint slot, uint stage, const Feed *feed, const GemmArgs *args) {
    const uint item = get_local_id(0), lane = item % WARP;
    const int bytes = clamp((int)(args->depth - stage * STAGE_DEPTH) * SIZE_OF(A_TYPE) - (int)(item % 8 * 16), 0, 16);
    local uchar *rows = ring + slot * ROWS_BYTES + swizzled(item * 16);
    UNROLL for (int row = 0; row < height; row += ITEMS / 8) {
        global const uchar *from = feed->rows + row * feed->rows_step + stage * 128;
        if (row + ITEMS / 8 <= height || row + item / 8 < height)
            copy_async(rows + row * 128, from, row < feed->rows_left ? bytes : 0);
    }
    local uchar *own = warp_weights(ring, slot) + lane * 16;
    UNROLL for (int i = 0; i < VECTORS; i++)
        copy_async(own + i * 512, feed->weights + (long)stage * BLOCK_BYTES + i * 512, 16);
#if EXPANDS
    const uint k = stage * STAGE_DEPTH + lane / (2 * CODING_BYTES) * (STAGE_DEPTH / CODINGS);
    global const uchar *from = feed->codings + (long)quotient(k, args->group_size) * (BLOCK * CODING_BYTES);
    if (lane < CODINGS_BYTES / 16) copy_async(own + BLOCK_BYTES, from, k < args->depth ? 16 : 0);
#endif
}

#define TWICE(bits) ((bits) * 0x10001u)

// Two weights of a lane's column, from the codes at the low ends of a word's halves.
INLINE uint expand(uint codes, const Pack *codings, int column) {
    const uint zero = ZERO_POINTS ? broadcast_half(codings->words[column], true) : TWICE(subtrahend(CODE_BIAS));
    const uint scale = broadcast_half(codings->words[ZERO_POINTS ? column : column / 2], !ZERO_POINTS && column % 2);
    uint carried = and_xor(codes, TWICE(CODE_OUTGROWS ? 0x7F : CODE_MASK), TWICE(CODE_CARRIER));
    // The top bit selects 128 or 256 to take away, which leaves the code minus 128.
    if (CODE_OUTGROWS)
        carried = subtract_pairs(BF16, carried, and_xor(codes, TWICE(0x80), TWICE(CODE_CARRIER | 0x80)));
    return multiply_pairs(A_TYPE, subtract_pairs(A_TYPE, carried, zero), scale);
}

// The 16 operand words of half a stage: by step, then strip.
INLINE void load_operands(uint *operands, local const uchar *own, int part) {
    const uint lane = get_local_id(0) % WARP;
    UNROLL for (int v = 0; v < VECTORS / 2; v++) {
        const Pack stored = load_local(U8, 16, own, (part * VECTORS / 2 + v) * 512 + lane * 16);
        UNROLL for (int i = 0; i < 4 * SHRINK; i++)
            operands[v * 4 * SHRINK + i] = stored.words[i / SHRINK] >> i % SHRINK * CODE_BITS;
    }
#if EXPANDS
    UNROLL for (int step = 0; step < 2; step++) {
        const uint first = (2 * part + step) * CODINGS / 4 * BLOCK + lane / 4 * 4;
        const Pack codings = load_local(ZERO_POINTS ? I32 : F16, 4, own + BLOCK_BYTES, first);
        UNROLL for (int i = 0; i < 8; i++)
            operands[8 * step + i] = expand(operands[8 * step + i], &codings, i / 4 * 2 + i % 2);
    }
#elif SHRINK > 1
    UNROLL for (int i = 0; i < 16; i++) operands[i] &= CODE_MASK * ONES;
#endif
}

// The whole of k, for the tile's first `height` rows.
INLINE void multiply(
    int height, Sums *sums, local uchar *ring, const Feed *feed, const GemmArgs *args, uint stages, Exchange exchange
) {
    ROLLED for (uint stage = 0; stage < STAGES - 2; stage++) {
        if (stage < stages) fetch(height, ring, stage, stage, feed, args);
        commit_copies();
    }
    uint operands[2][16], ones[4] = {ONES, ONES, ONES, ONES}, slot = 0, stage = 0;
    pin_sums(height, sums);
    ROLLED do {
        wait_copies(STAGES - 3);
        fence_async_proxy();
        barrier(CLK_LOCAL_MEM_FENCE);
        const uint ahead = stage + STAGES - 2, free_slot = slot < 2 ? slot + STAGES - 2 : slot - 2;
        if (ahead < stages) fetch(height, ring, free_slot, ahead, feed, args);
        commit_copies();
        const MatrixDescriptor rows = swizzled_descriptor(ring, slot * ROWS_BYTES);
        UNROLL for (int part = 0; part < 2; part++) {
            wgmma_wait(1);
            load_operands(operands[part], warp_weights(ring, slot), part);
            pin_registers(16, operands[part]);
            UNROLL for (int step = 0; step < 2; step++) {
                const uint *held = operands[part] + 8 * step;
                const MatrixDescriptor own_rows = advance_descriptor(rows, 4 * part + 2 * step);
                if (MANY_GROUPS || step == 0) wgmma_fence();
                UNROLL for (int strip = 0; strip < STRIPS; strip++) {
                    const uint *own = strip < 2 ? held + 4 * strip : ones;
                    wgmma_rs(height, sums->strips[strip], own, ring, own_rows, exchange);
                }
                if (MANY_GROUPS || step == 1) wgmma_commit();
                add_to_columns(sums, held);
                if (MANY_GROUPS) end_step(height, sums, args, (4 * stage + 2 * part + step + 1) * STEP_DEPTH, exchange);
            }
        }
        slot = slot + 1 == STAGES ? 0 : slot + 1;
    } while (++stage < stages);
    wgmma_wait(0);
    pin_sums(height, sums);
}

kernel GROUP_OF(ITEMS) void gemm_tensor(GEMM_BUFFERS, SPECIALIZABLE(GemmArgs, args), SPECIALIZABLE(Matrix, codings)) {
    SPECIALIZE(GemmArgs, args);
    SPECIALIZE(Matrix, codings);
    local uchar ring[WEIGHTS_START + STAGES * WARPS * WARP_BYTES] __attribute__((aligned(1024)));
    local uint exchange[EXCHANGE_WORDS(ITEMS)];
    const Tile tile = find_tile(&args, offsets, HEIGHT, WARPS * BLOCK, ITEMS, (local uint *)ring);
    if (tile.is_spare) zero_tile(&args, &tile, WARPS * BLOCK, y);
    const uint item = get_local_id(0), lane = item % WARP, column = tile.column + item / WARP * BLOCK + lane / 4 * 4;
    const uint block = min(column, args.columns - 1) / BLOCK;
    const uint stages = tile.is_spare ? 0 : (args.depth - 1) / STAGE_DEPTH + 1;
    const Feed feed = {
        a + matrix_offset(&args.a, &tile, tile.row + item / 8, 0) * SIZE_OF(A_TYPE) + item % 8 * 16,
        weights + matrix_offset(&args.weights, &tile, block, 0) + lane * 16,
        weights + matrix_offset(&codings, &tile, block, 0) + lane % (2 * CODING_BYTES) * 16,
        args.a.row * SIZE_OF(A_TYPE),
        max((int)(tile.rows - item / 8), 0),
    };

    Sums sums;
    start_sums(&sums, &args, &tile, column, scales, zeros);
#if PTX
    // Experts seldom fill their tiles, so the loop is compiled for several heights.
#define MULTIPLY_UP_TO(height) if (rows <= height) multiply(height, &sums, ring, &feed, &args, stages, exchange); else
    const uint rows = warp_uniform(tile.rows);
    LOWER_HEIGHTS multiply(HEIGHT, &sums, ring, &feed, &args, stages, exchange);
#else
    multiply((tile.rows + 7) / 8 * 8, &sums, ring, &feed, &args, stages, exchange);
#endif
    if (!MANY_GROUPS) gather_columns(&sums, exchange);

    if (tile.is_spare) return;
    Columns own = columns_at(4, &args, &tile, column, bias, post);
    UNROLL for (int j = 0; j < HEIGHT / 4; j++) {
        const uint row = j / 2 * 8 + lane % 4 * 2 + j % 2;
        uint four[4];
        UNROLL for (int i = 0; i < 4; i++) four[i] = result_bits(&sums, &args, j, i);
        if (row < tile.rows) store_columns(4, &own, &args, row, four, bias, y);
    }
}
