// A few rows: an item keeps OWN neighbouring columns, and the weights pass through local memory once, as they are stored.
// While the work-group multiplies one chunk of k, the next one is on its way into registers.
#include "gemm_pieces.h"
#include "hopper.h"

#define ITEMS 128
#define HEIGHT 8
#define CHUNK (VECTORS * 128 / W_BITS)  // a column's chunk is VECTORS vectors of 16 bytes
#define PITCH (VECTORS + 1)  // the odd vector spreads the columns over the banks
#define A_PIECES ((HEIGHT * CHUNK / PIECE + ITEMS - 1) / ITEMS)
#define STEP 16

// A step of weights from the bytes that start at `from`. Narrow codes take one load for both pieces.
INLINE void read_weights(float *values, local const uchar *from, Coding coding, int count) {
    const Pack first = load_local(U8, W_BITS <= 8 ? 2 * W_BITS : W_BITS, from, 0);
    Pack second = W_BITS <= 8 ? zero_pack() : load_local(U8, W_BITS, from, W_BITS);
    UNROLL for (int i = 0; i < (W_BITS <= 8 ? W_BITS / 4 : 0); i++) second.words[i] = first.words[W_BITS / 4 + i];
    expand_weights(values, first, coding, count), expand_weights(values + PIECE, second, coding, count - PIECE);
}

INLINE void multiply_step(Sum sums[HEIGHT][OWN], float w[OWN][STEP], local const float4 *x, uint rows) {
#if ARITHMETIC == HOPPER
    HopperFactor xs[STEP], ws[OWN][STEP];
    UNROLL for (int i = 0; i < OWN * STEP; i++) ws[i / STEP][i % STEP] = hopper_factor(A_TYPE, w[i / STEP][i % STEP]);
    _Pragma("unroll 1") for (int row = 0; row < rows; row++) {
        UNROLL for (int i = 0; i < STEP; i++) xs[i] = hopper_factor(A_TYPE, ((local const float *)x)[row * CHUNK + i]);
        UNROLL for (int j = 0; j < OWN; j++) sums[row][j].running = hopper_add(A_TYPE, STEP, xs, ws[j], sums[row][j].running);
    }
#else
    // Two chains at a time, so that one need not wait for its own last step.
    UNROLL for (int first = 0; first < HEIGHT; first += 2 / OWN) {
        if (first >= rows) continue;
        UNROLL for (int i = 0; i < 2 * STEP / 4; i++) {
            const int row = first + i % 2 / OWN, j = i % OWN, k = i / 2 * 4;
            const float4 four = x[(row * CHUNK + k) / 4];
            const float sum = fma(four.y, w[j][k + 1], fma(four.x, w[j][k], sums[row][j].running));
            sums[row][j].running = fma(four.w, w[j][k + 3], fma(four.z, w[j][k + 2], sum));
        }
    }
#endif
}

