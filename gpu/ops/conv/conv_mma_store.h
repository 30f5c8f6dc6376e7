// The epilogue of conv_mma.cl, straight from the registers that hold the sums.
#include "conv_mma.h"

INLINE void gather_finishes(
    local Tables *tables, global const uint *corrections, const MmaConvArgs *args, Source bias, BiasAt bias_at,
    PostTable post
) {
    for (uint column = get_local_id(0); column < COLUMNS; column += ITEMS) {
        local const Run *run = tables->runs + column / RUN;
        const uint feature = column % RUN < run->real ? run->feature + column % RUN : 0;
        const Finish finish = finish_load(bias, bias_at, post, feature);
        tables->finishes.integer_biases[column] = finish.integer_bias + (args->zero_points ? corrections[column] : 0);
        tables->finishes.float_biases[column] = finish.float_bias;
        UNROLL for (int p = 0; p < POST_OWN; p++) tables->finishes.own[p][column] = finish.post.own[p];
        UNROLL for (int p = 0; p < POST_SHARED; p++) {
            if (column == 0) tables->finishes.shared[p] = finish.post.shared[p];
        }
    }
}

INLINE Pack load_residual(Source residual, long at, local const Run *run, uint real, const MmaConvArgs *args) {
    if (RESIDUAL_IS_PACKED) return load_aligned(RESIDUAL, RUN, residual, at + run->residual_offsets[0]);
    Pack pack = zero_pack();
    UNROLL for (int i = 0; i < RUN; i++) {
        if (i < real) pack_put(RESIDUAL, &pack, i, load_bits(RESIDUAL, residual, at + run->residual_offsets[i]));
    }
    return pack;
}

// The values that belong to the columns of the item's run r.
INLINE void load_columns(uint *words, local const void *values, int r) {
    const uint first = (4 * r + get_local_id(0) % 4) * RUN;
    UNROLL for (int i = 0; i < RUN; i += 4) {
        const Pack pack = load_local(I32, RUN < 4 ? RUN : 4, (local const uchar *)values, first + i);
        UNROLL for (int k = 0; k < (RUN < 4 ? RUN : 4); k++) words[i + k] = pack.words[k];
    }
}

// The place among a block's sums of column i of run r, in the item's upper or lower row.
INLINE int sum_at(int r, int i, int is_lower) { return 2 * RUN * r + i / 2 * 4 + is_lower * 2 + i % 2; }

// Integer sums start from their bias, which saves an addition for each output.
INLINE void start_sums(uint sums[BLOCKS][SUMS], local const Tables *tables) {
    UNROLL_ON_GPU for (int r = 0; r < RUNS; r++) {
        uint biases[RUN];
        load_columns(biases, tables->finishes.integer_biases, r);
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
    Finish finish = {0};
    UNROLL for (int p = 0; p < POST_SHARED; p++) finish.post.shared[p] = tables->finishes.shared[p];
    UNROLL_ON_GPU for (int r = 0; r < RUNS; r++) {
        local const Run *run = tables->runs + 4 * r + get_local_id(0) % 4;
        const uint written = run->written, real = HAS_TAILS && !tile.is_real ? 0 : run->real;
        const Coords end = written ? tile.end - run->shortfall : 0;
        uint biases[RUN], own[POST_OWN + 1][RUN];
        load_columns(biases, tables->finishes.float_biases, r);
        UNROLL for (int p = 0; p < POST_OWN; p++) load_columns(own[p], tables->finishes.own[p], r);
        Target origin = y + (y_origin + (OUTPUT_IS_PACKED ? run->y_offsets[0] : 0)) * SIZE_OF(DST);
        UNROLL_ON_GPU for (int h = 0; h < 2 * BLOCKS; h++) {
            const Row row = args->rows[h];
            const bool is_inside = is_below(first.coords + row.coords, end);
            Pack added = zero_pack(), done = zero_pack();
            if (HAS_RESIDUAL && is_inside && real)
                added = load_residual(residual, added_origin + row.residual_offset, run, real, args);
            UNROLL for (int i = 0; i < RUN; i++) {
                finish.float_bias = as_float(biases[i]);
                UNROLL for (int p = 0; p < POST_OWN; p++) finish.post.own[p] = as_float(own[p][i]);
                const uint bits = sums[h / 2][sum_at(r, i, h % 2)];
#if INTEGER_SUM
                const ulong result = finish_sum(bits, finish, pack_get(RESIDUAL, &added, i));
#else
                const ulong result = finish_sum(as_float(bits), finish, pack_get(RESIDUAL, &added, i));
#endif
                if (OUTPUT_IS_PACKED) pack_put(DST, &done, i, result);
                else if (is_inside && i < written)
                    store_bits(DST, origin, row.y_offset + run->y_offsets[i], i < real ? result : 0);
            }
            if (OUTPUT_IS_PACKED && HAS_TAILS) pack_truncate(DST, RUN, &done, real);
            if (OUTPUT_IS_PACKED && is_inside) store_aligned(DST, RUN, origin, row.y_offset, done);
        }
    }
}
