// An item computes a whole, aligned run of RUN elements. The output is walked as three digits, fastest first, and
// along a run each operand either lies side by side or stays the same, as its bit of STAYING says.
#include "dependent_launch.h"
#include "elementwise.h"

#define FEW_GROUPS 8  // as for a gated activation in decoding

typedef struct {
    uint base, strides[3];
} Strides;

typedef struct {
    Divisor runs, lines;
    uint items, ahead[SLOTS + 1];
    Strides to, feature, sources[SLOTS + 1];
} AlignedJob;

INLINE uint offset_at(const Strides *walk, uint4 digits) {
    return walk->base + digits.x * walk->strides[0] + digits.y * walk->strides[1] + digits.z * walk->strides[2];
}

kernel GROUP_OF(GROUP) void elementwise_aligned(
    OPERANDS Target y, Tables tables, Literals literals, PostTable post, AlignedJob job
) {
    uint rest = min((uint)get_global_id(0), job.items - 1), offsets[SLOTS + 1];
    const uint run = take_digit(&rest, job.runs), line = take_digit(&rest, job.lines);
    const uint4 digits = {run * RUN, line, rest, 0};
    UNROLL for (int slot = 0; slot < SLOTS; slot++) offsets[slot] = offset_at(&job.sources[slot], digits);
    const uint target = offset_at(&job.to, digits), feature = offset_at(&job.feature, digits);
#define OPERAND(slot, x, dtype) fetch_ahead(x, job.ahead[slot]);
#define POSITION(slot)
    EACH_SLOT
    if (get_num_groups(0) <= FEW_GROUPS) begin_reading_between_products();
    else begin_reading();

#undef OPERAND
#undef POSITION
#define STEP(slot) (~STAYING >> slot & 1)
#define OPERAND(slot, x, dtype)                                                          \
    const Pack pack##slot = load_aligned(dtype, STEP(slot) ? RUN : 1, x, offsets[slot]); \
    UNROLL for (int i = 0; i < RUN; i++) given[i][slot] =                                \
        to_integer(dtype, pack_get(dtype, &pack##slot, i * STEP(slot)));
#define POSITION(slot) UNROLL for (int i = 0; i < RUN; i++) given[i][slot] = offsets[slot] + i * STEP(slot);
    long given[RUN][SLOTS + 1];
    EACH_SLOT
    ulong each[RUN];
    UNROLL for (int i = 0; i < RUN; i++) {
        each[i] =
            evaluate(OPERAND_NAMES given[i], tables, literals, post_load(post, feature + i * job.feature.strides[0]));
    }
    if (get_global_id(0) < job.items) store_aligned(DST, RUN, y, target, pack_of(DST, RUN, each));
}
