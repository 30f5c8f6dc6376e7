// accumulate="int8" for many rows: with USES_MMA on tensor cores, whose k-step is just one run, and otherwise by the dot
// product of bytes. While a stage of four runs multiplies in local memory, the next is on its way into registers.
//
// Eight warps stand as 2 by 4, each on 32 rows by 32 columns. With g = lane / 4 and t = lane % 4, a lane has the rows
// g + 8i and the columns 8t + j. Those are the sums of mma_sync, once a warp's columns lie in the order of `slot_of`.
// An exact sum has no order, so a lane gives the instruction any 8 bytes of a run: the same ones of both operands.
//
// gemm_int8_operands.h has the other macros.
#include "gemm_int8_operands.h"
#include "gemm_store.h"
#include "vendor.h"

#if USES_MMA
#define MMA_A I8
#define MMA_B BYTE_TYPE
#include "mma_sm80.h"
#endif

#define HEIGHT 64
#define WIDTH 128
#define STAGE_RUNS 4
#define RUN_VECTORS (CODE_BITS / 4)  // of the weights, as they are stored
#define A_LOADS (HEIGHT * STAGE_RUNS * 2 / GROUP)
#define W_LOADS (WIDTH * STAGE_RUNS * RUN_VECTORS / GROUP)
#define QPARAMS_LOADS (WIDTH * STAGE_RUNS / GROUP)

// One run of the tile. Its size is 32 more than a multiple of 128 bytes, which spreads a row's runs over the banks.
typedef struct {
    uint4 rows[HEIGHT][2], columns[WIDTH][2];
    uint2 summaries[HEIGHT];
    float scales[WIDTH];
    uint zero_points[WIDTH];
    uint4 unused[2];
} Run;

INLINE uint slot_of(uint column) { return column / 32 * 32 + column % 8 / 2 * 8 + column % 32 / 8 * 2 + column % 2; }

// The exact sums of a lane's four rows by its columns 2 pair and 2 pair + 1 are added to `sums`.
INLINE void multiply_pair(
    uint (*sums)[2], uint4 (*x)[2], local const Run *run, uint first_column, int pair, Exchange exchange
) {
    const uint lane = get_local_id(0) % 32;
#if USES_MMA
    const uint2 w = ((local const uint2 *)run->columns[first_column / 32 * 32 + 8 * pair + lane / 4])[lane % 4];
    const uint b[2] = {w.x, w.y};
    UNROLL for (int i = 0; i < 4; i += 2) {
        const uint a[4] = {x[i][0].x, x[i + 1][0].x, x[i][0].y, x[i + 1][0].y};
        mma_sync(&sums[0][0] + 2 * i, a, b, exchange);
    }
#else
    UNROLL for (int j = 0; j < 2; j++) {
        local const uint4 *column = run->columns[slot_of(first_column + 2 * pair + j)];
        const uint4 first = column[lane / 2 % 2], second = column[1 - lane / 2 % 2];
        UNROLL for (int i = 0; i < 4; i++) sums[i][j] = dot_16(x[i][1], second, dot_16(x[i][0], first, sums[i][j]));
    }
#endif
}

INLINE void multiply_run(
    float (*totals)[8], local const Run *run, uint first_row, uint first_column, Exchange exchange
) {
    const uint lane = get_local_id(0) % 32;
    uint4 x[4][2];
    uint2 summaries[4];
    UNROLL for (int i = 0; i < 4; i++) {
        local const uint4 *row = run->rows[first_row + 8 * i];
#if USES_MMA
        x[i][0] = (uint4)(((local const uint2 *)row)[lane % 4], 0, 0);
#else
        x[i][0] = row[lane / 2 % 2], x[i][1] = row[1 - lane / 2 % 2];  // in one order, columns would share banks
#endif
        summaries[i] = run->summaries[first_row + 8 * i];
    }
    UNROLL for (int pair = 0; pair < 4; pair++) {
        const uint column = first_column + 2 * pair;
        uint sums[4][2];
        UNROLL for (int n = 0; n < 8; n++) sums[n / 2][n % 2] =
            SUM_ORIGIN + (CORRECTS ? run->zero_points[column + n % 2] * summaries[n / 2].y : 0);
        multiply_pair(sums, x, run, first_column, pair, exchange);
        UNROLL for (int n = 0; n < 8; n++) {
            const int i = n / 2, j = 2 * pair + n % 2;
            const float scale = as_float(summaries[i].x) * run->scales[first_column + j];
            totals[i][j] = fma(run_sum(sums[i][n % 2]), scale, totals[i][j]);
        }
    }
}

