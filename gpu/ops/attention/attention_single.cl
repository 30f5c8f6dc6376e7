// Attention on tensor cores for a single query of each head, as in decoding. Waiting is what costs here, so a
// work-group takes a whole span at once. The products are transposed: a column is one of the up to 8 rows of the tile.
//
//     each warp, for its 32 keys:   copy k | k . q | copy v into k's place -------------> |
//                                                  | the span's four levels | weights     |
//     each warp, for its 16 columns of v:                                                 | v . weights | partial result
//
// All rows see the same keys, and the others arrive as zeros. So no value that is not finite needs hiding.
// Rows of q, k and v are contiguous, and aligned to 16 bytes. attention.h has the macros; D is at most WIDTH.
#include "async_copy.h"
#include "attention.h"
#include "dependent_launch.h"

#define MMA_A V_TYPE
#define MMA_B V_TYPE
#include "mma_sm90.h"

#define WARPS (SPAN / WARP)
#define PANELS (WIDTH / 64)
#define QUERIES_START (PANELS * SPAN * 128)
#define WEIGHTS_START (QUERIES_START + PANELS * ROWS * 128)
#define MOST_PREFETCHING_GROUPS 132  // more keep the memory busy without it

// Of a row of a panel, among panels of that many rows.
INLINE uint chunk_offset(uint panel_rows, uint row, uint chunk) {
    return chunk / 8 * panel_rows * 128 + swizzled(row * 128 + chunk % 8 * 16);
}

// Further on by multiples of 8 rows, and by chunks that share no bit with the first. With constants it costs little.
INLINE uint moved(uint offset, uint panel_rows, uint rows, uint chunks) {
    return (offset ^ chunks % 8 * 16) + (chunks / 8 * panel_rows + rows) * 128;
}

// What the item names to ldmatrix for two steps of the queries or the weights.
INLINE uint column_offset(void) { return chunk_offset(ROWS, get_local_id(0) % 8, get_local_id(0) % WARP / 8); }

INLINE uint bytes_of_chunk(uint chunk, int columns) { return 2 * clamp(columns - 8 * (int)chunk, 0, 8); }

// The warp's keys of a span of k or v.
INLINE void fetch_keys(local uchar *tiles, global const uchar *head, long row_step, int span, Keys seen, int columns) {
    const uint lane = get_local_id(0) % WARP, first = get_local_id(0) / WARP * WARP + lane / 8;
    global const uchar *from = head + 2 * (span + first) * row_step + lane % 8 * 16;
    const uint to[2] = {chunk_offset(SPAN, first, lane % 8), chunk_offset(SPAN, first + 4, lane % 8)};
    UNROLL_ON_GPU for (int i = 0; i < WARP; i += 4, from += 8 * row_step) {
        UNROLL_ON_GPU for (int panel = 0; panel < PANELS; panel++) {
            const uint bytes = is_among(span + first + i, seen) ? bytes_of_chunk(8 * panel + lane % 8, columns) : 0;
            copy_async(tiles + moved(to[i / 4 % 2], SPAN, i / 8 * 8, 8 * panel), from + 128 * panel, bytes);
        }
    }
    commit_copies();
}

// Score i is in row lane % 4 * 2 + i % 2, and belongs to key lane / 4 + i / 2 * 8 of the warp's.
INLINE void find_scores(float *scores, local const uchar *tiles, int span, Keys seen, float scale, Exchange exchange) {
    const uint lane = get_local_id(0) % WARP, first = get_local_id(0) / WARP * WARP;
    const uint offset = chunk_offset(SPAN, first + lane % 16, lane / 16);
    uint sums[8] = {0}, queries[4], keys[4];
    UNROLL_ON_GPU for (int step = 0; step < WIDTH / 16; step++) {
        if (step % 2 == 0)
            ldmatrix_x4(queries, tiles, QUERIES_START + moved(column_offset(), ROWS, 0, 2 * step), exchange);
        UNROLL_ON_GPU for (int i = 0; i < 2; i++) {
            ldmatrix_x4(keys, tiles, moved(offset, SPAN, 16 * i, 2 * step), exchange);
            mma_sync(sums + 4 * i, keys, queries + step % 2 * 2, exchange);
        }
    }
    UNROLL for (int i = 0; i < 8; i++) scores[i] =
        score_of(as_float(sums[i]), scale, is_among(span + first + lane / 4 + i / 2 * 8, seen) ? 0.0f : UNSEEN);
}

