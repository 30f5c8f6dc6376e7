// A few rows of floats times compressed weights, on tensor cores. A sum is one chain, and dequantizing takes several
// times as long as multiplying. So the WARPS of a work-group share one block of columns, and take turns along k:
//
//      warp 0    | dequantize | multiply |     dequantize      | multiply |
//      warp 1    | dequantize |          | multiply |     dequantize      | multiply |
//      warp 2    | dequantize |                     | multiply |     dequantize      | ...
//
// The sums pass from each to the next through local memory. A tile has 8 rows, and a turn is TURN_STAGES stages.
// gemm_tensor.cl has the other macros and the arguments.
#include "gemm_dequantize.h"
#include "gemm_store.h"

#define MMA_A A_TYPE
#define MMA_B A_TYPE
#include "dependent_launch.h"
#include "mma_sm80.h"

#define ITEMS (WARPS * WARP)
#define STEPS (4 * TURN_STAGES)
#define TURN_GROUPS (STAGE_GROUPS * TURN_STAGES)
#define GROUP_BYTES (BLOCK * QPARAMS_BYTES)

// The first bytes that an item reads.
typedef struct {
    global const uchar *row, *codes, *qparams;
    bool has_row;
} Places;

// An item's share of a turn's weights.
typedef struct {
    Pack codes[TURN_STAGES * VECTORS], qparams[TURN_GROUPS];
} Stored;

// Past the end of k, the scales are 0.
INLINE void load_weights(Stored *stored, const Places *from, const GemmArgs *args, uint turn) {
    UNROLL for (int i = 0; i < TURN_STAGES * VECTORS; i++) {
        const uint stage = min(turn * TURN_STAGES + i / VECTORS, (args->depth - 1) / STAGE_DEPTH);
        stored->codes[i] = load_aligned(U8, 16, from->codes + (ulong)stage * BLOCK_BYTES, i % VECTORS * 512);
    }
    UNROLL for (int i = 0; i < TURN_GROUPS; i++) {
        const uint k = turn * STEPS * 16 + i * (STAGE_DEPTH / STAGE_GROUPS);
        global const uchar *group = from->qparams + (ulong)quotient(k, args->group_size) * GROUP_BYTES;
        stored->qparams[i] = k < args->depth ? load_aligned(U8, 4 * QPARAMS_BYTES, group, 0) : zero_pack();
    }
}

// Two words for each step.
INLINE void load_row(uint *words, const Places *from, const GemmArgs *args, uint turn) {
    global const uint *first = (global const uint *)from->row + turn * STEPS * 8;
    const int steps = from->has_row ? (int)(args->depth / 16 - turn * STEPS) : 0;
    UNROLL for (int i = 0; i < 2 * STEPS; i++) words[i] = i / 2 < steps ? first[4 * i] : 0;
}

// Eight words for each step.
INLINE void make_fragments(uint *fragments, const Stored *stored) {
    UNROLL for (int i = 0; i < 8 * STEPS; i++) {
        const uint word = stored->codes[i / PACK_FACTOR / 4].words[i / PACK_FACTOR % 4];
        const Pack *qparams = &stored->qparams[i / 8 * STAGE_GROUPS / 4];
        fragments[i] = dequantize(word >> i % PACK_FACTOR * CODE_BITS, qparams, i % 8 / 4 * 2 + i % 2);
#if PTX
        __asm__ volatile("" : "+r"(fragments[i]));  // or the compiler would put the work off until the warp's turn
#endif
    }
}

INLINE void multiply_turn(uint *sums, const uint *fragments, const uint *row, Exchange exchange) {
    UNROLL for (int i = 0; i < 2 * STEPS; i++) mma_sync(sums + i % 2 * 4, fragments + 4 * i, row + i / 2 * 2, exchange);
}

INLINE void hand_on(local uint4 *baton, const uint *sums) {
    UNROLL for (int i = 0; i < 2; i++) baton[i * WARP + get_local_id(0) % WARP] = vload4(i, sums);
}

INLINE void take_over(uint *sums, local const uint4 *baton) {
    UNROLL for (int i = 0; i < 2; i++) vstore4(baton[i * WARP + get_local_id(0) % WARP], i, sums);
}

