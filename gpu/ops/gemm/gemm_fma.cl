// Matmul and grouped GEMM of floats, on the tiles of fma_tile.h. K is a multiple of 4.
#include "gemm_store.h"
#include "fma_tile.h"

// A row past the `count` that exist repeats the last.
INLINE void find_rows(uint *offsets, int length, uint count, uint step) {
    UNROLL for (int i = 0; i < LOADS(length); i++) offsets[i] = min(loaded_row(i), count - 1) * step;
}

// `from` is at the item's quad of the stage's first step, and `left` counts the values of k from the stage's first.
INLINE void load_quads(float4 *quads, int length, int dtype, Source from, const uint *offsets, int left) {
    UNROLL for (int i = 0; i < STEPS * LOADS(length); i++) {
        const int k = i / LOADS(length) * 16;
        const bool exists = k + (int)get_local_id(0) % 4 * 4 < left;
        Source step = from + k * SIZE_OF(dtype);
        quads[i] = quad_of(dtype, exists ? load_aligned(dtype, 4, step, offsets[i % LOADS(length)]) : zero_pack());
    }
}

kernel GROUP_OF(ITEMS) void gemm_fma(GEMM_BUFFERS, SPECIALIZABLE(GemmArgs, args)) {
    SPECIALIZE(GemmArgs, args);
    local float4 a_stages[BUFFERS][STAGE(HEIGHT)], weights_stages[BUFFERS][STAGE(WIDTH)];
    const Tile tile = find_tile(&args, offsets, HEIGHT, WIDTH, ITEMS, (local uint *)a_stages);
    if (tile.is_spare) zero_tile(&args, &tile, WIDTH, y);
    const uint rows = tile.is_spare ? 0 : tile.rows, own_k = get_local_id(0) % 4 * 4;
    a += matrix_offset(&args.a, &tile, tile.row, own_k) * SIZE_OF(A_TYPE);
    weights += matrix_offset(&args.weights, &tile, tile.column, own_k) * SIZE_OF(W_TYPE);
    uint a_rows[LOADS(HEIGHT)], weights_rows[LOADS(WIDTH)];
    find_rows(a_rows, HEIGHT, rows, args.a.row);
    find_rows(weights_rows, WIDTH, args.columns - tile.column, args.weights.row);
    float sums[ROWS * COLUMNS];
    UNROLL for (int i = 0; i < ROWS * COLUMNS; i++) sums[i] = 0.0f;

    float4 next_a[STEPS * LOADS(HEIGHT)], next_weights[STEPS * LOADS(WIDTH)];
    int left = rows ? args.depth : 0;
    load_quads(next_a, HEIGHT, A_TYPE, a, a_rows, left);
    load_quads(next_weights, WIDTH, W_TYPE, weights, weights_rows, left);
    uint buffer = 0;
    ROLLED do {
        put_quads(a_stages[buffer], HEIGHT, next_a), put_quads(weights_stages[buffer], WIDTH, next_weights);
        a += DEPTH * SIZE_OF(A_TYPE), weights += DEPTH * SIZE_OF(W_TYPE), left -= DEPTH;
        // Below the barrier, compilers would move these loads past the arithmetic that should hide them.
        if (left > 0) {
            load_quads(next_a, HEIGHT, A_TYPE, a, a_rows, left);
            load_quads(next_weights, WIDTH, W_TYPE, weights, weights_rows, left);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        multiply_stage(sums, a_stages[buffer], weights_stages[buffer]);
        if (BUFFERS == 1) barrier(CLK_LOCAL_MEM_FENCE);
        buffer = BUFFERS - 1 - buffer;
    }
    while (left > 0);

    UNROLL for (int run = 0; run < COLUMNS; run += 4) {
        Columns own = columns_at(4, &args, &tile, tile.column + own_columns(run), bias, post);
        UNROLL for (int i = 0; i < ROWS; i++) {
            const uint row = own_row(i);
            if (row >= rows) continue;
            uint bits[4];
            UNROLL for (int j = 0; j < 4; j++) bits[j] = as_uint(sums[i * COLUMNS + run + j]);
            store_columns(4, &own, &args, row, bits, load_residual(4, &own, &args, &tile, row, residual), bias, y);
        }
    }
}
