// Pooling of small windows without dilation, whose size is compiled in, so that all of an item's loads are in flight
// together. An item pools an aligned pack of PACK features at one position.
//
//   SRC, DST, and the macros of post.h
//   LAYERS, TAPS   the window is LAYERS by TAPS by TAPS
//   IS_AVERAGE     otherwise it takes the maximum
//   WITH_PADS      an average's count_include_pad
#include "conv_volume.h"
#include "post.h"

#define ITEMS 128

// Items are numbered [batch, tile, z, y, x, pack in the tile].
typedef struct {
    Volume x, y;
    Divisor tiles, output_size[3], packs;
    int input_size[3], strides[3], lower[3], upper[3];
    uint features, written_features, items;
} WindowArgs;

#if IS_AVERAGE

#define NEUTRAL_WORD 0u

typedef struct {
    float line, plane, total;
} Pooled;

INLINE Pooled start_pooling(void) {
    const Pooled pooled = {0.0f, 0.0f, 0.0f};
    return pooled;
}

INLINE void take(Pooled *pooled, const Pack *pack, int i, int tap) {
    pooled->line += to_float(SRC, pack_get(SRC, pack, i));
    if ((tap + 1) % TAPS == 0) pooled->plane += pooled->line, pooled->line = 0.0f;
    if ((tap + 1) % (TAPS * TAPS) == 0) pooled->total += pooled->plane, pooled->plane = 0.0f;
}

INLINE float result_of(Pooled pooled, float count) { return divide(pooled.total, count); }

#else

#define NEUTRAL_WORD \
    (SRC == F32 ? 0xFF800000u : SRC == F16 ? 0xFC00FC00u : SRC == BF16 ? 0xFF80FF80u : SRC == I8 ? 0x80808080u : 0u)
#define SPARE_BITS (32 - 8 * SIZE_OF(SRC))

// Elements are compared as integers, from the top of a word; what lies below them only breaks ties. As signed integers
// they find the maximum if any sign is clear. Otherwise that is the least unsigned one, and the greatest shows a NaN.
typedef struct {
    int greatest_signed;
    uint least_unsigned, greatest_unsigned;
} Pooled;

INLINE Pooled start_pooling(void) {
    const Pooled pooled = {INT_MIN, UINT_MAX, 0};
    return pooled;
}

INLINE void take(Pooled *pooled, const Pack *pack, int i, int tap) {
    const uint bits = pack->words[i * SIZE_OF(SRC) / 4] << (SPARE_BITS - i * SIZE_OF(SRC) % 4 * 8);
    pooled->greatest_signed = max(pooled->greatest_signed, as_int(bits));
    pooled->least_unsigned = min(pooled->least_unsigned, bits);
    pooled->greatest_unsigned = max(pooled->greatest_unsigned, bits);
}

INLINE float result_of(Pooled pooled, float count) {
    const float by_sign = to_float(SRC, as_uint(pooled.greatest_signed) >> SPARE_BITS);
    const float by_size = to_float(SRC, pooled.greatest_unsigned >> SPARE_BITS);
    if (!IS_FLOAT(SRC)) return SRC == I8 ? by_sign : by_size;
    if (by_size != by_size) return by_size;
    return pooled.greatest_signed >= 0 ? by_sign : to_float(SRC, pooled.least_unsigned >> SPARE_BITS);
}

#endif

kernel GROUP_OF(ITEMS) void pool_windows(Source x, Target y, PostTable post, WindowArgs args) {
    uint batch = get_global_id(0);
    if (batch >= args.items) return;
    const uint pack = take_digit(&batch, args.packs);
    int at[3], first[3];
    UNROLL for (int axis = 2; axis >= 0; axis--) {
        at[axis] = take_digit(&batch, args.output_size[axis]);
        first[axis] = at[axis] * args.strides[axis] - args.lower[axis];
    }
    const uint feature = (take_digit(&batch, args.tiles) * args.packs.value + pack) * PACK;
    const long target = position_offset(&args.y, batch, at[0], at[1], at[2]) + axis_offset(args.y.feature, feature);
    if (feature >= args.features) {
        if (feature < args.written_features) store_aligned(DST, PACK, y, target, zero_pack());
        return;
    }

    const long source =
        position_offset(&args.x, batch, first[0], first[1], first[2]) + axis_offset(args.x.feature, feature);
    Pack taps[LAYERS * TAPS * TAPS];
    UNROLL_ON_GPU for (int line = 0; line < LAYERS * TAPS; line++) {
        const int layer = line / TAPS, down = line % TAPS;
        const bool is_inside =
            (uint)(first[0] + layer) < (uint)args.input_size[0] & (uint)(first[1] + down) < (uint)args.input_size[1];
        global const uchar *from = x + (source + layer * args.x.strides[0] + down * args.x.strides[1]) * SIZE_OF(SRC);
        UNROLL_ON_GPU for (int across = 0; across < TAPS; across++) {
            Pack tap = zero_pack();
            UNROLL for (int w = 0; w < 4; w++) tap.words[w] = NEUTRAL_WORD;
            if (is_inside & (uint)(first[2] + across) < (uint)args.input_size[2])
                tap = load_aligned(SRC, PACK, from, 0);
            taps[line * TAPS + across] = tap;
            from += args.x.strides[2] * SIZE_OF(SRC);
        }
    }
    Pooled pooled[PACK];
    UNROLL for (int i = 0; i < PACK; i++) pooled[i] = start_pooling();
    UNROLL_ON_GPU for (int tap = 0; tap < LAYERS * TAPS * TAPS; tap++) {
        UNROLL for (int i = 0; i < PACK; i++) take(pooled + i, taps + tap, i, tap);
    }

    int count = 1;
    UNROLL for (int axis = 0; axis < 3; axis++) {
        const int stop =
            min(first[axis] + (axis ? TAPS : LAYERS), args.input_size[axis] + WITH_PADS * args.upper[axis]);
        count *= max(stop - (WITH_PADS ? first[axis] : max(first[axis], 0)), 0);
    }
    ulong each[PACK];
    UNROLL for (int i = 0; i < PACK; i++) {
        each[i] = post_finish(DST, result_of(pooled[i], count), post_load(post, feature + i));
    }
    store_aligned(DST, PACK, y, target, pack_of(DST, PACK, each));
}
