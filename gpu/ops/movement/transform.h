// What happens to one element on its way from SRC to DST. PATH names the conversion. TERMS is 0, 1 (a mean is
// subtracted) or 3 (MVN's high, factor and shift, in a float4).
#include "addressing.h"
#include "post.h"
#include "rounded_pack.h"

#define COPY 0
#define SATURATE 1
#define WRAP 2
#define FLOAT 3

typedef global const float *restrict Terms;

typedef struct {
    float4 terms;
    Post post;
} Step;

INLINE Step load_step(Terms terms, long term, PostTable post, long feature) {
    Step step;
    step.terms = TERMS == 3 ? ((global const float4 *)terms)[term] : (float4)(TERMS == 1 ? terms[term] : 0.0f);
    step.post = post_load(post, feature);
    return step;
}

// The FLOAT path, for `rounded_pack` to finish.
INLINE float unrounded(ulong bits, const Step *step) {
    float x = to_float(SRC, bits);
    if (TERMS) x -= step->terms.x;
    if (TERMS == 3) x = fma(x, step->terms.y, step->terms.z);
    return POST_CHAIN(x, step->post);
}

INLINE ulong transform(ulong bits, const Step *step) {
    if (PATH == COPY) return bits;
    if (PATH == WRAP) return low_bits(DST, to_integer(SRC, bits));
    if (PATH == SATURATE) return low_bits(DST, clamp(to_integer(SRC, bits), least_of(DST), greatest_of(DST)));
    return post_stored(DST, unrounded(bits, step));
}

// n elements of one feature.
INLINE Pack transform_run(int n, Pack from, const Step *step) {
    if (PATH == COPY) return from;
    Pack to = zero_pack();
    UNROLL for (int i = 0; i < n; i++) pack_put(DST, &to, i, transform(pack_get(SRC, &from, i), step));
    return to;
}

// Both tensors as [batch, feature, position]. The output's tail lanes follow its logical batches and features.
typedef struct {
    Planes source, target;
    long term_base, term_batch_stride, term_feature_stride;
    uint batches, features, positions, written_batches, written_features, unused;
} TransformArgs;

// Tail lanes borrow the step of the last real batch and feature.
INLINE Step step_at(const TransformArgs *args, Terms terms, PostTable post, uint batch, uint feature) {
    batch = min(batch, args->batches - 1), feature = min(feature, args->features - 1);
    const long term = args->term_base + batch * args->term_batch_stride + feature * args->term_feature_stride;
    return load_step(terms, term, post, feature);
}

// MVN goes backwards here, because the cache still holds what it measured last.
INLINE uint work_group(void) { return TERMS == 3 ? get_num_groups(0) - 1 - get_group_id(0) : get_group_id(0); }
INLINE uint work_item(void) { return work_group() * GROUP + get_local_id(0); }

// `width` neighbouring items (a power of two) take neighbouring places, and do that `depth` times.
INLINE uint first_place(uint item, uint width, uint depth) { return (item & -width) * depth + (item & (width - 1)); }
