// A work-group takes SIDE by SIDE outputs and an item 8 by 8: neighbouring rows, and two runs of four columns.
// Each step of k is converted to f32 in one half of local memory while the items multiply from the other half.
#include "gemm_pieces.h"
#include "hopper.h"

#define SIDE 128
#define STEP 16
#define PLANE (STEP * SIDE)  // one operand's step, by k

// The two pieces of a row are written at the same time, and this keeps them in different banks.
INLINE uint place(uint k, uint row) { return k * SIDE + (row ^ k / PIECE * 16); }

INLINE void read_four(float *to, local const float *plane, uint k, uint row) {
    const float4 four = *(local const float4 *)(plane + place(k, row));
    to[0] = four.x, to[1] = four.y, to[2] = four.z, to[3] = four.w;
}

INLINE uint own_column(uint first, int j) { return first + j / 4 * (SIDE / 2) + j % 4; }

INLINE void multiply_step(Accumulator sums[8][8], local const float *planes, uint row, uint column) {
#if ARITHMETIC == HOPPER
    ROLLED for (int i = 0; i < 8; i += 2) {
        HopperFactor xs[2][STEP], ws[STEP];
        UNROLL for (int k = 0; k < 2 * STEP; k++) xs[k % 2][k / 2] =
            hopper_factor(A_TYPE, planes[place(k / 2, row + i + k % 2)]);
        ROLLED for (int j = 0; j < 8; j++) {
            UNROLL for (int k = 0; k < STEP; k++) ws[k] =
                hopper_factor(A_TYPE, planes[PLANE + place(k, own_column(column, j))]);
            UNROLL for (int r = 0; r < 2; r++) sums[i + r][j].running =
                hopper_add(A_TYPE, STEP, xs[r], ws, sums[i + r][j].running);
        }
    }
#else
    UNROLL for (int k = 0; k < STEP; k++) {
        float x[8], w[8];
        read_four(x, planes, k, row), read_four(x + 4, planes, k, row + 4);
        read_four(w, planes + PLANE, k, column), read_four(w + 4, planes + PLANE, k, own_column(column, 4));
        UNROLL for (int i = 0; i < 64; i++) sums[i / 8][i % 8].running =
            fma(x[i / 8], w[i % 8], sums[i / 8][i % 8].running);
    }
#endif
}

INLINE void load_scales(float *to, const GemmArgs *args, const Tile *tile, uint column, uint group, Source scales) {
    UNROLL for (int j = 0; j < 8; j++) {
        const QParamsRow row = qparams_row(args, tile, tile->column + own_column(column, j));
        to[j] = to_float(SCALE_TYPE, load_qparams(args, row, group, scales, 0).scale);
    }
}

kernel GROUP_OF(GROUP) void gemm_tiled(GEMM_BUFFERS, SPECIALIZABLE(GemmArgs, args)) {
    SPECIALIZE(GemmArgs, args);
    local float planes[4 * PLANE] __attribute__((aligned(16)));
    const Tile tile = find_tile(&args, offsets, SIDE, SIDE, GROUP, (local uint *)planes);
    if (tile.is_spare) zero_tile(&args, &tile, SIDE, y);
    const uint item = get_local_id(0), row = item / 16 * 8, column = item % 16 * 4, piece = item % 2 * PIECE;
    const int depth = tile.is_spare ? 0 : args.depth;
    const uint loaded_column = min(tile.column + item / 2, args.columns - 1);
    Source a_row = a + matrix_offset(&args.a, &tile, tile.row + min(item / 2, tile.rows - 1), piece) * SIZE_OF(A_TYPE);
    Source weights_row = weights + matrix_offset(&args.weights, &tile, loaded_column, 0) * SIZE_OF(W_TYPE);
    const QParamsRow qparams_at = qparams_row(&args, &tile, loaded_column);

    Accumulator sums[8][8];
    UNROLL for (int i = 0; i < 64; i++) sums[i / 8][i % 8] = zero_accumulator();
    float own_scales[8];
    int k = -STEP;
    do {
        const int next = k + STEP, count = depth - next - piece;
        Pack x = zero_pack(), w = zero_pack();
        QParams qparams = {0, 0};
        if (count > 0) {
            x = load_aligned(A_TYPE, PIECE, a_row, next);
            w = load_aligned(U8, W_BITS, weights_row, (long)((uint)(next + piece) / PIECE) * W_BITS);
            qparams = load_qparams(&args, qparams_at, quotient(next, args.group_size), scales, zeros);
        }
        if (k >= 0 && row < tile.rows) {
            multiply_step(sums, planes + (k & STEP) / STEP * 2 * PLANE, row, column);
            if (LONG_GROUPS && next % EXACT_RUN == 0) UNROLL for (int i = 0; i < 64; i++) end_run(&sums[i / 8][i % 8]);
            if (MANY_GROUPS && quotient(next, args.group_size) * args.group_size.value == next) {
                load_scales(own_scales, &args, &tile, column, quotient(k, args.group_size), scales);
                UNROLL for (int i = 0; i < 64; i++) end_group(&sums[i / 8][i % 8], own_scales[i % 8]);
            }
        }
        float xs[PIECE], ws[PIECE];
        activations_to_floats(xs, x, args.zero_point, count), weights_to_floats(ws, w, qparams, count);
        local float *to = planes + (next & STEP) / STEP * 2 * PLANE + place(piece, item / 2);
        UNROLL for (int i = 0; i < PIECE; i++) to[i * SIDE] = xs[i], to[PLANE + i * SIDE] = ws[i];
        barrier(CLK_LOCAL_MEM_FENCE);
    } while ((k += STEP) < depth);

    if (tile.is_spare) return;
    load_scales(own_scales, &args, &tile, column, 0, scales);
    uint results[64];  // by run of columns, then row
    UNROLL for (int i = 0; i < 64; i++) results[i] =
        sum_bits(sums[i / 4 % 8][i / 32 * 4 + i % 4], own_scales[i / 32 * 4 + i % 4]);
    // Shifting the results keeps them in registers without 16 copies of the post-ops.
    ROLLED for (int run = 0; run < 2; run++) {
        Columns own = columns_at(4, &args, &tile, tile.column + own_column(column, 4 * run), bias, post);
        ROLLED for (int i = 0; i < 8; i++) {
            const Pack addends = load_residual(4, &own, &args, &tile, row + i, residual);
            if (row + i < tile.rows) store_columns(4, &own, &args, row + i, results, addends, bias, y);
            UNROLL for (int j = 4; j < 64; j++) results[j - 4] = results[j];
        }
    }
}
