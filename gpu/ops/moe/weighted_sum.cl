// An item sums RUN neighbouring columns for one token.
#include "memory.h"
#include "post.h"

typedef struct {
    long base, step;
} Rows;

kernel GROUP_OF(GROUP) void weighted_sum(
    Source x, Source rows, Source weights, Target y, PostTable post, Rows in_x, Rows in_rows, Rows in_weights,
    Rows in_y, long height, long width, long tokens, int slots, int normalize
) {
    const long runs = (width + RUN - 1) / RUN, token = get_global_id(0) / runs;
    if (token >= tokens) return;
    const long column = (get_global_id(0) - token * runs) * RUN;
    const int count = min(width - column, (long)RUN);
    float sums[RUN], total = -0.0f;  // which leaves even a first weight of -0 as it is
    UNROLL for (int i = 0; i < RUN; i++) sums[i] = 0.0f;
    for (int slot = 0; slot < slots; slot++) {
        const long given = to_integer(ROW_TYPE, load_bits(ROW_TYPE, rows, in_rows.base + token * in_rows.step + slot));
        const long row = clamp(given < 0 ? given + height : given, 0l, height - 1);
        const long weight_at = in_weights.base + token * in_weights.step + slot;
        const float weight = to_float(WEIGHT_TYPE, load_bits(WEIGHT_TYPE, weights, weight_at));
        const Pack pack = load_pack(SRC, RUN, x, in_x.base + row * in_x.step + column, count);
        UNROLL for (int i = 0; i < RUN; i++) sums[i] = fma(weight, to_float(SRC, pack_get(SRC, &pack, i)), sums[i]);
        total += weight;
    }
    Pack done = zero_pack();
    UNROLL for (int i = 0; i < RUN; i++) {
        const float sum = normalize ? divide(sums[i], total) : sums[i];
        pack_put(DST, &done, i, post_finish(DST, sum, post_load(post, column + i)));
    }
    store_pack(DST, RUN, y, in_y.base + token * in_y.step + column, count, done);
}
