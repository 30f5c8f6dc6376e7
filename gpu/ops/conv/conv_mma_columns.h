// How the convolutions on tensor cores hold a set of COLUMNS: in the sums of an item, and in their epilogues.
#include "epilogue.h"
#include "mma_sm90.h"
#include "rounded_pack.h"

#define SUMS (COLUMNS / 2)
#define RUNS (COLUMNS / 4 / RUN)  // weights are so ordered that an item has runs of RUN neighbouring features
#define STEP_BYTES (32 * COLUMNS)  // the weights of a step: one tap of one slice

// What differs between the columns' epilogues, laid out for wide loads.
typedef struct __attribute__((aligned(16))) {
    uint integer_biases[COLUMNS];
    float float_biases[COLUMNS], own[POST_OWN + 1][COLUMNS];
    float shared[POST_SHARED + 1];
} Finishes;

INLINE void keep_finish(local Finishes *finishes, uint column, Finish finish, uint correction) {
    finishes->integer_biases[column] = finish.integer_bias + correction;
    finishes->float_biases[column] = finish.float_bias;
    UNROLL for (int p = 0; p < POST_OWN; p++) finishes->own[p][column] = finish.post.own[p];
    UNROLL for (int p = 0; p < POST_SHARED; p++) {
        if (column == 0) finishes->shared[p] = finish.post.shared[p];
    }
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

INLINE Pack finish_run(const uint *sums, int r, int is_lower, const Finish *finishes, Pack added) {
#if !INTEGER_SUM && (DST == F16 || DST == BF16)
    float values[RUN];
    UNROLL for (int i = 0; i < RUN; i++) values[i] =
        finish_unrounded(as_float(sums[sum_at(r, i, is_lower)]), finishes[i], pack_get(RESIDUAL, &added, i));
    return rounded_pack(DST, RUN, values);
#else
    ulong results[RUN];
    UNROLL for (int i = 0; i < RUN; i++) {
        const uint bits = sums[sum_at(r, i, is_lower)];
        results[i] =
            finish_sum(INTEGER_SUM ? (Sum)bits : (Sum)as_float(bits), finishes[i], pack_get(RESIDUAL, &added, i));
    }
    return pack_of(DST, RUN, results);
#endif
}

INLINE void load_finishes(Finish *finishes, local const Finishes *all, int r) {
    uint biases[RUN], own[POST_OWN + 1][RUN];
    load_columns(biases, all->float_biases, r);
    UNROLL for (int p = 0; p < POST_OWN; p++) load_columns(own[p], all->own[p], r);
    UNROLL for (int i = 0; i < RUN; i++) {
        finishes[i].integer_bias = 0, finishes[i].float_bias = as_float(biases[i]);
        UNROLL for (int p = 0; p < POST_SHARED; p++) finishes[i].post.shared[p] = all->shared[p];
        UNROLL for (int p = 0; p < POST_OWN; p++) finishes[i].post.own[p] = as_float(own[p][i]);
    }
}
