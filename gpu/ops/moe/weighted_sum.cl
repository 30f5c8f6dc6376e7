// An item sums RUN neighbouring columns for one token. It loads AHEAD slots at once.
#include "memory.h"
#include "post.h"

typedef struct {
    long base, step;
} Rows;

INLINE long row_among(long given, long height) { return clamp(given < 0 ? given + height : given, 0l, height - 1); }

kernel GROUP_OF(GROUP) void weighted_sum(
    Source x, Source rows, Source weights, Source residual, Target y, PostTable post, Rows in_x, Rows in_rows,
    Rows in_weights, Rows in_residual, Rows in_y, long height, long width, long tokens, int slots, int normalize
) {
    const long runs = (width + RUN - 1) / RUN, token = get_global_id(0) / runs;
    if (token >= tokens) return;
    const long column = (get_global_id(0) - token * runs) * RUN;
    const int count = min(width - column, (long)RUN);
    Pack addends = zero_pack();
    if (ADDS_RESIDUAL)
        addends = load_pack(RESIDUAL_TYPE, RUN, residual, in_residual.base + token * in_residual.step + column, count);
    float sums[RUN], total = -0.0f;  // which leaves even a first weight of -0 as it is
    UNROLL for (int i = 0; i < RUN; i++) sums[i] = 0.0f;
    const bool is_whole = count == RUN && is_aligned(SRC, RUN, (in_x.base + column) | in_x.step);
    ROLLED for (int first = 0; first < slots; first += AHEAD) {
        ulong given[AHEAD], weight_bits[AHEAD];
        UNROLL for (int n = 0; n < AHEAD; n++) {
            const int slot = min(first + n, slots - 1);
            given[n] = load_bits(ROW_TYPE, rows, in_rows.base + token * in_rows.step + slot);
            weight_bits[n] = load_bits(WEIGHT_TYPE, weights, in_weights.base + token * in_weights.step + slot);
        }
        Pack packs[AHEAD];
#define START(n) (in_x.base + row_among(to_integer(ROW_TYPE, given[n]), height) * in_x.step + column)
        if (is_whole) {
            UNROLL for (int n = 0; n < AHEAD; n++) packs[n] = load_aligned(SRC, RUN, x, START(n));
        } else {
            UNROLL for (int n = 0; n < AHEAD; n++) packs[n] = load_pack(SRC, RUN, x, START(n), count);
        }
        UNROLL for (int n = 0; n < AHEAD; n++) {
            if (first + n >= slots) break;
            const float weight = to_float(WEIGHT_TYPE, weight_bits[n]);
            const Pack pack = packs[n];
            UNROLL for (int i = 0; i < RUN; i++) sums[i] = fma(weight, to_float(SRC, pack_get(SRC, &pack, i)), sums[i]);
            total += weight;
        }
    }
    Pack done = zero_pack();
    UNROLL for (int i = 0; i < RUN; i++) {
        float sum = normalize ? divide(sums[i], total) : sums[i];
        if (ADDS_RESIDUAL) sum += to_float(RESIDUAL_TYPE, pack_get(RESIDUAL_TYPE, &addends, i));
        pack_put(DST, &done, i, post_finish(DST, sum, post_load(post, column + i)));
    }
    store_pack(DST, RUN, y, in_y.base + token * in_y.step + column, count, done);
}
