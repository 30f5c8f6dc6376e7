// A few rows: an item keeps one column, and the weights pass through local memory once, as they are stored.
// While the work-group multiplies one chunk of k, the next one is on its way into registers.
#include "gemm_pieces.h"
#include "hopper.h"

#define ITEMS 128
#define HEIGHT 8
#define VECTORS 8  // of 16 bytes, in a column's chunk
#define CHUNK (VECTORS * 128 / W_BITS)
#define PITCH (VECTORS + 1)  // the odd vector spreads the columns over the banks
#define A_PIECES ((HEIGHT * CHUNK / PIECE + ITEMS - 1) / ITEMS)
#define STEP 16

// A step of weights from the bytes that start at `from`. Narrow codes take one load for both pieces.
INLINE void read_weights(float *values, local const uchar *from, QParams qparams, int count) {
    const Pack first = load_local(U8, W_BITS <= 8 ? 2 * W_BITS : W_BITS, from, 0);
    Pack second = W_BITS <= 8 ? zero_pack() : load_local(U8, W_BITS, from, W_BITS);
    UNROLL for (int i = 0; i < (W_BITS <= 8 ? W_BITS / 4 : 0); i++) second.words[i] = first.words[W_BITS / 4 + i];
    weights_to_floats(values, first, qparams, count), weights_to_floats(values + PIECE, second, qparams, count - PIECE);
}

INLINE void multiply_step(Accumulator *sums, const float *w, local const float *x, uint rows) {
#if ARITHMETIC == HOPPER
    HopperFactor xs[STEP], ws[STEP];
    UNROLL for (int i = 0; i < STEP; i++) ws[i] = hopper_factor(A_TYPE, w[i]);
    ROLLED for (int row = 0; row < rows; row++) {
        UNROLL for (int i = 0; i < STEP; i++) xs[i] = hopper_factor(A_TYPE, x[row * CHUNK + i]);
        sums[row].running = hopper_add(A_TYPE, STEP, xs, ws, sums[row].running);
    }
#else
    // Two chains at a time, so that one need not wait for its own last step.
    UNROLL for (int first = 0; first < HEIGHT; first += 2) {
        if (first >= rows) continue;
        UNROLL for (int i = 0; i < 2 * STEP / 4; i++) {
            const int row = first + i % 2, k = i / 2 * 4;
            const float4 four = *(local const float4 *)(x + row * CHUNK + k);
            const float sum = fma(four.y, w[k + 1], fma(four.x, w[k], sums[row].running));
            sums[row].running = fma(four.w, w[k + 3], fma(four.z, w[k + 2], sum));
        }
    }
#endif
}

INLINE uint8 vector_of(Pack p) {
    return (uint8)(p.words[0], p.words[1], p.words[2], p.words[3], p.words[4], p.words[5], p.words[6], p.words[7]);
}

INLINE Pack pack_of_vector(uint8 v) {
    const Pack pack = {{v.s0, v.s1, v.s2, v.s3, v.s4, v.s5, v.s6, v.s7}};
    return pack;
}