kernel GROUP_OF(ITEMS) void gemm_streamed(
    Source a, Source weights, Source offsets, Source scales, Source zeros, Source bias, Target y, PostTable post, Job job
) {
    local uint4 stored[OWN * ITEMS * PITCH];
    local float4 activations[HEIGHT * CHUNK / 4];
    const Tile tile = find_tile(&job, offsets, HEIGHT, OWN * ITEMS, ITEMS, (local uint *)stored);
    if (tile.is_spare) zero_tile(&job, &tile, OWN * ITEMS, y);
    const uint depth = tile.is_spare ? 0 : job.depth, item = get_local_id(0), column = tile.column + item * OWN;
    const long a_at = matrix_offset(&job.a, &tile, tile.row, 0);
    // Neighbouring items load the vectors of one column. Each time round they move on by ITEMS / VECTORS columns.
    const uint loaded = item / VECTORS, vector = item % VECTORS;
    const int columns_left = job.columns - tile.column - loaded;
    Source from = weights + matrix_offset(&job.weights, &tile, tile.column + loaded, 0) * SIZE_OF(W_TYPE) + 16 * vector;

    Sum sums[HEIGHT][OWN];
    UNROLL for (int i = 0; i < HEIGHT * OWN; i++) sums[i / OWN][i % OWN] = zero_sum();
    CodingRow coding_rows[OWN];
    Coding codings[OWN], next_codings[OWN];
    UNROLL for (int j = 0; j < OWN; j++) {
        coding_rows[j] = coding_row(&job, &tile, min(column + j, job.columns - 1));
        codings[j] = next_codings[j] = load_coding(&job, coding_rows[j], 0, scales, zeros);
    }
    uint group = 0, group_end = 0;

    int first = -CHUNK;
    do {
        const uint next = first + CHUNK;
        uint4 vectors[OWN * VECTORS];
        UNROLL for (int i = 0; i < OWN * VECTORS; i++) {
            const bool is_inside = i * (ITEMS / VECTORS) < columns_left && next + vector * (CHUNK / VECTORS) < depth;
            const long at = i * (ITEMS / VECTORS) * job.weights.row * SIZE_OF(W_TYPE);
            vectors[i] = is_inside ? *(global const uint4 *)(from + at) : (uint4)0;
        }
        from += 16 * VECTORS;
        Pack pieces[A_PIECES];
        UNROLL for (int i = 0; i < A_PIECES; i++) {
            const uint at = (i * ITEMS + item) * PIECE, row = at / CHUNK, k = next + at % CHUNK;
            pieces[i] = row < tile.rows && k < depth ? load_aligned(A_TYPE, PIECE, a, a_at + row * job.a.row + k) : zero_pack();
        }

        const uint end = first < 0 ? 0 : min(depth - first, (uint)CHUNK);
        _Pragma("unroll 1") for (uint k = 0; k < end; k += STEP) {
            if (CODE_BITS && first + k == group_end) {
                group_end += job.group_size.value, group += group_end < depth;
                UNROLL for (int j = 0; j < OWN; j++)
                    codings[j] = next_codings[j], next_codings[j] = load_coding(&job, coding_rows[j], group, scales, zeros);
            }
            float w[OWN][STEP];
            UNROLL for (int j = 0; j < OWN; j++)
                read_weights(w[j], (local uchar *)(stored + (j * ITEMS + item) * PITCH) + k * W_BITS / 8, codings[j], end - k);
            multiply_step(sums, w, activations + k / 4, tile.rows);
            if (MANY_GROUPS && first + k + STEP == group_end) {
                UNROLL for (int i = 0; i < HEIGHT * OWN; i++)
                    end_group(&sums[i / OWN][i % OWN], to_float(SCALE_TYPE, codings[i % OWN].scale));
            }
        }
        UNROLL for (int i = 0; i < (LONG_GROUPS ? HEIGHT * OWN : 0); i++) end_run(&sums[i / OWN][i % OWN]);

        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL for (int i = 0; i < OWN * VECTORS; i++)
            stored[(loaded % OWN * ITEMS + loaded / OWN + i * (ITEMS / VECTORS / OWN)) * PITCH + vector] = vectors[i];
        UNROLL for (int i = 0; i < A_PIECES; i++) {
            const uint at = (i * ITEMS + item) * PIECE;
            float x[PIECE];
            expand_activations(x, pieces[i], job.zero_point, depth - (next + at % CHUNK));
            if (at < HEIGHT * CHUNK) activations[at / 4] = vload4(0, x), activations[at / 4 + 1] = vload4(1, x);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    } while ((first += CHUNK) < (int)depth);

    if (tile.is_spare) return;
    Columns own = columns_at(OWN, &job, &tile, column, bias, post);
    _Pragma("unroll 1") for (uint row = 0; row < tile.rows; row++) {
        uint bits[OWN];
        UNROLL for (int j = 0; j < OWN; j++) bits[j] = sum_bits(sums[0][j], to_float(SCALE_TYPE, codings[j].scale));
        store_columns(OWN, &own, &job, row, bits, bias, y);
        UNROLL for (int i = OWN; i < HEIGHT * OWN; i++) sums[i / OWN - 1][i % OWN] = sums[i / OWN][i % OWN];
    }
}
