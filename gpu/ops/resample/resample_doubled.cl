// Doubles the last AXES of z, y and x, so an output's window of TAPS follows from its index, and only the weights are in
// tables. With one tap it is copied. An item takes an aligned pack of PACK features, at one x and the two y and z that
// share a window.
#include "blend.h"
#include "dependent_launch.h"
#include "rounded_pack.h"

#define ITEMS 128
#define LAYERS (AXES == 3 ? 2 : 1)
#define LAYER_TAPS (AXES == 3 ? TAPS : 1)

// Items are numbered [batch, tile, z, y, x, pack in the tile]. Along each axis, the window of output o starts at
// (o + phase) / 2 - phase, moved inside the input.
typedef struct {
    SmallVolume x, y;
    Divisor tiles, cells[3], packs;
    int input_size[3], phases[3], first_weights[3];
    uint items;
    uint ahead;
} DoubledArgs;

kernel GROUP_OF(ITEMS) void resample_doubled(
    Source x, Target y, PostTable post, global const float2 *restrict weights, DoubledArgs args
) {
    uint batch = min((uint)get_global_id(0), args.items - 1);
    const uint pack = take_digit(&batch, args.packs);
    int at[3] = {0, 0, 0}, first[3] = {0, 0, 0};
    float2 own[3][2];
    UNROLL for (int axis = 2; axis >= 3 - AXES; axis--) {
        const int cell = take_digit(&batch, args.cells[axis]), phase = args.phases[axis], size = args.input_size[axis];
        at[axis] = axis == 2 ? cell : 2 * cell - phase;
        first[axis] = clamp(((at[axis] + phase) >> 1) - phase, 0, size - TAPS);
        UNROLL for (int o = 0; o < (TAPS > 1 ? 2 : 0); o++) {
            own[axis][o] = weights[args.first_weights[axis] + clamp(at[axis] + o, 0, 2 * size - 1)];
        }
    }
    const uint feature = (take_digit(&batch, args.tiles) * args.packs.value + pack) * PACK;
    const uint source = small_offset(&args.x, batch, feature, first),
               target = small_offset(&args.y, batch, feature, at);
    fetch_ahead(x, args.ahead);
    begin_reading();

    Pack taps[LAYER_TAPS][TAPS][TAPS];
    UNROLL for (int tap = 0; tap < LAYER_TAPS * TAPS * TAPS; tap++) {
        const int layer = tap / TAPS / TAPS, down = tap / TAPS % TAPS, across = tap % TAPS;
        const uint offset = layer * args.x.strides[0] + down * args.x.strides[1] + across * args.x.strides[2];
        taps[layer][down][across] = load_aligned(SRC, PACK, x, source + offset);
    }
    Pack done[LAYERS][2];
#if TAPS > 1
#define BLEND(weights, a, b) add_tap(add_tap(NO_TAPS, weights.x, a), weights.y, b)
#define TAP(z, y, x) value_of(pack_get(SRC, &taps[z][y][x], i))
    float values[LAYERS][2][PACK];
    UNROLL for (int i = 0; i < PACK; i++) {
        const Post parameters = post_load(post, feature + i);
        float planes[LAYERS][2];
        UNROLL for (int z = 0; z < LAYERS; z++) {
            const float top = BLEND(own[2][0], TAP(z, 0, 0), TAP(z, 0, 1)),
                        bottom = BLEND(own[2][0], TAP(z, 1, 0), TAP(z, 1, 1));
            UNROLL for (int down = 0; down < 2; down++) planes[z][down] = BLEND(own[1][down], top, bottom);
        }
        UNROLL for (int o = 0; o < 2 * LAYERS; o++) {
            const float sum =
                AXES == 3 ? BLEND(own[0][o / 2], planes[0][o % 2], planes[LAYERS - 1][o % 2]) : planes[0][o];
            const float rounded = ROUNDS ? rint(sum) : sum;
            values[o / 2][o % 2][i] = POST_CHAIN(rounded, parameters);
        }
    }
    UNROLL for (int o = 0; o < 2 * LAYERS; o++) done[o / 2][o % 2] = rounded_pack(DST, PACK, values[o / 2][o % 2]);
#else
    UNROLL for (int o = 0; o < 2 * LAYERS; o++) done[o / 2][o % 2] = taps[0][0][0];
#endif
    UNROLL for (int o = 0; o < 2 * LAYERS; o++) {
        const int layer = o / 2, down = o % 2;
        const bool is_inside =
            (uint)(at[0] + layer) < 2 * args.input_size[0] & (uint)(at[1] + down) < 2 * args.input_size[1];
        const uint offset = target + layer * args.y.strides[0] + down * args.y.strides[1];
        if (get_global_id(0) < args.items & is_inside) store_aligned(DST, PACK, y, offset, done[layer][down]);
    }
}
