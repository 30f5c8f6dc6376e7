// attention_fold.cl for many spans. A work-group takes one row and COLUMNS columns, and AHEAD spans at a time. All its
// items load those, and find the factors of one span each, which leaves only the chain of sums to run in order.
#include "attention.h"

#define DOWN (GROUP / COLUMNS)

kernel GROUP_OF(GROUP) void attention_fold_many(
    Target partials, Source lengths, Source query_lengths, PostTable post, Target y, SPECIALIZABLE(AttentionArgs, args)
) {
    SPECIALIZE(AttentionArgs, args);
    local float sums[AHEAD][COLUMNS], levels[AHEAD] __attribute__((aligned(16)));
    local float4 steps[AHEAD];  // a span's two factors, the sum of its weights, and the totals' level after it
    const Tile tile = tile_at(&args, lengths, query_lengths, get_group_id(0), 1, COLUMNS);
    const Query query = query_at(&args, &tile, 0);
    const uint item = get_local_id(0), column = tile.column + item % COLUMNS, pitch = partial_weights(&args) + 2;
    const int end = query.keys.first < query.keys.end ? (query.keys.end + SPAN - 1) / SPAN : 0;

    float total = 0.0f, weights = 0.0f, level = LEAST_LEVEL;
    int span = query.keys.first / SPAN;
    ROLLED do {
        global const float *first = partial_at(&args, &tile, partials, tile.row, span);
        const int count = min(end - span, AHEAD);
        const float2 rest = (int)item < count ? ((global const float2 *)(first + (long)(item + 1) * pitch))[-1]
                                              : (float2)(0.0f, LEAST_LEVEL);
        float loaded[AHEAD / DOWN];
        UNROLL for (int i = 0; i < AHEAD / DOWN; i++) {
            const int own = i * DOWN + item / COLUMNS;
            loaded[i] = own < count && column < args.width ? first[(long)own * pitch + column] : 0.0f;
        }
        if (item < AHEAD) levels[item] = rest.y;
        UNROLL for (int i = 0; i < AHEAD / DOWN; i++) sums[i * DOWN + item / COLUMNS][item % COLUMNS] = loaded[i];
        barrier(CLK_LOCAL_MEM_FENCE);
        if (item < AHEAD) {
            float4 earlier = level;
            UNROLL_ON_GPU for (int i = 0; i < AHEAD / 4; i++) {
                if (i < item / 4) earlier = fmax(earlier, ((local const float4 *)levels)[i]);
            }
            float both = fmax(fmax(earlier.x, earlier.y), fmax(earlier.z, earlier.w));
            UNROLL for (int i = 0; i < 3; i++) both = i < item % 4 ? fmax(both, levels[item / 4 * 4 + i]) : both;
            const Fold fold = fold_levels(&both, rest.y);
            steps[item] = (float4)(fold.own, fold.earlier, rest.x, both);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        level = steps[AHEAD - 1].w;
        ROLLED for (int start = 0; item < COLUMNS && start < count; start += 16) {
            UNROLL for (int i = 0; i < 16; i++) {
                const float4 step = steps[start + i];
                const Fold fold = {step.x, step.y};
                total = folded(fold, total, sums[start + i][item]);
                weights = folded(fold, weights, step.z);
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    while ((span += AHEAD) < end);
    if (item >= COLUMNS || column >= args.width) return;
    const ulong bits = post_finish(DST, normalized(total, reciprocal_of(weights)), post_load(post, query.head));
    store_bits(DST, y, row_offset(&args.y, tile.batch, query.head, query.t) + column * args.y.column, bits);
}
