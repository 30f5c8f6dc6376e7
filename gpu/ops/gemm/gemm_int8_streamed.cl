// accumulate="int8" for a few rows. Only the adding of runs has an order, so a work-group spreads along k: in a round,
// each item multiplies one run of two columns, and then one item for each output adds that round's runs.
//
// HEIGHT is the most rows of a tile. gemm_int8_operands.h has the other macros.
#include "gemm_int8_operands.h"
#include "gemm_store.h"

#define ITEMS 128
#define ROUND 32  // runs
#define PART 8  // of a round, whose terms are loaded at once
#define OWN 2  // columns of an item
#define WIDTH (ITEMS / ROUND * OWN)
#define PITCH (ROUND + 1)

kernel GROUP_OF(ITEMS) void gemm_int8_streamed(GEMM_BUFFERS, SPECIALIZABLE(GemmArgs, args)) {
    SPECIALIZE(GemmArgs, args);
    local float2 terms[HEIGHT * WIDTH * PITCH];
    const Tile tile = int8_tile(&args, offsets, HEIGHT, WIDTH, ITEMS, (local uint *)terms);
    if (tile.is_spare) zero_tile(&args, &tile, WIDTH, y);
    const uint item = get_local_id(0), lane = item % ROUND, first_column = item / ROUND * OWN;
    const uint rows = tile.is_spare ? 0 : tile.rows, runs = runs_of(&args), end = rows ? runs : 0;
    long weights_at[OWN];
    QParamsRow qparams_at[OWN];
    UNROLL for (int j = 0; j < OWN; j++) {
        const uint column = min(tile.column + first_column + j, args.columns - 1);
        weights_at[j] = matrix_offset(&args.weights, &tile, column, 0);
        qparams_at[j] = qparams_row(&args, &tile, column);
    }
    const long a_at = matrix_offset(&args.a, &tile, tile.row, 0);

    uint4 next[OWN][2];
    uint next_scales[OWN], next_zeros[OWN];
#define FETCH(run)                                                                                         \
    if ((run) < end) {                                                                                     \
        UNROLL for (int j = 0; j < OWN; j++) {                                                             \
            UNROLL for (int v = 0; v < CODE_BITS / 4; v++) next[j][v] =                                    \
                load_weight_vector(&args, weights + weights_at[j], (run) * (CODE_BITS / 4) + v);           \
            const QParams own =                                                                            \
                load_qparams(&args, qparams_at[j], quotient((run) * RUN, args.group_size), scales, zeros); \
            next_scales[j] = own.scale, next_zeros[j] = own.zero;                                          \
        }                                                                                                  \
    }
    FETCH(lane)
    float total = 0.0f;
    uint first = 0;
    do {
        const uint run = first + lane;
        if (run < end) {
            uint4 w[OWN][2];
            float weight_scales[OWN];
            uint zero_points[OWN];
            UNROLL for (int j = 0; j < OWN; j++) {
                w[j][0] = CODE_BITS == 4 ? split_nibbles(next[j][0].lo) : next[j][0];
                w[j][1] = CODE_BITS == 4 ? split_nibbles(next[j][0].hi) : next[j][1];
                weight_scales[j] = to_float(SCALE_TYPE, next_scales[j]);
                zero_points[j] = CORRECTS ? zero_point_of(next_zeros[j]) : 0;
            }
            FETCH(run + ROUND)
            UNROLL for (int row = 0; row < HEIGHT; row++) {
                if (row >= rows) continue;
                Source from = a + a_at + row * args.a.row;
                const uint4 low = ((global const uint4 *)from)[2 * run],
                            high = ((global const uint4 *)from)[2 * run + 1];
                const uint2 summary = load_summary(from, runs, run);
                UNROLL for (int j = 0; j < OWN; j++) {
                    const uint sum =
                        dot_16(high, w[j][1], dot_16(low, w[j][0], SUM_ORIGIN + zero_points[j] * summary.y));
                    terms[(row * WIDTH + first_column + j) * PITCH + lane] =
                        (float2)(run_sum(sum), as_float(summary.x) * weight_scales[j]);
                }
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        const uint count = item < rows * WIDTH ? min(end - first, (uint)ROUND) : 0;
        ROLLED for (uint part = 0; part < count; part += PART) {
            UNROLL for (int i = 0; i < PART; i++) {
                const float2 term = terms[item * PITCH + min(part + i, count - 1)];
                total = part + i < count ? fma(term.x, term.y, total) : total;
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    } while ((first += ROUND) < end);

    if (item >= rows * WIDTH) return;
    Columns own = columns_at(1, &args, &tile, tile.column + item % WIDTH, bias, post);
    const uint row = item / WIDTH, bits = as_uint(total);
    store_columns(1, &own, &args, row, &bits, load_residual(1, &own, &args, &tile, row, residual), bias, y);
}