kernel GROUP_OF(GROUP) void gemm_int8_tiled(GEMM_BUFFERS, SPECIALIZABLE(GemmArgs, args)) {
    SPECIALIZE(GemmArgs, args);
    local Run stage[STAGE_RUNS];
#if USES_MMA
    local uint exchange[EXCHANGE_WORDS(GROUP)];
#else
    const Exchange exchange = 0;
#endif
    const Tile tile = int8_tile(&args, offsets, HEIGHT, WIDTH, GROUP, (local uint *)stage);
    if (tile.is_spare) zero_tile(&args, &tile, WIDTH, y);
    const uint item = get_local_id(0), runs = runs_of(&args), end = tile.is_spare || !tile.rows ? 0 : runs;
    const uint first_row = item / 128 * 32 + item % 32 / 4, first_column = item / 32 % 4 * 32 + item % 4 * 8;
    const uint last_row = tile.rows - 1, last_column = args.columns - tile.column - 1;
    const long a_at = matrix_offset(&args.a, &tile, tile.row, 0);
    const long weights_at = matrix_offset(&args.weights, &tile, tile.column, 0);
    QParamsRow qparams_at[QPARAMS_LOADS];
    UNROLL for (int i = 0; i < QPARAMS_LOADS; i++) qparams_at[i] =
        qparams_row(&args, &tile, tile.column + (i * GROUP + item) / STAGE_RUNS);

    float totals[4][8];
    UNROLL for (int n = 0; n < 32; n++) totals[n / 8][n % 8] = 0.0f;
    int first = -STAGE_RUNS;
    do {
        // Past the tile's last row, column or run, that last one is loaded again.
        const uint next = first + STAGE_RUNS, own_run = min(next + item % STAGE_RUNS, runs - 1);
        uint4 codes[A_LOADS], vectors[W_LOADS];
        uint2 summary, qparams[QPARAMS_LOADS];
        if (next < end) {
            UNROLL for (int i = 0; i < A_LOADS; i++) {
                Source row = a + a_at + min((i * GROUP + item) / (2 * STAGE_RUNS), last_row) * args.a.row;
                codes[i] = ((global const uint4 *)row)[min(2 * next + item % (2 * STAGE_RUNS), 2 * runs - 1)];
            }
            UNROLL for (int i = 0; i < W_LOADS; i++) {
                const uint column = min((i * GROUP + item) / (RUN_VECTORS * STAGE_RUNS), last_column);
                const uint vector = RUN_VECTORS * next + item % (RUN_VECTORS * STAGE_RUNS);
                vectors[i] = load_weight_vector(&args, weights + weights_at + column * args.weights.row, vector);
            }
            summary = load_summary(a + a_at + min(item / STAGE_RUNS, last_row) * args.a.row, runs, own_run);
            UNROLL for (int i = 0; i < QPARAMS_LOADS; i++) {
                const uint group = quotient(own_run * RUN, args.group_size);
                const QParams own = load_qparams(&args, qparams_at[i], group, scales, zeros);
                qparams[i] = (uint2)(own.scale, own.zero);
            }
        }

        const bool is_idle = !USES_MMA && (first_row > last_row || first_column > last_column);
        const int count = first < 0 || is_idle ? 0 : min(end - first, (uint)STAGE_RUNS);
        ROLLED for (int run = 0; run < count; run++)
            multiply_run(totals, stage + run, first_row, first_column, exchange);

        barrier(CLK_LOCAL_MEM_FENCE);
        if (next < end) {
            UNROLL for (int i = 0; i < A_LOADS; i++) stage[item / 2 % STAGE_RUNS]
                .rows[(i * GROUP + item) / (2 * STAGE_RUNS)][item % 2] = codes[i];
            UNROLL for (int i = 0; i < W_LOADS; i++) {
                const uint slot = slot_of((i * GROUP + item) / (RUN_VECTORS * STAGE_RUNS));
                local uint4 *column = stage[item / RUN_VECTORS % STAGE_RUNS].columns[slot];
                if (CODE_BITS == 8) column[item % 2] = vectors[i];
                else column[0] = split_nibbles(vectors[i].lo), column[1] = split_nibbles(vectors[i].hi);
            }
            local Run *own = stage + item % STAGE_RUNS;
            own->summaries[item / STAGE_RUNS] = summary;
            UNROLL for (int i = 0; i < QPARAMS_LOADS; i++) {
                own->scales[(i * GROUP + item) / STAGE_RUNS] = to_float(SCALE_TYPE, qparams[i].x);
                if (CORRECTS) own->zero_points[(i * GROUP + item) / STAGE_RUNS] = zero_point_of(qparams[i].y);
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    } while ((first += STAGE_RUNS) < (int)end);

    if (!end) return;
    UNROLL for (int j = 0; j < 8; j += 4) {
        Columns own = columns_at(4, &args, &tile, tile.column + first_column + j, bias, post);
        UNROLL for (int i = 0; i < 4; i++) {
            const uint row = first_row + 8 * i;
            uint four[4];
            UNROLL for (int n = 0; n < 4; n++) four[n] = as_uint(totals[i][j + n]);
            const Pack addends = load_residual(4, &own, &args, &tile, row, residual);
            if (row < tile.rows) store_columns(4, &own, &args, row, four, addends, bias, y);
        }
    }
}
