// Softmax from registers. An item keeps HELD elements, as runs of RUN neighbours, and `width` neighbouring items take
// the runs of a row in turn. A row that outgrows a work-group of ITEMS is cut into parts, and takes three launches.
//
//   SRC, DST, and the macros of post.h
//   HELD, RUN, ITEMS   powers of two; HELD is from BATCH to 32
//   WIDTH              `width`, or 0 if that is known only at run time
//   LAST_RUN           the last that any item has, so that all have those before it; or -1 if that is not compiled in
//   IS_CONTIGUOUS      both steps along a row are 1
//   IN_PARTS           selects the three kernels for long rows
//   DROPS_TINY         the store turns every quotient below 2^-100 into 0
#include "addressing.h"
#include "dependent_launch.h"
#include "join_items.h"
#include "post.h"
#include "rounded_pack.h"
#include "warp.h"

#define RUNS (HELD / RUN)
#define BATCH (RUN > 4 ? RUN : 4)  // elements that are skipped together where a row ends early

typedef struct {
    Walk from, to;  // to a row's first element
    long from_step, to_step;
    Divisor parts, rows_per_feature, features;
    uint rows, length, width_shift, is_along_features;
    uint ahead;
} SoftmaxArgs;

INLINE uint width_shift_of(const SoftmaxArgs *args) { return WIDTH ? 31 - clz((uint)WIDTH) : args->width_shift; }
INLINE uint width_of(const SoftmaxArgs *args) { return 1 << width_shift_of(args); }

// An item's k-th run starts at element first + k * stride, and exists if k * stride < left.
typedef struct {
    uint row, first, stride;
    int left;
    bool exists;  // items past the last row repeat it
} Share;

INLINE Share share_of(const SoftmaxArgs *args) {
    const uint item = get_local_id(0), width_shift = width_shift_of(args);
    Share share;
    share.stride = RUN << width_shift;
    share.row = (uint)get_group_id(0) * (ITEMS >> width_shift) + (item >> width_shift);
    share.first = item * RUN & (share.stride - 1);
    if (IN_PARTS) share.first += take_digit(&share.row, args->parts) * (ITEMS * HELD);
    share.left = args->length - share.first;
    share.exists = share.row < args->rows, share.row = min(share.row, args->rows - 1);
    return share;
}

INLINE bool may_hold(int i) { return LAST_RUN < 0 || i / RUN <= LAST_RUN; }

INLINE bool holds(Share share, int i) {
    return i / RUN < LAST_RUN || (may_hold(i) && (int)(i / RUN * share.stride) < share.left);
}

// With LAST_RUN, a branch would cost more than it saves.
INLINE bool skips(Share share, int first) { return LAST_RUN < 0 ? !holds(share, first) : !may_hold(first); }

INLINE void load_share(float *values, Source x, const SoftmaxArgs *args, Share share) {
    const long step = IS_CONTIGUOUS ? 1 : args->from_step,
               origin = walk_offset(args->from, share.row) + share.first * step;
    const uint minus_infinities = SRC == F32 ? 0xFF800000u : SRC == F16 ? 0xFC00FC00u : 0xFF80FF80u;
    global const uchar *from = x + origin * SIZE_OF(SRC);
    begin_reading();
    Pack runs[RUNS];
    UNROLL_ON_GPU for (int k = 0; k < RUNS; k++) {
        UNROLL for (int w = 0; w < 4; w++) runs[k].words[w] = minus_infinities;
        if (holds(share, k * RUN)) runs[k] = load_aligned(SRC, RUN, from, 0);
        from += share.stride * step * SIZE_OF(SRC);
    }
    UNROLL_ON_GPU for (int i = 0; i < HELD; i++) values[i] = to_float(SRC, pack_get(SRC, &runs[i / RUN], i % RUN));
}

// The bits of `exponential` for x <= 0 or NaN, in fewer steps.
INLINE float exponential_to_one(float x) {
    const float2 factors = exponential_factors(at_least(x, -104.0f), 63);
    return factors.x * factors.y;
}

INLINE void exponentials(float *values, float greatest, Share share) {
    UNROLL_ON_GPU for (int first = 0; first < HELD; first += BATCH) {
        float *batch = values + first;
        if (!skips(share, first)) {
            UNROLL_ON_GPU for (int i = 0; i < BATCH; i++) batch[i] =
                may_hold(first + i) ? exponential_to_one(batch[i] - greatest) : 0.0f;
        } else {
            UNROLL_ON_GPU for (int i = 0; i < BATCH; i++) batch[i] = 0.0f;
        }
    }
}

#define TURNED (ITEMS * (RUNS + 1))  // a spare slot after each RUNS spreads them over the banks

// The sums of the runs are turned round in local memory, so that each item has a subtree.
INLINE float subtree_sum(const float *values, const SoftmaxArgs *args, local float *turned) {
    if (WIDTH == 1 || RUNS == 1) return join_all(true, HELD, values);
    const uint item = get_local_id(0), width_shift = width_shift_of(args), rank = item & ((1 << width_shift) - 1);
    float each[RUNS];
    UNROLL_ON_GPU for (int k = 0; k < RUNS; k++) {
        const uint slot = (item - rank) * RUNS + rank + (k << width_shift);
        turned[slot + slot / RUNS] = join_all(true, RUN, values + k * RUN);
    }
    barrier_among(WIDTH);
    UNROLL_ON_GPU for (int k = 0; k < RUNS; k++) each[k] = turned[item * (RUNS + 1) + k];
    return join_all(true, RUNS, each);
}

