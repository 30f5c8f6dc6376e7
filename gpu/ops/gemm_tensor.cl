// Tensor cores, with the weights as the operand in registers and the rows of activations as the narrow one. So codes
// are expanded once, on their way to the multiplier, and a tile can be as low as 8 rows.
//
// A work-group of WARPS takes up to HEIGHT rows by one block of columns for each warp. Copies fill a ring of STAGES
// slots. Half a stage is expanded while the half before it multiplies, so two stages are in use and the rest in flight.
// A stage has CODINGS codings for each column. In `job.weights`, `row` is the step between blocks, in bytes as are all.
#include "gemm_fragments.h"

#define MMA_A WEIGHT_OPERAND
#define MMA_B A_TYPE
#include "vendor.h"

#define ITEMS (WARPS * WARP)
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

INLINE void fetch(int height, local uchar *ring, uint slot, uint stage, const Feed *feed, const Job *job) {
    const uint item = get_local_id(0), lane = item % WARP;
    const int bytes = clamp((int)(job->depth - stage * STAGE_DEPTH) * SIZE_OF(A_TYPE) - (int)(item % 8 * 16), 0, 16);
    local uchar *rows = ring + slot * ROWS_BYTES + swizzled(item * 16);
    UNROLL for (int row = 0; row < height; row += ITEMS / 8) {
        global const uchar *from = feed->rows + row * feed->rows_step + stage * 128;
        if (row + ITEMS / 8 <= height || row + item / 8 < height) copy_async(rows + row * 128, from, row < feed->rows_left ? bytes : 0);
    }
    local uchar *own = ring + WEIGHTS_START + (slot * WARPS + item / WARP) * WARP_BYTES + lane * 16;
    UNROLL for (int i = 0; i < VECTORS; i++) copy_async(own + i * 512, feed->weights + (long)stage * BLOCK_BYTES + i * 512, 16);
#if EXPANDS
    const uint k = stage * STAGE_DEPTH + lane / (2 * CODING_BYTES) * (STAGE_DEPTH / CODINGS);
    global const uchar *from = feed->codings + (long)quotient(k, job->group_size) * (BLOCK * CODING_BYTES);
    if (lane < CODINGS_BYTES / 16) copy_async(own + BLOCK_BYTES, from, k < job->depth ? 16 : 0);
#endif
}

#define TWICE(bits) ((bits) * 0x10001u)

// Two weights of a lane's column, from the codes at the low ends of a word's halves.
INLINE uint expand(uint codes, const Pack *codings, int column) {
    const uint zero = ZERO_POINTS ? half_twice(codings->words[column], true) : TWICE(subtrahend(CODE_BIAS));
    const uint scale = ZERO_POINTS ? half_twice(codings->words[column], false) : half_twice(codings->words[column / 2], column % 2);
    uint carried = masked_and_flipped(codes, TWICE(CODE_OUTGROWS ? 0x7F : CODE_MASK), TWICE(CODE_CARRIER));
    // The top bit selects 128 or 256 to take away, which leaves the code minus 128.
    if (CODE_OUTGROWS) carried = subtract_pairs(BF16, carried, masked_and_flipped(codes, TWICE(0x80), TWICE(CODE_CARRIER | 0x80)));
    return multiply_pairs(A_TYPE, subtract_pairs(A_TYPE, carried, zero), scale);
}

// The 16 operand words of half a stage: by step, then strip.
INLINE void load_operands(uint *operands, local const uchar *own, int part) {
    const uint lane = get_local_id(0) % WARP;
    UNROLL for (int v = 0; v < VECTORS / 2; v++) {
        const Pack stored = load_local(U8, 16, own, (part * VECTORS / 2 + v) * 512 + lane * 16);
        UNROLL for (int i = 0; i < 4 * SHRINK; i++) operands[v * 4 * SHRINK + i] = stored.words[i / SHRINK] >> i % SHRINK * CODE_BITS;
    }
#if EXPANDS
    UNROLL for (int step = 0; step < 2; step++) {
        const uint first = (2 * part + step) * CODINGS / 4 * BLOCK + lane / 4 * 4;
        const Pack codings = load_local(ZERO_POINTS ? I32 : F16, 4, own + BLOCK_BYTES, first);
        UNROLL for (int i = 0; i < 8; i++) operands[8 * step + i] = expand(operands[8 * step + i], &codings, i / 4 * 2 + i % 2);
    }
#endif
}

