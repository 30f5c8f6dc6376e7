// The rule is in opspec/ops/avg_pool.py. WITH_PADS is its count_include_pad.
#include "pool.h"

// What one axis contributes to the count.
INLINE float counted(Window window, Covered inside, long output) {
    const long start = output * window.stride - window.lower;
    const long padded = min(window.taps * window.dilation, window.size + window.upper - start);
    const long span = max(WITH_PADS ? padded : inside.stop - inside.first, 0L);
    return window.dilation == 1 ? span : (span + window.dilation - 1) / window.dilation;
}

kernel GROUP_OF(GROUP) void avg_pool(Source x, Target y, PostTable post, PoolJob job) {
    for (long flat = get_global_id(0); flat < job.item_count; flat += get_global_size(0)) {
        const Item item = item_at(&job, flat);
        float total[PACK] = {0.0f};
        for (long z = item.z.first; item.real && z < item.z.stop; z += job.depth.dilation) {
            float plane[PACK] = {0.0f};
            for (long row = item.y.first; row < item.y.stop; row += job.height.dilation) {
                const long offset = line_offset(&job, &item, z, row);
                float line[PACK] = {0.0f};
                for (long column = item.x.first; column < item.x.stop; column += job.width.dilation) {
                    const Pack pack = load_tap(&job, &item, x, offset, column);
                    UNROLL for (int i = 0; i < PACK; i++) line[i] += to_float(SRC, pack_get(SRC, &pack, i));
                }
                UNROLL for (int i = 0; i < PACK; i++) plane[i] += line[i];
            }
            UNROLL for (int i = 0; i < PACK; i++) total[i] += plane[i];
        }
        const long *at = item.index.at;
        const float count =
            counted(job.depth, item.z, at[2]) * counted(job.height, item.y, at[3]) * counted(job.width, item.x, at[4]);
        UNROLL for (int i = 0; i < PACK; i++) total[i] = divide(total[i], count);
        store_item(&job, &item, y, post, total);
    }
}
