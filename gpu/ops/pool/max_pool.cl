// An item pools PACK neighbouring features at one position. With PACK = 1, any layouts will do.
// Both placements have five axes: batch, feature, z, y, x.
#include "addressing.h"
#include "post.h"

typedef struct {
    long taps, stride, dilation, lower, size;
} Window;

typedef struct {
    long first, stop;
} Covered;

// The first tap inside the input, and a bound for the last.
INLINE Covered covered(Window window, long output) {
    const long start = output * window.stride - window.lower;
    const long first = start >= 0 ? start : window.dilation - 1 - (uint)(-start - 1) % (uint)window.dilation;
    const Covered taps = {first, min(start + window.taps * window.dilation, window.size)};
    return taps;
}

// Items run over [batch, feature tile, z, y, x, pack in the tile].
kernel GROUP_OF(GROUP) void max_pool(
    Source x, Target y, PostTable post, Placement from, Placement to, Window depth, Window height, Window width,
    Index items, Index shape, long written_features, long count
) {
    for (long flat = get_global_id(0); flat < count; flat += get_global_size(0)) {
        Index index = unflatten(flat, &items);
        const long feature = index.at[1] = (index.at[1] * items.at[5] + index.at[5]) * PACK;
        index.at[5] = 0;
        const int real = is_inside(&index, &shape) ? min(shape.at[1] - feature, (long)PACK) : 0;
        const Covered zs = covered(depth, index.at[2]), ys = covered(height, index.at[3]), xs = covered(width, index.at[4]);
        const long plane = axis_offset(from.axes[0], index.at[0]) + axis_offset(from.axes[1], feature);
        float greatest[PACK];
        UNROLL for (int i = 0; i < PACK; i++) greatest[i] = IS_FLOAT(SRC) ? -INFINITY : (float)least_of(SRC);
        for (long z = zs.first; real && z < zs.stop; z += depth.dilation) {
            for (long row = ys.first; row < ys.stop; row += height.dilation) {
                const long line = plane + axis_offset(from.axes[2], z) + axis_offset(from.axes[3], row);
                for (long column = xs.first; column < xs.stop; column += width.dilation) {
                    const Pack pack = load_pack(SRC, PACK, x, line + axis_offset(from.axes[4], column), real);
                    UNROLL for (int i = 0; i < PACK; i++)
                        greatest[i] = maximum(greatest[i], to_float(SRC, pack_get(SRC, &pack, i)));
                }
            }
        }
        Pack done = zero_pack();
        UNROLL for (int i = 0; i < PACK; i++) {
            if (i < real) pack_put(DST, &done, i, post_finish(DST, greatest[i], post_load(post, feature + i)));
        }
        store_pack(DST, PACK, y, offset_of(&to, &index), clamp(written_features - feature, 0L, (long)PACK), done);
    }
}
