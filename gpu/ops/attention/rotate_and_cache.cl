// Some work-items share one head of one token. Each takes DEPTH elements, and reads their partners in the other half
// too.
#include "rotate_and_cache.h"

// From `first` on, and round the end of a row of `size`. It converts nothing, so that no load waits for another.
INLINE Pack load_around(int dtype, Source data, long origin, uint first, uint size) {
    if (first + DEPTH <= size) return load_whole(dtype, DEPTH, data, origin + first);
    Pack pack = zero_pack();
    UNROLL for (int i = 0; i < DEPTH; i++) {
        pack_put(dtype, &pack, i, load_bits(dtype, data, origin + first));
        first = first + 1 == size ? 0 : first + 1;
    }
    return pack;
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

    const uint middle = size / 2, partner = first < middle ? first + middle : first - middle,
               angle = min(first, partner);
    const long row = args.qkv.base + batch * args.qkv.batch + token * args.qkv.token + (long)head * size;
    const long angles = args.rotation.base + batch * args.rotation.batch + token * args.rotation.token;
    const Pack own = load_around(SRC, qkv, row, first, size), others = load_around(SRC, qkv, row, partner, size);
    const Pack cosines = load_around(F32, rotation, angles, angle, middle);
    const Pack sines = load_around(F32, rotation, angles + middle, angle, middle);
#if HAS_NORM
    local float shared[STAGES][GROUP];
    const long scales = args.norm_base + (turns ? head : 0) * args.norm_step;
    const Pack own_scales = load_around(F32, norm, scales, first, size);
    const Pack other_scales = load_around(F32, norm, scales, partner, size);
    float counted[DEPTH];
    UNROLL for (int i = 0; i < DEPTH; i++) counted[i] = i < count ? AT(SRC, own, i) : 0.0f;
    const float factor = inverse_rms(sum_of_squares(counted), args.epsilon, &split, shared);
#endif
    Pack done = zero_pack();
    UNROLL for (int i = 0; i < DEPTH; i++) {
        float x = AT(SRC, own, i), other = AT(SRC, others, i);
#if HAS_NORM
        x = x * factor * AT(F32, own_scales, i), other = other * factor * AT(F32, other_scales, i);
#endif
        const float turned = fma(x, AT(F32, cosines, i), (first + i < middle ? -other : other) * AT(F32, sines, i));
        pack_put(DST, &done, i, from_float(DST, turns ? turned : AT(SRC, own, i)));
    }
    if (head < args.heads) {
        const long plane = (long)batch * args.heads + head;
        store_pack(DST, DEPTH, q, (plane * args.tokens.value + token) * size + first, count, done);
    } else if (token < tokens && position >= 0 && position < args.capacity) {
        const long plane = (long)batch * 2 * args.kv_heads + head - args.heads;
        store_pack(DST, DEPTH, cache, (plane * args.capacity + position) * size + first, count, done);
    }
}
