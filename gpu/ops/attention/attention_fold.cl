// Folds the partial results of a split kernel in order, and finishes them. A work-group takes one row and ITEMS columns.
//
//     partials[row]:  span 0 | sums... weights level |  span 1 | ... |      -->  y[row]
//
// attention.h has the macros. ITEMS is the size of a work-group, and AHEAD the number of spans loaded at once.
#include "attention.h"
#include "dependent_launch.h"

kernel GROUP_OF(ITEMS) void attention_fold(
    Target partials, Source lengths, Source query_lengths, PostTable post, Target y, SPECIALIZABLE(AttentionArgs, args)
) {
    SPECIALIZE(AttentionArgs, args);
    begin_reading_between_products();
    const Tile tile = tile_at(&args, lengths, query_lengths, get_group_id(0), 1, ITEMS);
    const Query query = query_at(&args, &tile, 0);
    const uint column = tile.column + get_local_id(0), pitch = partial_weights(&args) + 2;
    if (column >= args.width) return;
    const int end = query.keys.first < query.keys.end ? (query.keys.end + SPAN - 1) / SPAN : 0;

    float total = 0.0f, weights = 0.0f, level = LEAST_LEVEL;
    ROLLED for (int span = query.keys.first / SPAN; span < end; span += AHEAD) {
        global const float *first = partial_at(&args, &tile, partials, tile.row, span);
        float sums[AHEAD];
        float2 rest[AHEAD];
        UNROLL for (int i = 0; i < AHEAD; i++) {
            sums[i] = span + i < end ? first[(long)i * pitch + column] : 0.0f;
            rest[i] = span + i < end ? ((global const float2 *)(first + (long)(i + 1) * pitch))[-1]
                                     : (float2)(0.0f, LEAST_LEVEL);
        }
        UNROLL for (int i = 0; i < AHEAD; i++) {
            const Fold fold = fold_levels(&level, rest[i].y);
            total = folded(fold, total, sums[i]);
            weights = folded(fold, weights, rest[i].x);
        }
    }
    const ulong bits = post_finish(DST, normalized(total, reciprocal_of(weights)), post_load(post, query.head));
    store_bits(DST, y, row_offset(&args.y, tile.batch, query.head, query.t) + column * args.y.column, bits);
}