// Only the warp that has the last turn ends with the right sums. Portably, all warps go through every turn.
INLINE void take_turn(
    uint *sums, const uint *fragments, const uint *row, uint turn, uint turns, local uint4 *baton, Exchange exchange
) {
#if PTX
    if (turn) {
        __asm__ volatile("bar.sync %0, 64;" : : "r"(1 + turn % WARPS) : "memory");
        take_over(sums, baton);
    }
    multiply_turn(sums, fragments, row, exchange);
    if (turn + 1 == turns) return;
    hand_on(baton, sums);
    __asm__ volatile("bar.arrive %0, 64;" : : "r"(1 + (turn + 1) % WARPS) : "memory");
#else
    ROLLED for (uint warp = 0; warp < WARPS; warp++) {
        multiply_turn(sums, fragments, row, exchange);
        if (warp == turn % WARPS) hand_on(baton, sums);
        barrier(CLK_LOCAL_MEM_FENCE);
        take_over(sums, baton);
    }
#endif
}

kernel GROUP_OF(ITEMS) void gemm_relay(GEMM_BUFFERS, SPECIALIZABLE(GemmArgs, args), SPECIALIZABLE(Matrix, qparams)) {
    SPECIALIZE(GemmArgs, args);
    SPECIALIZE(Matrix, qparams);
    local uint4 baton[ITEMS];  // with room for find_tile
    local uint exchange[EXCHANGE_WORDS(ITEMS)];
    if (offsets) wait_for_earlier_kernels();
    const Tile tile = find_tile(&args, offsets, 8, BLOCK, ITEMS, (local uint *)baton);
    if (tile.is_spare) zero_tile(&args, &tile, BLOCK, y);
    if (PTX && tile.is_spare) return;
    const uint item = get_local_id(0), lane = item % WARP, warp = warp_uniform(item / WARP);
    const uint stages = (args.depth - 1) / STAGE_DEPTH + 1, turns = tile.is_spare ? 0 : (stages - 1) / TURN_STAGES + 1;
    Source codes = weights + matrix_offset(&args.weights, &tile, tile.column / BLOCK, 0);
    Source groups = weights + matrix_offset(&qparams, &tile, tile.column / BLOCK, 0);
    const Places from = {
        a + 2 * matrix_offset(&args.a, &tile, tile.row + lane / 4, 0) + lane % 4 * 4,
        codes + lane * 16,
        groups + lane / 4 * 4 * QPARAMS_BYTES,
        lane / 4 < tile.rows && !tile.is_spare,
    };

    Stored stored;
    uint sums[8] = {0}, fragments[8 * STEPS], row[2 * STEPS], turn = warp;
    load_weights(&stored, &from, &args, turn);
    make_fragments(fragments, &stored);
    load_weights(&stored, &from, &args, turn + WARPS);
    wait_for_earlier_kernels();
    if (PTX && turn >= turns) return;
    load_row(row, &from, &args, turn);
    ROLLED while (true) {
        take_turn(sums, fragments, row, turn, turns, baton, exchange);
        turn += WARPS;
        if (turn - (PTX ? 0 : warp) >= turns) break;
        load_row(row, &from, &args, turn);
        make_fragments(fragments, &stored);
        load_weights(&stored, &from, &args, turn + WARPS);
    }
    let_next_kernel_start();

    if (tile.is_spare || warp != (turns - 1) % WARPS) return;
    Columns own = columns_at(4, &args, &tile, tile.column + lane / 4 * 4, bias, post);
    Pack addends[2];
    UNROLL for (int j = 0; j < 2; j++) addends[j] = load_residual(4, &own, &args, &tile, lane % 4 * 2 + j, residual);
    UNROLL for (int j = 0; j < 2; j++) {
        const uint four[4] = {sums[j], sums[j + 2], sums[j + 4], sums[j + 6]};
        if (lane % 4 * 2 + j < tile.rows) store_columns(4, &own, &args, lane % 4 * 2 + j, four, addends[j], bias, y);
    }
}
