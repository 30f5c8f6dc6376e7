// Both tensors keep neighbouring features side by side. An item keeps one pack of PACK features, and moves it at
// `rounds` times DEPTH positions. Neighbouring items take the packs of one tile of features, then the next position.
//
// With TABLE, both dtypes are 8-bit and a work-group stays in one tile: it works out the 256 results of each feature
// first, and then only looks them up.
#include "transform.h"

#define TABLE_FEATURES 32

kernel GROUP_OF(GROUP) void transform_packs(
    Source x, Target y, Terms terms, PostTable post, Job job, Divisor packs, Divisor items, Divisor tiles, uint width,
    uint rounds
) {
    uint batch = work_item();
    const uint pack = take_digit(&batch, packs), item = take_digit(&batch, items), tile = take_digit(&batch, tiles);
    const uint feature = (tile * packs.value + pack) * PACK;
#if TABLE
    local uchar table[TABLE_FEATURES * 256];
    for (uint row = 0; row < packs.value * PACK; row++) {
        const Step step = step_at(&job, terms, post, batch, tile * packs.value * PACK + row);
        table[row * 256 + get_local_id(0)] = transform(get_local_id(0), &step);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    local const uchar *results = table + pack * PACK * 256;
#else
    Step steps[PACK];
    UNROLL for (int i = 0; i < PACK; i++) steps[i] = step_at(&job, terms, post, batch, feature + i);
#endif
    if (batch >= job.written_batches || feature >= job.written_features) return;
    const int real = batch < job.batches ? clamp((int)(job.features - feature), 0, PACK) : 0;
    const int readable = real ? job.from.readable_features - feature : 0, writable = job.written_features - feature;
    const long from = plane_offset(&job.from, batch, feature), to = plane_offset(&job.to, batch, feature);

    uint first = first_place(item, width, DEPTH * rounds);
#define LOAD(place) load_pack(SRC, PACK, x, from + walk_offset(job.from.positions, min(place, job.positions - 1)), readable)
    Pack loaded[DEPTH];
    if (PREFETCH) UNROLL for (int k = 0; k < DEPTH; k++) loaded[k] = LOAD(first + k * width);
    for (uint round = 0; round < rounds; round++, first += DEPTH * width) {
        if (!PREFETCH) UNROLL for (int k = 0; k < DEPTH; k++) loaded[k] = LOAD(first + k * width);
        UNROLL for (int k = 0; k < DEPTH; k++) {
            Pack done = PATH == COPY ? loaded[k] : zero_pack();
            UNROLL for (int i = 0; i < (PATH == COPY ? 0 : PACK); i++) {
#if TABLE
                pack_put(DST, &done, i, results[i * 256 + (uint)pack_get(SRC, &loaded[k], i)]);
#else
                pack_put(DST, &done, i, transform(pack_get(SRC, &loaded[k], i), &steps[i]));
#endif
            }
            if (PREFETCH && round + 1 < rounds) loaded[k] = LOAD(first + (DEPTH + k) * width);
            if (real < PACK) pack_truncate(DST, PACK, &done, real);
            const uint position = first + k * width;
            if (position < job.positions)
                store_pack(DST, PACK, y, to + walk_offset(job.to.positions, position), writable, done);
        }
    }
}