// For each block, the levels of the item's two rows.
INLINE void find_levels(float (*levels)[2], const float *scores, local float *greatest, Exchange exchange) {
    const uint lane = get_local_id(0) % WARP, row = lane % 4 * 2;
    UNROLL for (int r = 0; r < 2; r++) {
        float own = maximum(maximum(scores[r], scores[r + 2]), maximum(scores[r + 4], scores[r + 6]));
        own = fmin(own, INFINITY);  // NaN becomes +inf
        UNROLL_ON_GPU for (int bit = 4; bit < WARP; bit *= 2) own =
            fmax(own, as_float(shuffle_from(as_uint(own), lane ^ bit, exchange)));
        if (lane < 4) greatest[(row + r) * WARPS + get_local_id(0) / WARP] = own;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (int i = 0; i < 2 * SPAN / BLOCK; i++) {
        const int block = i / 2, r = i % 2;
        const float2 pair = ((local const float2 *)(greatest + (row + r) * WARPS))[block];
        levels[block][r] = level_for(fmax(pair.x, pair.y), block ? levels[block - 1][r] : LEAST_LEVEL);
    }
}

INLINE void store_weights(local uchar *tiles, const float *scores, const float (*levels)[2]) {
    const uint item = get_local_id(0), lane = item % WARP;
    UNROLL for (int i = 0; i < 8; i++) {
        float level = levels[0][i % 2];
        UNROLL for (int block = 1; block < SPAN / BLOCK; block++) level =
            item / BLOCK == block ? levels[block][i % 2] : level;
        const uint offset = WEIGHTS_START + chunk_offset(ROWS, lane % 4 * 2 + i % 2, item / WARP * 4 + i / 2);
        ((local ushort *)(tiles + offset))[lane / 4] = rounded_pair(V_TYPE, weight_of(level, scores[i]), 0.0f);
    }
}

// Sum i is in row lane % 4 * 2 + i % 2. The first four are those of the columns lane / 4 + i / 2 * 8 from `column` on,
// and the others those of the weights.
INLINE void sum_values(uint *sums, local const uchar *tiles, uint column, const float (*levels)[2], Exchange exchange) {
    const uint lane = get_local_id(0) % WARP, one = from_float(V_TYPE, 1.0f) * 0x10001u, ones[4] = {one, one, one, one};
    const uint offset = chunk_offset(SPAN, lane / 16 * 8 + lane % 8, column / 8 + lane / 8 % 2);
    uint weights[4], values[4];
    UNROLL_ON_GPU for (int step = 0; step < SPAN / 16; step++) {
        if (step && step % 4 == 0) {
            UNROLL for (int i = 0; i < 8; i++) sums[i] =
                as_uint(as_float(sums[i]) * drop(levels[step / 4][i % 2] - levels[step / 4 - 1][i % 2]));
        }
        if (step % 2 == 0)
            ldmatrix_x4(weights, tiles, WEIGHTS_START + moved(column_offset(), ROWS, 0, 2 * step), exchange);
        ldmatrix_x4_transposed(values, tiles, moved(offset, SPAN, 16 * step, 0), exchange);
        mma_sync(sums, values, weights + step % 2 * 2, exchange);
        mma_sync(sums + 4, ones, weights + step % 2 * 2, exchange);
    }
}

// Earlier kernels may still be writing the length, so it is only a guess.
INLINE void prefetch_span(const AttentionArgs *args, Source k, Source v, Source lengths) {
#if PTX >= 90
    if (get_num_groups(0) > MOST_PREFETCHING_GROUPS || args->splits.value != args->spans || get_local_id(0) % WARP)
        return;
    if (args->k.row != args->depth || args->v.row != args->width || args->reach < args->lengths.most) return;
    Keys walk;
    const Tile tile = own_tile(args, 0, 0, ROWS, WIDTH, &walk);
    int length = args->lengths.most;
    if (lengths)
        __asm__ volatile("ld.relaxed.gpu.global.s32 %0, [%1];"
                         : "=r"(length)
                         : "l"(lengths + ((args->lengths.base + tile.batch) << (2 + args->lengths.is_i64))));
    const long key = walk.first + (int)get_local_id(0), keys = min(min(length, walk.end) - key, (long)WARP);
    if (keys <= 0) return;
    prefetch_bulk_to_l2(k + 2 * (tile.k + key * args->depth), 2 * keys * args->depth);
    prefetch_bulk_to_l2(v + 2 * (tile.v + key * args->width), 2 * keys * args->width);
#endif
}

kernel GROUP_OF(SPAN) void attention_single(ATTENTION_BUFFERS, SPECIALIZABLE(AttentionArgs, args)) {
    SPECIALIZE(AttentionArgs, args);
    local uchar tiles[WEIGHTS_START + ROWS * SPAN * 2] __attribute__((aligned(1024)));
    local float greatest[ROWS * WARPS] __attribute__((aligned(8)));
    local uint exchanged[EXCHANGE_WORDS(SPAN)];
    const Exchange exchange = PTX ? 0 : exchanged;
    const uint item = get_local_id(0), lane = item % WARP, column = item / WARP * 16 % WIDTH;
#if WGMMA
    __asm__ volatile(SM_90A "// with this mark, the driver applies RESIDENT\n");
#endif
    prefetch_span(&args, k, v, lengths);
    wait_for_earlier_kernels();
    Keys walk;
    const Tile tile = own_tile(&args, lengths, query_lengths, ROWS, WIDTH, &walk);
    if (PTX && walk.first >= walk.end) return;
    if (item < ROWS * WIDTH / 8) {
        const uint row = item % ROWS, chunk = item / ROWS;
        copy_async(
            tiles + QUERIES_START + chunk_offset(ROWS, row, chunk),
            q + 2 * row_offset(&args.q, tile.batch, tile.key_head * args.rows + row, 0) + 16 * chunk,
            row < args.rows ? bytes_of_chunk(chunk, args.depth) : 0
        );
    }
    int span = walk.first / SPAN * SPAN;
    ROLLED do {
        float scores[8], levels[SPAN / BLOCK][2];
        uint sums[8] = {0};
        fetch_keys(tiles, k + 2 * tile.k, args.k.row, span, tile.any, args.depth);
        wait_copies(0);
        barrier(CLK_LOCAL_MEM_FENCE);
        find_scores(scores, tiles, span, tile.any, args.scale, exchange);
        fetch_keys(tiles, v + 2 * tile.v, args.v.row, span, tile.any, args.width);
        find_levels(levels, scores, greatest, exchange);
        store_weights(tiles, scores, levels);
        wait_copies(0);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (span + SPAN >= walk.end) let_next_kernel_start();
        sum_values(sums, tiles, column, levels, exchange);
        UNROLL for (int i = 0; i < 4; i++) {
            const uint row = lane % 4 * 2 + i % 2, own = item / WARP * 16 + lane / 4 + i / 2 * 8;
            if (row >= args.rows || own >= args.width || walk.first >= walk.end) continue;
            global float *partial = partial_at(&args, &tile, y, row, span / SPAN);
            const float level = levels[SPAN / BLOCK - 1][i % 2];
            partial[own] = as_float(sums[i]);
            if (own == 0)
                *(global float2 *)(partial + partial_weights(&args)) =
                    (float2)(level < INFINITY ? as_float(sums[4 + i]) : NAN, level);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    while ((span += SPAN) < walk.end);
}
