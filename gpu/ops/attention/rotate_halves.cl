// Heads whose halves are 2^SIZE_SHIFT aligned chunks. An item takes a chunk of each half, so that they share their angles.
#include "dependent_launch.h"
#include "rotate_and_cache.h"
#include "rounded_pack.h"

#define MIDDLE (DEPTH << SIZE_SHIFT)
#define SIZE (2 * MIDDLE)

kernel GROUP_OF(GROUP) void rotate_halves(
    Source qkv, Source rotation, Source starts, Source counts, Source norm, Target q, Target cache, uint count,
    RotationArgs args
) {
    local float shared[STAGES][GROUP];
    const Partition split = {count, SIZE, 1, 1, 1, SIZE_SHIFT, 0};
    const uint wanted = group_of(&split), first = rank_of(&split) * DEPTH;
    uint batch = min(wanted, count - 1);
    const uint head = take_digit(&batch, args.all_heads), token = take_digit(&batch, args.tokens);
    const bool is_query = head < args.heads, turns = head < args.heads + args.kv_heads;
    const long row = args.qkv.base + batch * args.qkv.batch + token * args.qkv.token + (long)head * SIZE + first;
    const long angles = args.rotation.base + batch * args.rotation.batch + token * args.rotation.token + first;
    const long first_scale = args.norm_base + (turns ? head : 0) * args.norm_step + first;
    fetch_ahead(norm, args.norm_ahead);
    begin_reading();
    const Pack halves[2] = {load_aligned(SRC, DEPTH, qkv, row), load_aligned(SRC, DEPTH, qkv, row + MIDDLE)};
    const Pack cosines = load_aligned(F32, DEPTH, rotation, angles),
               sines = load_aligned(F32, DEPTH, rotation, angles + MIDDLE);
    const long position = to_integer(I32, load_bits(I32, starts, args.starts_base + batch)) + token;
    const long tokens = to_integer(I32, load_bits(I32, counts, args.counts_base + batch));

    float x[2][DEPTH], done[2][DEPTH];
    UNROLL for (int i = 0; i < DEPTH; i++) x[0][i] = AT(SRC, halves[0], i), x[1][i] = AT(SRC, halves[1], i);
#if HAS_NORM
    const Pack scales[2] = {
        load_aligned(F32, DEPTH, norm, first_scale), load_aligned(F32, DEPTH, norm, first_scale + MIDDLE)
    };
    const float lower_sum = reduce_across_items(SUM, sum_of_squares(x[0]), &split, shared);
    const float upper_sum = reduce_across_items(SUM, sum_of_squares(x[1]), &split, shared);
    const float factor = inverse_root(lower_sum + upper_sum, SIZE, args.epsilon);
#endif
    UNROLL for (int i = 0; i < DEPTH; i++) {
        float lower = x[0][i], upper = x[1][i];
#if HAS_NORM
        lower = lower * factor * AT(F32, scales[0], i), upper = upper * factor * AT(F32, scales[1], i);
#endif
        done[0][i] = turns ? fma(lower, AT(F32, cosines, i), -upper * AT(F32, sines, i)) : x[0][i];
        done[1][i] = turns ? fma(upper, AT(F32, cosines, i), lower * AT(F32, sines, i)) : x[1][i];
    }
    const bool is_kept = is_query || (token < tokens && position >= 0 && position < args.capacity);
    const long line = is_query ? ((long)batch * args.heads + head) * args.tokens.value + token
                               : ((long)batch * 2 * args.kv_heads + head - args.heads) * args.capacity + position;
    UNROLL for (int side = 0; side < 2; side++) {
        const Pack pack = rounded_pack(DST, DEPTH, done[side]);
        if (wanted < count && is_kept)
            store_aligned(DST, DEPTH, is_query ? q : cache, line * SIZE + side * MIDDLE + first, pack);
    }
}
