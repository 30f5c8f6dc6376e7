// Some work-items share one head of one token. Each takes DEPTH elements, and reads their partners in the other half
// too. SRC and DST are the dtypes of qkv and of the outputs, and HAS_NORM says whether `norm` is given.
#include "rms_norm.h"

typedef struct {
    long base, batch, token;
} Tokens;

typedef struct {
    Tokens qkv, rotation;
    long starts_base, counts_base, norm_base, norm_step, capacity;
    Divisor all_heads, tokens;
    uint heads, kv_heads;
    float epsilon;
    uint unused;
} RotationArgs;

// From `first` on, and round the end of the head.
INLINE void load_around(int dtype, float *values, Source data, long origin, uint first, uint size) {
    Pack pack = zero_pack();
    if (first + DEPTH <= size) pack = load_whole(dtype, DEPTH, data, origin + first);
    else {
        ROLLED for (int i = DEPTH - 1; i >= 0; i--)
            pack_push(dtype, DEPTH, &pack, load_bits(dtype, data, origin + (first + i) % size));
    }
    UNROLL for (int i = 0; i < DEPTH; i++) values[i] = to_float(dtype, pack_get(dtype, &pack, i));
}

// An item's own elements, and their partners.
INLINE void load_pairs(int dtype, float (*values)[DEPTH], Source data, long origin, uint first, uint size) {
    load_around(dtype, values[0], data, origin, first, size);
    load_around(dtype, values[1], data, origin, first < size / 2 ? first + size / 2 : first - size / 2, size);
}

kernel GROUP_OF(GROUP) void rotate_and_cache(
    Source qkv, Source rotation, Source starts, Source counts, Source norm, Target q, Target cache, Partition split,
    RotationArgs args
) {
    const uint size = split.length, wanted = first_element(&split, 0), first = wanted < size ? wanted : 0;
    const int count = group_of(&split) < split.groups && wanted < size ? min(size - first, (uint)DEPTH) : 0;
    uint batch = min(group_of(&split), split.groups - 1);
    const uint head = take_digit(&batch, args.all_heads), token = take_digit(&batch, args.tokens);
    const bool turns = head < args.heads + args.kv_heads;
    const long position = to_integer(I32, load_bits(I32, starts, args.starts_base + batch)) + token;
    const long tokens = to_integer(I32, load_bits(I32, counts, args.counts_base + batch));

    float x[2][DEPTH], angles[2][DEPTH];
    const long row = args.qkv.base + batch * args.qkv.batch + token * args.qkv.token;
    load_pairs(SRC, x, qkv, row + (long)head * size, first, size);
    const long angles_row = args.rotation.base + batch * args.rotation.batch + token * args.rotation.token;
    load_pairs(F32, angles, rotation, angles_row, first, size);
#if HAS_NORM
    local float shared[STAGES][GROUP];
    float scales[2][DEPTH];
    load_pairs(F32, scales, norm, args.norm_base + (turns ? head : 0) * args.norm_step, first, size);
    UNROLL for (int i = 0; i < DEPTH; i++) x[0][i] = i < count ? x[0][i] : 0.0f;
    const float factor = inverse_rms(sum_of_squares(x[0]), args.epsilon, &split, shared);
    UNROLL for (int i = 0; i < DEPTH; i++) {
        if (turns) x[0][i] = x[0][i] * factor * scales[0][i], x[1][i] = x[1][i] * factor * scales[1][i];
    }
#endif
    Pack done = zero_pack();
    UNROLL for (int i = 0; i < DEPTH; i++) {
        const bool is_lower = first + i < size / 2;
        const float cosine = is_lower ? angles[0][i] : angles[1][i], sine = is_lower ? angles[1][i] : angles[0][i];
        const float turned = fma(x[0][i], cosine, (is_lower ? -x[1][i] : x[1][i]) * sine);
        pack_put(DST, &done, i, from_float(DST, turns ? turned : x[0][i]));
    }
    if (head < args.heads) {
        const long plane = (long)batch * args.heads + head;
        store_pack(DST, DEPTH, q, (plane * args.tokens.value + token) * size + first, count, done);
    } else if (token < tokens && position >= 0 && position < args.capacity) {
        const long plane = (long)batch * 2 * args.kv_heads + head - args.heads;
        store_pack(DST, DEPTH, cache, (plane * args.capacity + position) * size + first, count, done);
    }
}