// The whole of k, for the tile's first `height` rows. With A_ZERO_POINT, `totals` gets this lane's part of the sum of
// each of its columns' weights.
INLINE void multiply(
    int height, uint sums[2][HEIGHT / 2], uint *totals, local uchar *ring, const Feed *feed, const Job *job, uint stages,
    Exchange exchange
) {
    _Pragma("unroll 1") for (uint stage = 0; stage < STAGES - 2; stage++) {
        if (stage < stages) fetch(height, ring, stage, stage, feed, job);
        commit_copies();
    }
    uint operands[2][16], slot = 0, stage = 0;
    pin_registers(height / 2, sums[0]), pin_registers(height / 2, sums[1]);
    _Pragma("unroll 1") do {
        await_copies(STAGES - 3);
        publish_operands();
        barrier(CLK_LOCAL_MEM_FENCE);
        if (stage + STAGES - 2 < stages) fetch(height, ring, slot < 2 ? slot + STAGES - 2 : slot - 2, stage + STAGES - 2, feed, job);
        commit_copies();
        const Operand rows = swizzled_operand(ring, slot * ROWS_BYTES);
        UNROLL for (int part = 0; part < 2; part++) {
            await_steps(1);
            load_operands(operands[part], ring + WEIGHTS_START + (slot * WARPS + get_local_id(0) / WARP) * WARP_BYTES, part);
            UNROLL for (int i = 0; i < (A_ZERO_POINT ? 16 : 0); i++)
                totals[i / 4 % 2 * 2 + i % 2] = dot_bytes(W_TYPE, operands[part][i], U8, 0x01010101, totals[i / 4 % 2 * 2 + i % 2]);
            pin_registers(16, operands[part]);
            begin_steps();
            UNROLL for (int i = 0; i < 4; i++)
                warpgroup_mma_held(height, sums[i % 2], operands[part] + 4 * i, ring, moved_operand(rows, 4 * part + i / 2 * 2), exchange);
            commit_steps();
        }
        slot = slot + 1 == STAGES ? 0 : slot + 1;
    } while (++stage < stages);
    await_steps(0);
    pin_registers(height / 2, sums[0]), pin_registers(height / 2, sums[1]);
}

kernel GROUP_OF(ITEMS) void gemm_tensor(
    Source a, Source weights, Source offsets, Source scales, Source bias, Target y, PostTable post, Job job,
    Matrix codings
) {
    local uchar ring[WEIGHTS_START + STAGES * WARPS * WARP_BYTES] __attribute__((aligned(1024)));
    local uint exchange[EXCHANGE_WORDS(ITEMS)];
    const Tile tile = find_tile(&job, offsets, HEIGHT, WARPS * BLOCK, ITEMS, (local uint *)ring);
    if (tile.is_spare) zero_tile(&job, &tile, WARPS * BLOCK, y);
    const uint item = get_local_id(0), lane = item % WARP, column = tile.column + item / WARP * BLOCK + lane / 4 * 4;
    const uint block = min(column, job.columns - 1) / BLOCK, stages = tile.is_spare ? 0 : (job.depth - 1) / STAGE_DEPTH + 1;
    const Feed feed = {
        a + matrix_offset(&job.a, &tile, tile.row + item / 8, 0) * SIZE_OF(A_TYPE) + item % 8 * 16,
        weights + matrix_offset(&job.weights, &tile, block, 0) + lane * 16,
        weights + matrix_offset(&codings, &tile, block, 0) + lane % (2 * CODING_BYTES) * 16,
        job.a.row * SIZE_OF(A_TYPE),
        max((int)(tile.rows - item / 8), 0),
    };

    uint sums[2][HEIGHT / 2], totals[4] = {0, 0, 0, 0};
    UNROLL for (int i = 0; i < HEIGHT; i++) sums[i % 2][i / 2] = 0;
#if PTX
    // Experts seldom fill their tiles, so the loop is compiled for several heights.
#define MULTIPLY_UP_TO(height) \
    if (height < HEIGHT && rows <= height) multiply(min(height, HEIGHT), sums, totals, ring, &feed, &job, stages, exchange); else
    const uint rows = warp_uniform(tile.rows);
    LOWER_HEIGHTS multiply(HEIGHT, sums, totals, ring, &feed, &job, stages, exchange);
#else
    multiply(min((tile.rows + 7) / 8 * 8, (uint)HEIGHT), sums, totals, ring, &feed, &job, stages, exchange);
#endif
    UNROLL for (int i = 0; i < (A_ZERO_POINT ? 8 : 0); i++) totals[i / 2] += shuffle_from(totals[i / 2], lane ^ (1 + i % 2), exchange);

    if (tile.is_spare) return;
    Columns own = columns_at(4, &job, &tile, column, bias, post);
    float own_scales[4];
    UNROLL for (int i = 0; i < 4; i++) own_scales[i] = sum_scale(&job, &tile, column + i, 0, scales);
    UNROLL for (int j = 0; j < HEIGHT / 4; j++) {
        const uint row = j / 2 * 8 + lane % 4 * 2 + j % 2;
        uint four[4];
        UNROLL for (int i = 0; i < 4; i++) {
            four[i] = sums[i / 2][j / 2 * 4 + i % 2 * 2 + j % 2] - totals[i] * job.zero_point;
            if (ARITHMETIC == SCALED) four[i] = as_uint(as_int(four[i]) * own_scales[i]);
        }
        if (row < tile.rows) store_columns(4, &own, &job, row, four, bias, y);
    }
}