kernel GROUP_OF(ITEMS) void gemm_streamed(GEMM_BUFFERS, SPECIALIZABLE(GemmArgs, args)) {
    SPECIALIZE(GemmArgs, args);
    local uint4 stored[ITEMS * PITCH];
    local float4 activations[HEIGHT * CHUNK / 4];
    const Tile tile = find_tile(&args, offsets, HEIGHT, ITEMS, ITEMS, (local uint *)stored);
    if (tile.is_spare) zero_tile(&args, &tile, ITEMS, y);
    const uint depth = tile.is_spare ? 0 : args.depth, item = get_local_id(0), column = tile.column + item;
    const long a_at = matrix_offset(&args.a, &tile, tile.row, 0);
    // Neighbouring items load the vectors of one column. Each time round they move on by ITEMS / VECTORS columns.
    const uint loaded = item / VECTORS, vector = item % VECTORS;
    const int columns_left = args.columns - tile.column - loaded;
    const long weights_at = matrix_offset(&args.weights, &tile, tile.column + loaded, 0);
    Source from = weights + weights_at * SIZE_OF(W_TYPE) + 16 * vector;

    Accumulator sums[HEIGHT];
    UNROLL for (int row = 0; row < HEIGHT; row++) sums[row] = zero_accumulator();
    const QParamsRow qparams_at = qparams_row(&args, &tile, column);
    QParams qparams = load_qparams(&args, qparams_at, 0, scales, zeros), next_qparams = qparams;
    uint group = 0, group_end = 0;

    int first = -CHUNK;
    do {
        const uint next = first + CHUNK;
        uint4 vectors[VECTORS];
        UNROLL for (int i = 0; i < VECTORS; i++) {
            const bool is_inside = i * (ITEMS / VECTORS) < columns_left && next + vector * (CHUNK / VECTORS) < depth;
            const long at = i * (ITEMS / VECTORS) * args.weights.row * SIZE_OF(W_TYPE);
            vectors[i] = is_inside ? *(global const uint4 *)(from + at) : (uint4)0;
        }
        from += 16 * VECTORS;
        uint8 pieces[A_PIECES];  // not Packs: across a barrier, PoCL 3 can give all items one copy of such a struct
        UNROLL for (int i = 0; i < A_PIECES; i++) {
            const uint at = (i * ITEMS + item) * PIECE, row = at / CHUNK, k = next + at % CHUNK;
            pieces[i] = 0;
            if (row < tile.rows && k < depth)
                pieces[i] = vector_of(load_aligned(A_TYPE, PIECE, a, a_at + row * args.a.row + k));
        }

        const uint end = first < 0 ? 0 : min(depth - first, (uint)CHUNK);
        ROLLED for (uint k = 0; k < end; k += STEP) {
            if (CODE_BITS && first + k == group_end) {
                group_end += args.group_size.value, group += group_end < depth;
                qparams = next_qparams, next_qparams = load_qparams(&args, qparams_at, group, scales, zeros);
            }
            float w[STEP];
            read_weights(w, (local uchar *)(stored + item * PITCH) + k * W_BITS / 8, qparams, end - k);
            multiply_step(sums, w, (local float *)activations + k, tile.rows);
            if (MANY_GROUPS && first + k + STEP == group_end)
                UNROLL for (int row = 0; row < HEIGHT; row++)
                    end_group(&sums[row], to_float(SCALE_TYPE, qparams.scale));
        }
        UNROLL for (int row = 0; row < (LONG_GROUPS ? HEIGHT : 0); row++) end_run(&sums[row]);

        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL for (int i = 0; i < VECTORS; i++) stored[(loaded + i * (ITEMS / VECTORS)) * PITCH + vector] = vectors[i];
        UNROLL for (int i = 0; i < A_PIECES; i++) {
            const uint at = (i * ITEMS + item) * PIECE;
            float x[PIECE];
            activations_to_floats(x, pack_of_vector(pieces[i]), args.zero_point, depth - (next + at % CHUNK));
            if (at < HEIGHT * CHUNK) activations[at / 4] = vload4(0, x), activations[at / 4 + 1] = vload4(1, x);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    } while ((first += CHUNK) < (int)depth);

    if (tile.is_spare) return;
    Columns own = columns_at(1, &args, &tile, column, bias, post);
    ROLLED for (uint row = 0; row < tile.rows; row++) {
        const Pack addend = load_residual(1, &own, &args, &tile, row, residual);
        // Selecting keeps the sums in registers. Shifting them down instead is miscompiled by NVIDIA's driver 580.
        uint bits = 0;
        UNROLL for (int i = 0; i < HEIGHT; i++) {
            bits = i == row ? sum_bits(sums[i], to_float(SCALE_TYPE, qparams.scale)) : bits;
        }
        store_columns(1, &own, &args, row, &bits, addend, bias, y);
    }
}
