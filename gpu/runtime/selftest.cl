// One result per check in selftest.py.
#include "numeric.h"

kernel void self_test(global const float4 *operands, global float *results) {
    const float4 given = operands[get_global_id(0)];
    const float a = given.s0, b = given.s1, tiny = given.s2, minus_product = given.s3;
    global float *own = results + 7 * get_global_id(0);
    own[0] = a;
    own[1] = tiny * b;
    own[2] = a * b + minus_product;
    own[3] = fma(a, b, minus_product);
    own[4] = divide(a, b);
    own[5] = square_root(a);
    own[6] = as_float((uint)from_float(F16, (a - a) * minus_product) << 16);
}

#ifdef TILE_WORDS
// Each work-group's values are reversed at the far end of a tile, scaled, and marked with the group's place.
kernel void launch_test(global const uint *before, global uint *after, uint factor, uint count) {
    local uint tile[TILE_WORDS];
    const uint item = get_local_id(0), items = get_local_size(0);
    const uint group = get_group_id(1) * get_num_groups(0) + get_group_id(0);
    const uint place = (group * items + item) % count;  // inside the buffers, even if the grid is misread
    tile[TILE_WORDS - 1 - item] = before[place];
    barrier(CLK_LOCAL_MEM_FENCE);
    after[place] = tile[TILE_WORDS - items + item] * factor + group * (uint)get_num_groups(1);
}
#endif
