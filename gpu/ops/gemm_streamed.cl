// A few rows: an item keeps one column, and the weights pass through local memory once, as they are stored.
// While the work-group multiplies one chunk of k, the next one is on its way into registers.
#include "gemm_pieces.h"
#include "hopper.h"

#define ITEMS 128
#define HEIGHT 8
#define VECTORS 8  // of 16 bytes, in a column's chunk
#define CHUNK (VECTORS * 128 / W_BITS)
#define PITCH (16 * VECTORS + 16)  // the odd vector spreads the columns over the banks
#define A_PIECES ((HEIGHT * CHUNK / PIECE + ITEMS - 1) / ITEMS)
#define STEP 16

kernel GROUP_OF(ITEMS) void gemm_streamed(
    Source a, Source weights, Source offsets, Source scales, Source zeros, Source bias, Target y, PostTable post, Job job
) {
    local uint4 stored[ITEMS * PITCH / 16];
    local float4 activations[HEIGHT * CHUNK / 4];
    const Tile tile = find_tile(&job, offsets, HEIGHT, ITEMS, ITEMS, (local uint *)stored);
    if (tile.is_spare) zero_tile(&job, &tile, ITEMS, y);
    const uint depth = tile.is_spare ? 0 : job.depth, item = get_local_id(0), column = min(tile.column + item, job.columns - 1);
    const long a_at = matrix_offset(&job.a, &tile, tile.row, 0), weights_at = matrix_offset(&job.weights, &tile, 0, 0);
    const CodingRow codings = coding_row(&job, &tile, column);

    uint4 vectors[VECTORS];
    Pack pieces[A_PIECES];
    Sum sums[HEIGHT];
    UNROLL for (int row = 0; row < HEIGHT; row++) sums[row] = zero_sum();
    Coding coding = {0, 0}, next_coding = depth ? load_coding(&job, codings, 0, scales, zeros) : coding;
    uint group = 0, group_end = 0;

    for (int first = -CHUNK; first < (int)depth && depth; first += CHUNK) {
        const uint next = first + CHUNK;
        UNROLL for (int i = 0; i < VECTORS; i++) {
            const uint own = min(tile.column + (i * ITEMS + item) / VECTORS, job.columns - 1);
            const uint k = next + item % VECTORS * (CHUNK / VECTORS);
            Source from = weights + (weights_at + own * job.weights.row) * SIZE_OF(W_TYPE) + (long)k * W_BITS / 8;
            vectors[i] = k < depth ? *(global const uint4 *)from : 0;
        }
        UNROLL for (int i = 0; i < A_PIECES; i++) {
            const uint at = (i * ITEMS + item) * PIECE, row = at / CHUNK, k = next + at % CHUNK;
            pieces[i] = row < tile.rows && k < depth ? load_aligned(A_TYPE, PIECE, a, a_at + row * job.a.row + k) : zero_pack();
        }

        const uint end = first < 0 ? 0 : min(depth - first, (uint)CHUNK);
        _Pragma("unroll 1") for (uint k = 0; k < end; k += STEP) {
            if (CODE_BITS && first + k == group_end) {
                coding = next_coding, group_end += job.group_size.value;
                if (group_end < depth) next_coding = load_coding(&job, codings, ++group, scales, zeros);
            }
            float w[STEP];
            UNROLL for (int i = 0; i < STEP; i += PIECE) {
                const Pack pack = load_local(U8, W_BITS, (local uchar *)stored, item * PITCH + (k + i) * W_BITS / 8);
                expand_weights(w + i, pack, coding, end - k - i);
            }
#if ARITHMETIC == HOPPER
            HopperFactor xs[STEP], ws[STEP];
            UNROLL for (int i = 0; i < STEP; i++) ws[i] = hopper_factor(A_TYPE, w[i]);
            _Pragma("unroll 1") for (int row = 0; row < tile.rows; row++) {
                local const float *x = (local float *)activations + row * CHUNK + k;
                UNROLL for (int i = 0; i < STEP; i++) xs[i] = hopper_factor(A_TYPE, x[i]);
                sums[row].running = hopper_add(A_TYPE, STEP, xs, ws, sums[row].running);
            }
#else
            // Two chains at a time, so that one need not wait for its own last step.
            UNROLL for (int pair = 0; pair < HEIGHT; pair += 2) {
                if (pair >= tile.rows) continue;
                UNROLL for (int row = pair; row < pair + 2; row++) {
                    UNROLL for (int i = 0; i < STEP; i += 4) {
                        const float4 x = activations[(row * CHUNK + i) / 4 + k / 4];
                        const float sum = fma(x.y, w[i + 1], fma(x.x, w[i], sums[row].running));
                        sums[row].running = fma(x.w, w[i + 3], fma(x.z, w[i + 2], sum));
                    }
                }
            }
#endif
            if (MANY_GROUPS && first + k + STEP == group_end)
                UNROLL for (int row = 0; row < HEIGHT; row++) end_group(&sums[row], to_float(SCALE_TYPE, coding.scale));
        }
        if (LONG_GROUPS) UNROLL for (int row = 0; row < HEIGHT; row++) end_run(&sums[row]);

        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL for (int i = 0; i < VECTORS; i++) stored[(i * ITEMS + item) / VECTORS * (PITCH / 16) + item % VECTORS] = vectors[i];
        UNROLL for (int i = 0; i < A_PIECES; i++) {
            const uint at = (i * ITEMS + item) * PIECE;
            float x[PIECE];
            expand_activations(x, pieces[i], job.zero_point, depth - (next + at % CHUNK));
            if (at < HEIGHT * CHUNK) activations[at / 4] = vload4(0, x), activations[at / 4 + 1] = vload4(1, x);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    if (tile.is_spare) return;
    Columns own = columns_at(1, &job, &tile, tile.column + item, bias, post);
    _Pragma("unroll 1") for (uint row = 0; row < tile.rows; row++) {
        const uint bits = sum_bits(sums[0], to_float(SCALE_TYPE, coding.scale));
        store_columns(1, &own, &job, row, &bits, bias, y);
        UNROLL for (int i = 1; i < HEIGHT; i++) sums[i - 1] = sums[i];
    }
}
