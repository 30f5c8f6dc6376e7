// An item computes RUN elements along the output's fastest axis, and moves them at once wherever they lie side by side.
// The output is walked as up to six digits, fastest first. Only the feature axis may have blocks.
#include "elementwise.h"

typedef struct {
    uint base, strides[MAX_RANK];
    uint lower, block_shift, block_mask, block_stride, inner_stride;  // of the feature axis
} Route;

typedef struct {
    Divisor digits[MAX_RANK];  // the first counts runs
    uint feature_strides[MAX_RANK], length, features, written_features, items;
    Route to, sources[SLOTS + 1];
} RunsJob;

typedef struct {
    uint digits[MAX_RANK], feature, feature_step;
} Place;

INLINE uint lane_offset(const Route *route, const Place *place, int lane) {
    const uint padded = place->feature + lane * place->feature_step + route->lower;
    uint offset = route->base + lane * route->strides[0];
    UNROLL for (int d = 0; d < MAX_RANK; d++) offset += place->digits[d] * route->strides[d];
    return offset + (padded >> route->block_shift) * route->block_stride +
           (padded & route->block_mask) * route->inner_stride;
}

// Offsets never go down along a run, so its two ends tell.
INLINE bool is_whole(const Route *route, const Place *place, int count) {
    return count == RUN && lane_offset(route, place, RUN - 1) - lane_offset(route, place, 0) == RUN - 1;
}

INLINE Pack load_lanes(int dtype, Source x, const Route *route, const Place *place, int count) {
    if (is_whole(route, place, count)) return load_whole(dtype, RUN, x, lane_offset(route, place, 0));
    Pack pack = zero_pack();
    UNROLL for (int i = 0; i < RUN; i++) {
        if (i < count) pack_put(dtype, &pack, i, load_bits(dtype, x, lane_offset(route, place, i)));
    }
    return pack;
}

// How many of a run's `count` lanes come before feature `limit`.
INLINE int lanes_below(const Place *place, int count, uint limit) {
    return place->feature >= limit ? 0 : place->feature_step ? min((uint)count, limit - place->feature) : count;
}

#define OPERAND(slot, x, dtype)                                                     \
    const Pack pack##slot = load_lanes(dtype, x, &job.sources[slot], &place, real); \
    UNROLL for (int i = 0; i < RUN; i++) given[i][slot] = to_integer(dtype, pack_get(dtype, &pack##slot, i));
#define POSITION(slot) UNROLL for (int i = 0; i < RUN; i++) given[i][slot] = lane_offset(&job.sources[slot], &place, i);

kernel GROUP_OF(GROUP) void elementwise_runs(
    OPERANDS Target y, Tables tables, Literals literals, PostTable post, RunsJob job
) {
    uint item = get_global_id(0);
    if (item >= job.items) return;
    Place place;
    place.feature = 0, place.feature_step = job.feature_strides[0];
    UNROLL for (int d = 0; d < MAX_RANK; d++) {
        place.digits[d] = take_digit(&item, job.digits[d]) * (d ? 1 : RUN);
        place.feature += place.digits[d] * job.feature_strides[d];
    }
    const int count = min((uint)RUN, job.length - place.digits[0]);
    const int real = lanes_below(&place, count, job.features),
              written = lanes_below(&place, count, job.written_features);

    long given[RUN][SLOTS + 1];
    EACH_SLOT
    Pack done = zero_pack();
    UNROLL for (int i = 0; i < RUN; i++) {
        const Post parameters = post_load(post, min(place.feature + i * place.feature_step, job.features - 1));
        pack_put(DST, &done, i, evaluate(OPERAND_NAMES given[i], tables, literals, parameters));
    }
    if (real < RUN) pack_truncate(DST, RUN, &done, real);
    if (is_whole(&job.to, &place, written)) {
        store_pack(DST, RUN, y, lane_offset(&job.to, &place, 0), RUN, done);
        return;
    }
    UNROLL for (int i = 0; i < RUN; i++) {
        if (i < written) store_bits(DST, y, lane_offset(&job.to, &place, i), pack_get(DST, &done, i));
    }
}
