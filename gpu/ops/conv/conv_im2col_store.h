// The epilogue of conv_im2col.cl, straight from the registers that hold the sums of an item's upper and lower row.
#include "async_copy.h"
#include "conv_im2col.h"

#if !PTX
// An emulation asks its arguments, and so needs fewer builds.
#define OUTPUT_IS_PACKED (args->packed_sides & 1)
#define RESIDUAL_IS_PACKED (args->packed_sides & 2)
#endif

typedef struct {
    Run runs[4 * RUNS];
    Finishes finishes;
} Columns;

INLINE Run own_run(local const Columns *columns, int r) { return columns->runs[4 * r + get_local_id(0) % 4]; }

// Integer sums start from their bias, which saves an addition for each output.
INLINE void start_sums(uint *sums, local const Columns *columns) {
    UNROLL_ON_GPU for (int r = 0; r < RUNS; r++) {
        uint biases[RUN];
        load_columns(biases, columns->finishes.integer_biases, first_column(r));
        UNROLL for (int i = 0; i < 2 * RUN; i++) sums[sum_at(r, i / 2, i % 2)] = INTEGER_SUM ? biases[i / 2] : 0;
    }
}

INLINE Row own_row(uint tile, int is_lower, const Im2colArgs *args) {
    return row_at(tile * TILE_ROWS + get_local_id(0) / WARP * 16 + get_local_id(0) % WARP / 4 + 8 * is_lower, args);
}

// Before a tile's products. Neighbouring lanes share a sector, so they take a row each.
INLINE void prefetch_residual(Source residual, uint tile, local const Columns *columns, const Im2colArgs *args) {
    const Row row = own_row(tile, get_local_id(0) % 2, args);
    UNROLL_ON_GPU for (int r = 0; r < RUNS; r++) {
        const int at = own_run(columns, r).residual_offset + row.residual;
        prefetch_to_l2(residual + (long)at * SIZE_OF(RESIDUAL));
    }
}

// Rows past the last, and runs of tail lanes, have the offsets of others that exist.
INLINE Pack load_residual(Source residual, Row row, Run run, const Im2colArgs *args) {
    const int at = row.residual + run.residual_offset;
    if (RESIDUAL_IS_PACKED) return load_aligned(RESIDUAL, RUN, residual, at);
    Pack pack = zero_pack();
    UNROLL for (int i = 0; i < RUN; i++) {
        if (i < run.real) pack_put(RESIDUAL, &pack, i, load_bits(RESIDUAL, residual, at + i * args->residual_feature));
    }
    return pack;
}

// The residual is loaded one run ahead.
INLINE void store_sums(
    const uint *sums, Target y, Source residual, uint tile, local const Columns *columns, const Im2colArgs *args
) {
    const Row rows[2] = {own_row(tile, 0, args), own_row(tile, 1, args)};
    Pack ahead[2] = {zero_pack(), zero_pack()};
    UNROLL for (int h = 0; h < 2 * HAS_RESIDUAL; h++) ahead[h] =
        load_residual(residual, rows[h], own_run(columns, 0), args);
    UNROLL_ON_GPU for (int r = 0; r < RUNS; r++) {
        const Run run = own_run(columns, r);
        Finish finishes[RUN];
        load_finishes(finishes, &columns->finishes, first_column(r));
        UNROLL for (int h = 0; h < 2; h++) {
            const Pack added = ahead[h];
            if (HAS_RESIDUAL && r + 1 < RUNS)
                ahead[h] = load_residual(residual, rows[h], own_run(columns, r + 1), args);
            Pack done = finish_run(sums, r, h, finishes, added);
            const int at = rows[h].y + run.y_offset;
            if (OUTPUT_IS_PACKED) {
                if (HAS_TAILS) pack_truncate(DST, RUN, &done, run.real);
                pin_registers((RUN * SIZE_OF(DST) + 3) / 4, done.words);  // or all the above moves into a branch
                if (rows[h].y >= 0 && run.written) store_aligned(DST, RUN, y, at, done);
            } else if (rows[h].y >= 0) {
                UNROLL for (int i = 0; i < RUN; i++) {
                    if (i < run.real) store_bits(DST, y, at + i * args->y_feature, pack_get(DST, &done, i));
                }
            }
        }
    }
}
