// Products of 8-bit operands on the dot product of bytes. A work-group takes SIDE by SIDE outputs and an item 8 by 8:
// neighbouring rows, and two runs of four columns. Each step of k goes to one half of local memory while the items
// multiply from the other half.
//
// Both operands enter as I8, for which every vendor has one instruction. Their zero points come off at the end, by way
// of the sum of each row of each.
#include "gemm_store.h"
#include "dp4a.h"

#define SIDE 128
#define STEP 32
#define PIECE 16  // what an item loads of a step
#define PLANE (STEP / 4 * SIDE)  // the words of one operand's step, by k

// The two pieces of a row are written at the same time, and this keeps them in different banks.
INLINE uint place(uint word, uint row) { return word * SIDE + (row ^ word / (PIECE / 4) * 16); }

INLINE void read_four(uint *to, local const uint *plane, uint word, uint row) {
    const uint4 four = *(local const uint4 *)(plane + place(word, row));
    to[0] = four.x, to[1] = four.y, to[2] = four.z, to[3] = four.w;
}

// Stores the first `count` bytes as I8, and zeros behind them. Returns `total` plus their sum.
INLINE uint store_piece(local uint *to, Pack piece, bool is_signed, int count, uint total) {
    UNROLL for (int i = 0; i < PIECE / 4; i++) piece.words[i] ^= is_signed ? 0 : SIGN_BITS;
    if (count < PIECE) pack_truncate(I8, PIECE, &piece, max(count, 0));
    UNROLL for (int i = 0; i < PIECE / 4; i++) {
        to[i * SIDE] = piece.words[i];
        total = dp4a(I8, piece.words[i], I8, 0x01010101, total);
    }
    return total;
}

kernel GROUP_OF(GROUP) void gemm_dot(GEMM_BUFFERS, SPECIALIZABLE(GemmArgs, args)) {
    SPECIALIZE(GemmArgs, args);
    local uint planes[4 * PLANE] __attribute__((aligned(16))), a_totals[GROUP], weight_totals[GROUP];
    const Tile tile = find_tile(&args, offsets, SIDE, SIDE, GROUP, planes);
    if (tile.is_spare) zero_tile(&args, &tile, SIDE, y);
    const uint item = get_local_id(0), row = item / 16 * 8, column = item % 16 * 4, piece = item % 2 * PIECE;
    const int depth = tile.is_spare ? 0 : args.depth;
    Source a_row = a + matrix_offset(&args.a, &tile, tile.row + min(item / 2, tile.rows - 1), piece);
    Source weights_row =
        weights + matrix_offset(&args.weights, &tile, min(tile.column + item / 2, args.columns - 1), piece);

    uint sums[64], a_total = 0, weight_total = 0;  // the sums by run of columns, then row
    UNROLL for (int i = 0; i < 64; i++) sums[i] = 0;
    int k = -STEP;
    do {
        const int next = k + STEP, count = depth - next - piece;
        Pack x = zero_pack(), w = zero_pack();
        if (count > 0) x = load_aligned(U8, PIECE, a_row, next), w = load_aligned(U8, PIECE, weights_row, next);
        if (k >= 0 && row < tile.rows) {
            local const uint *from = planes + (k & STEP) / STEP * 2 * PLANE;
            UNROLL for (int word = 0; word < STEP / 4; word++) {
                uint xs[8], ws[8];
                read_four(xs, from, word, row), read_four(xs + 4, from, word, row + 4);
                read_four(ws, from + PLANE, word, column), read_four(ws + 4, from + PLANE, word, column + SIDE / 2);
                UNROLL for (int i = 0; i < 64; i++) sums[i] =
                    dp4a(I8, xs[i / 4 % 8], I8, ws[i / 32 * 4 + i % 4], sums[i]);
            }
        }
        local uint *to = planes + (next & STEP) / STEP * 2 * PLANE + place(piece / 4, item / 2);
        a_total = store_piece(to, x, A_TYPE == I8, count, a_total);
        weight_total = store_piece(to + PLANE, w, SIGNED_CODES, count, weight_total);
        if (next >= depth) a_totals[item] = a_total, weight_totals[item] = weight_total;
        barrier(CLK_LOCAL_MEM_FENCE);
    } while ((k += STEP) < depth);

    if (tile.is_spare) return;
    const uint a_zero = args.zero_point - (A_TYPE == U8 ? 128 : 0);
    // Shifting the sums keeps them in registers without 16 copies of the post-ops.
    ROLLED for (uint first = column; first < SIDE; first += SIDE / 2) {
        Columns own = columns_at(4, &args, &tile, tile.column + first, bias, post);
        uint weight_zeros[4], corrections[4];
        float own_scales[4];
        UNROLL for (int j = 0; j < 4; j++) {
            const QParamsRow at = qparams_row(&args, &tile, tile.column + first + j);
            const QParams qparams = load_qparams(&args, at, 0, scales, zeros);
            const uint total = weight_totals[2 * (first + j)] + weight_totals[2 * (first + j) + 1];
            weight_zeros[j] = unsigned_code(qparams.zero) - 128, own_scales[j] = to_float(SCALE_TYPE, qparams.scale);
            corrections[j] = a_zero * (total - args.depth * weight_zeros[j]);
        }
        ROLLED for (uint i = row; i < row + 8; i++) {
            const Pack addends = load_residual(4, &own, &args, &tile, i, residual);
            const uint total = a_totals[2 * i] + a_totals[2 * i + 1];
            uint four[4];
            UNROLL for (int j = 0; j < 4; j++) {
                const uint whole = sums[j] - corrections[j] - weight_zeros[j] * total;
                four[j] = ARITHMETIC == INTEGER ? whole : as_uint(fma((float)as_int(whole), own_scales[j], 0.0f));
            }
            if (i < tile.rows) store_columns(4, &own, &args, i, four, addends, bias, y);
            UNROLL for (int j = 4; j < 64; j++) sums[j - 4] = sums[j];
        }
    }
}
