// What pooling kernels share. An item pools PACK neighbouring features at one position; with PACK = 1, any layouts
// will do. SRC and DST are the dtypes. Placements have five axes: batch, feature, z, y, x.
#include "addressing.h"
#include "post.h"

typedef struct {
    long taps, stride, dilation, lower, upper, size;
} Window;

typedef struct {
    Placement source, target;
    Window depth, height, width;
    Index items;  // [batch, feature tile, z, y, x, pack in the tile]
    Index shape;  // of the output
    long written_features, item_count;
} PoolJob;

// Along one axis: the first tap inside the input, and a bound for the last.
typedef struct {
    long first, stop;
} Covered;

INLINE Covered covered(Window window, long output) {
    const long start = output * window.stride - window.lower;
    const long first = start >= 0 ? start : window.dilation - 1 - (uint)(-start - 1) % (uint)window.dilation;
    const Covered taps = {first, min(start + window.taps * window.dilation, window.size)};
    return taps;
}

typedef struct {
    Index index;  // of its first output
    int real;  // how many of its features are not tail lanes
    long plane;  // the input's offset at its batch and first feature
    Covered z, y, x;
} Item;

INLINE Item item_at(const PoolJob *job, long flat) {
    Item item;
    item.index = unflatten(flat, &job->items);
    const long feature = item.index.at[1] = (item.index.at[1] * job->items.at[5] + item.index.at[5]) * PACK;
    item.index.at[5] = 0;
    item.real = is_inside(&item.index, &job->shape) ? min(job->shape.at[1] - feature, (long)PACK) : 0;
    item.plane = axis_offset(job->source.axes[0], item.index.at[0]) + axis_offset(job->source.axes[1], feature);
    item.z = covered(job->depth, item.index.at[2]);
    item.y = covered(job->height, item.index.at[3]);
    item.x = covered(job->width, item.index.at[4]);
    return item;
}

INLINE long line_offset(const PoolJob *job, const Item *item, long z, long row) {
    return item->plane + axis_offset(job->source.axes[2], z) + axis_offset(job->source.axes[3], row);
}

INLINE Pack load_tap(const PoolJob *job, const Item *item, Source x, long line, long column) {
    return load_pack(SRC, PACK, x, line + axis_offset(job->source.axes[4], column), item->real);
}

// Runs the post-ops on an item's PACK results, and stores them with zeros in the tail lanes.
INLINE void store_item(const PoolJob *job, const Item *item, Target y, PostTable post, const float *results) {
    const long feature = item->index.at[1];
    Pack done = zero_pack();
    UNROLL for (int i = 0; i < PACK; i++) {
        if (i < item->real) pack_put(DST, &done, i, post_finish(DST, results[i], post_load(post, feature + i)));
    }
    const int written = clamp(job->written_features - feature, 0L, (long)PACK);
    store_pack(DST, PACK, y, offset_of(&job->target, &item->index), written, done);
}