// One fma step from a correctly rounded reciprocal gives the correctly rounded quotient, unless something underflows.
// With a total from 1 to 2^24, nothing does for 0, or from 2^-100 up.
INLINE void divide_batch(float *values, float total, float reciprocal) {
    uint least = UINT_MAX;
    UNROLL_ON_GPU for (int i = 0; i < BATCH; i++) least = min(least, as_uint(values[i]) - 1);
    if (!DROPS_TINY && least < as_uint(0x1p-100f)) {
        UNROLL_ON_GPU for (int i = 0; i < BATCH; i++) values[i] = divide(values[i], total);
        return;
    }
    UNROLL_ON_GPU for (int i = 0; i < BATCH; i++) {
        const float estimate = values[i] * reciprocal;
        values[i] = fma(fma(-estimate, total, values[i]), reciprocal, estimate);
    }
}

INLINE void store_share(float *values, float total, Target y, PostTable post, const SoftmaxArgs *args, Share share) {
    const long step = IS_CONTIGUOUS ? 1 : args->to_step, origin = walk_offset(args->to, share.row) + share.first * step;
    global uchar *to = y + origin * SIZE_OF(DST);
    const float reciprocal = divide(1.0f, total);
    uint rest = quotient(share.row, args->rows_per_feature);
    const uint row_feature = take_digit(&rest, args->features);
    UNROLL_ON_GPU for (int first = 0; first < HELD; first += BATCH) {
        if (skips(share, first)) continue;
        divide_batch(values + first, total, reciprocal);
        UNROLL_ON_GPU for (int within = 0; within < BATCH / RUN; within++) {
            const int k = first / RUN + within;
            float *run = values + k * RUN;
            UNROLL_ON_GPU for (int i = 0; i < RUN; i++) {
                const uint element = min(share.first + k * share.stride + i, args->length - 1);
                const Post p = post_load(post, args->is_along_features ? element : row_feature);
                run[i] = POST_CHAIN(run[i], p);
            }
            const Pack done = rounded_pack(DST, RUN, run);
            if (share.exists && holds(share, k * RUN)) store_aligned(DST, RUN, to, 0, done);
            to += share.stride * step * SIZE_OF(DST);
        }
    }
}

#if !IN_PARTS

kernel GROUP_OF(ITEMS) void softmax_rows(Source x, Target y, PostTable post, SoftmaxArgs args) {
    local Meeting meetings[2];
    local float turned[TURNED];
    const Share share = share_of(&args);
    float values[HELD];
    fetch_ahead(x, args.ahead);
    load_share(values, x, &args, share);
    exponentials(values, join_items(false, join_all(false, HELD, values), width_of(&args), meetings), share);
    const float total = join_items(true, subtree_sum(values, &args, turned), width_of(&args), meetings + 1);
    store_share(values, total, y, post, &args, share);
}

#else

// A row has at most ITEMS parts, each with one result.
INLINE float join_parts(
    bool is_sum, global const float *results, const SoftmaxArgs *args, uint row, local Meeting *meeting
) {
    const uint part = get_local_id(0), parts = args->parts.value;
    const float own = part < parts ? results[row * parts + part] : is_sum ? 0.0f : -INFINITY;
    return join_items(is_sum, own, width_of(args), meeting);
}

kernel GROUP_OF(ITEMS) void softmax_maxima(Source x, global float *maxima, SoftmaxArgs args) {
    local Meeting meeting;
    float values[HELD];
    fetch_ahead(x, args.ahead);
    load_share(values, x, &args, share_of(&args));
    const float greatest = join_items(false, join_all(false, HELD, values), width_of(&args), &meeting);
    if (get_local_id(0) == 0) maxima[get_group_id(0)] = greatest;
}

kernel GROUP_OF(ITEMS) void softmax_sums(Source x, global const float *maxima, global float *sums, SoftmaxArgs args) {
    local Meeting meetings[2];
    local float turned[TURNED];
    const Share share = share_of(&args);
    float values[HELD];
    load_share(values, x, &args, share);
    exponentials(values, join_parts(false, maxima, &args, share.row, meetings), share);
    const float sum = join_items(true, subtree_sum(values, &args, turned), width_of(&args), meetings + 1);
    if (get_local_id(0) == 0) sums[get_group_id(0)] = sum;
}

kernel GROUP_OF(ITEMS) void softmax_quotients(
    Source x, global const float *maxima, global const float *sums, Target y, PostTable post, SoftmaxArgs args
) {
    local Meeting meetings[2];
    const Share share = share_of(&args);
    float values[HELD];
    load_share(values, x, &args, share);
    exponentials(values, join_parts(false, maxima, &args, share.row, meetings), share);
    store_share(values, join_parts(true, sums, &args, share.row, meetings + 1), y, post, &args, share);
}

#endif
