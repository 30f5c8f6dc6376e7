// The epilogue of conv_mma.cl, straight from the registers that hold the sums.
#include "conv_mma.h"

INLINE void gather_finishes(
    local Tables *tables, global const uint *corrections, const MmaConvArgs *args, Source bias, BiasAt bias_at,
    PostTable post
) {
    for (uint column = get_local_id(0); column < COLUMNS; column += ITEMS) {
        local const Run *run = tables->runs + column / RUN;
        const uint feature = column % RUN < run->real ? run->feature + column % RUN : 0;
        const uint correction = args->zero_points ? corrections[column] : 0;
        keep_finish(&tables->finishes, column, finish_load(bias, bias_at, post, feature), correction);
    }
    keep_table(&tables->finishes, post);
}

INLINE Pack load_residual(Source residual, long at, local const Run *run, uint real, const MmaConvArgs *args) {
    if (RESIDUAL_IS_PACKED) return load_aligned(RESIDUAL, RUN, residual, at + run->residual_offsets[0]);
    Pack pack = zero_pack();
    UNROLL for (int i = 0; i < RUN; i++) {
        if (i < real) pack_put(RESIDUAL, &pack, i, load_bits(RESIDUAL, residual, at + run->residual_offsets[i]));
    }
    return pack;
}

// Integer sums start from their bias, which saves an addition for each output.
INLINE void start_sums(uint sums[BLOCKS][SUMS], local const Tables *tables) {
    UNROLL_ON_GPU for (int r = 0; r < RUNS; r++) {
        uint biases[RUN];
        load_columns(biases, tables->finishes.integer_biases, first_column(r));
        UNROLL_ON_GPU for (int h = 0; h < 2 * BLOCKS; h++) {
            UNROLL for (int i = 0; i < RUN; i++) sums[h / 2][sum_at(r, i, h % 2)] = INTEGER_SUM ? biases[i] : 0;
        }
    }
}

INLINE void store_sums(
    uint sums[BLOCKS][SUMS], Target y, Source residual, local const Tables *tables, Tile tile, Row first,
    const MmaConvArgs *args
) {
    const long y_origin = tile.y_offset + first.y_offset, added_origin = tile.residual_offset + first.residual_offset;
    UNROLL_ON_GPU for (int r = 0; r < RUNS; r++) {
        local const Run *run = tables->runs + 4 * r + get_local_id(0) % 4;
        const uint written = run->written, real = HAS_TAILS && !tile.is_real ? 0 : run->real;
        const Coords end = written ? tile.end - run->shortfall : 0;
        Pack added[2 * BLOCKS];
        UNROLL_ON_GPU for (int h = 0; h < 2 * BLOCKS; h++) {
            added[h] = zero_pack();
            if (HAS_RESIDUAL && real && is_below(first.coords + args->rows[h].coords, end))
                added[h] = load_residual(residual, added_origin + args->rows[h].residual_offset, run, real, args);
        }
        Finish finishes[RUN];
        load_finishes(finishes, &tables->finishes, first_column(r));
        Target origin = y + (y_origin + (OUTPUT_IS_PACKED ? run->y_offsets[0] : 0)) * SIZE_OF(DST);
        UNROLL_ON_GPU for (int h = 0; h < 2 * BLOCKS; h++) {
            const Row row = args->rows[h];
            Pack done = finish_run(sums[h / 2], r, h % 2, finishes, added[h]);
            if (HAS_TAILS) pack_truncate(DST, RUN, &done, real);
            pin_registers((RUN * SIZE_OF(DST) + 3) / 4, done.words);  // or all the above moves into a branch
            if (!is_below(first.coords + row.coords, end)) continue;
            if (OUTPUT_IS_PACKED) store_aligned(DST, RUN, origin, row.y_offset, done);
            else UNROLL for (int i = 0; i < RUN; i++) {
                    if (i < written) store_bits(DST, origin, row.y_offset + run->y_offsets[i], pack_get(DST, &done, i));
                }
        }
    }
}
