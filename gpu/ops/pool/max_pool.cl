#include "pool.h"

kernel GROUP_OF(GROUP) void max_pool(Source x, Target y, PostTable post, PoolJob job) {
    for (long flat = get_global_id(0); flat < job.item_count; flat += get_global_size(0)) {
        const Item item = item_at(&job, flat);
        float greatest[PACK];
        UNROLL for (int i = 0; i < PACK; i++) greatest[i] = IS_FLOAT(SRC) ? -INFINITY : (float)least_of(SRC);
        for (long z = item.z.first; item.real && z < item.z.stop; z += job.depth.dilation) {
            for (long row = item.y.first; row < item.y.stop; row += job.height.dilation) {
                const long line = line_offset(&job, &item, z, row);
                for (long column = item.x.first; column < item.x.stop; column += job.width.dilation) {
                    const Pack pack = load_tap(&job, &item, x, line, column);
                    UNROLL for (int i = 0; i < PACK; i++) greatest[i] =
                        maximum(greatest[i], to_float(SRC, pack_get(SRC, &pack, i)));
                }
            }
        }
        store_item(&job, &item, y, post, greatest);
    }
}
