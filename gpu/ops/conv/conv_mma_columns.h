// How the convolutions on tensor cores hold a set of COLUMNS: in the sums of an item, and in their epilogues.
#include "conv_finishes.h"
#include "mma_sm90.h"
#include "rounded_pack.h"

#define SUMS (COLUMNS / 2)
#define RUNS (COLUMNS / 4 / RUN)  // weights are so ordered that an item has runs of RUN neighbouring features
#define STEP_BYTES (32 * COLUMNS)  // the weights of a step: one tap of one slice

// Of the item's run r.
INLINE uint first_column(int r) { return (4 * r + get_local_id(0) % 4) * RUN; }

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
