// Pooling of small windows without dilation, whose size is compiled in, so that all of an item's loads are in flight
// together. An item pools an aligned pack of PACK features at ROWS positions along y.
//
//   SRC, DST, and the macros of post.h
//   LAYERS, TAPS   the window is LAYERS by TAPS by TAPS
//   ROWS           more than 1 only with a stride of 1 and one layer, where neighbouring windows share most lines
//   IS_AVERAGE     otherwise it takes the maximum
//   WITH_PADS      an average's count_include_pad
#include "addressing.h"
#include "dependent_launch.h"
#include "post.h"
#include "rounded_pack.h"

#define ITEMS 128
#define LINES (TAPS + ROWS - 1)

// Items are numbered [batch, tile, z, y / ROWS, x, pack in the tile].
typedef struct {
    SmallVolume x, y;
    Divisor tiles, output_size[3], packs;
    int input_size[3], strides[3], lower[3], upper[3], height;
    uint features, written_features, items;
    uint ahead;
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

INLINE void results_of(float *results, const Pooled *pooled, int count) {
    if (popcount(count) == 1) {  // then the reciprocal is exact
        UNROLL for (int i = 0; i < PACK; i++) results[i] =
            pooled[i].total * as_float(0x7F000000u - as_uint((float)count));
    } else {
        UNROLL for (int i = 0; i < PACK; i++) results[i] = divide(pooled[i].total, count);
    }
}

#else

#define NEUTRAL_WORD \
    (SRC == F32 ? 0xFF800000u : SRC == F16 ? 0xFC00FC00u : SRC == BF16 ? 0xFF80FF80u : SRC == I8 ? 0x80808080u : 0u)
#define SPARE_BITS (32 - 8 * SIZE_OF(SRC))

#if (PTX >= 80 && SIZE_OF(SRC) == 2) || (PTX >= 90 && SIZE_OF(SRC) == 1)

// The halves of a word are compared at once. Bytes stand at their top, where what lies below only breaks ties.
// Element i keeps the pair that starts with it, if one does.
typedef uint Pooled;

INLINE Pooled start_pooling(void) { return NEUTRAL_WORD; }

INLINE void take(Pooled *pooled, const Pack *pack, int i, int tap) {
    const uint word = pack->words[i * SIZE_OF(SRC) / 4] << (SIZE_OF(SRC) == 1 && i % 2 == 0 ? 8 : 0);
#define TAKE(type) __asm__("max." type " %0, %0, %1;" : "+r"(*pooled) : "r"(word))
    if (SRC == F16) TAKE("NaN.f16x2");
    else if (SRC == BF16) TAKE("NaN.bf16x2");
    else if (SRC == I8) TAKE("s16x2");
    else TAKE("u16x2");
}

INLINE void results_of(float *results, const Pooled *pooled, int count) {
    UNROLL for (int i = 0; i < PACK; i++) {
        const int upper = i & 2 / SIZE_OF(SRC);
        results[i] = to_float(SRC, low_bits(SRC, pooled[i - upper] >> (upper ? SPARE_BITS : SPARE_BITS - 16)));
    }
}

#else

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

INLINE float result_of(Pooled pooled) {
    const float by_sign = to_float(SRC, as_uint(pooled.greatest_signed) >> SPARE_BITS);
    const float by_size = to_float(SRC, pooled.greatest_unsigned >> SPARE_BITS);
    if (!IS_FLOAT(SRC)) return SRC == I8 ? by_sign : by_size;
    if (by_size != by_size) return by_size;
    return pooled.greatest_signed >= 0 ? by_sign : to_float(SRC, pooled.least_unsigned >> SPARE_BITS);
}

INLINE void results_of(float *results, const Pooled *pooled, int count) {
    UNROLL for (int i = 0; i < PACK; i++) results[i] = result_of(pooled[i]);
}

#endif
#endif

kernel GROUP_OF(ITEMS) void pool_windows(Source x, Target y, PostTable post, WindowArgs args) {
    uint batch = min((uint)get_global_id(0), args.items - 1);
    const uint pack = take_digit(&batch, args.packs);
    int at[3], first[3];
    UNROLL for (int axis = 2; axis >= 0; axis--) {
        at[axis] = take_digit(&batch, args.output_size[axis]) * (axis == 1 ? ROWS : 1);
        first[axis] = at[axis] * args.strides[axis] - args.lower[axis];
    }
    const uint feature = (take_digit(&batch, args.tiles) * args.packs.value + pack) * PACK;
    const uint source = small_offset(&args.x, batch, feature, first),
               target = small_offset(&args.y, batch, feature, at);
    fetch_ahead(x, args.ahead);
    begin_reading();
    Pack taps[LAYERS * LINES * TAPS];
    UNROLL_ON_GPU for (int tap = 0; tap < LAYERS * LINES * TAPS; tap++) {
        const int steps[3] = {tap / TAPS / LINES, tap / TAPS % LINES, tap % TAPS};
        bool is_inside = feature < args.features;
        uint offset = source;
        UNROLL for (int axis = 0; axis < 3; axis++) {
            is_inside &= (uint)(first[axis] + steps[axis]) < (uint)args.input_size[axis];
            offset += steps[axis] * args.x.strides[axis];
        }
        taps[tap] = zero_pack();
        UNROLL for (int w = 0; w < 4; w++) taps[tap].words[w] = NEUTRAL_WORD;
        if (is_inside) taps[tap] = load_aligned(SRC, PACK, x, offset);
    }
    UNROLL_ON_GPU for (int row = 0; row < ROWS; row++, first[1]++) {
        Pooled pooled[PACK];
        UNROLL for (int i = 0; i < PACK; i++) pooled[i] = start_pooling();
        UNROLL_ON_GPU for (int tap = 0; tap < LAYERS * TAPS * TAPS; tap++) {
            UNROLL for (int i = 0; i < PACK; i++) take(pooled + i, taps + row * TAPS + tap, i, tap);
        }

        int count = 1;
        UNROLL for (int axis = 0; axis < 3; axis++) {
            const int stop =
                min(first[axis] + (axis ? TAPS : LAYERS), args.input_size[axis] + WITH_PADS * args.upper[axis]);
            count *= max(stop - (WITH_PADS ? first[axis] : max(first[axis], 0)), 0);
        }
        float results[PACK];
        results_of(results, pooled, count);
        UNROLL for (int i = 0; i < PACK; i++) {
            const Post parameters = post_load(post, min(feature, args.features - PACK) + i);
            results[i] = POST_CHAIN(results[i], parameters);
        }
        const Pack done = feature < args.features ? rounded_pack(DST, PACK, results) : zero_pack();
        if (get_global_id(0) < args.items && feature < args.written_features &&
            (ROWS == 1 || at[1] + row < args.height))
            store_aligned(DST, PACK, y, target + row * args.y.strides[1], done);
    }
}
