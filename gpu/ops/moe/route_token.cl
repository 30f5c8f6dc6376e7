// The first work-group routes the token: item e takes expert e, and finds its slot by counting the experts that beat
// it. Each of the others makes one copy of x.
//
//   DTYPE   of x
#define ITEMS GROUP
#define WIDTH GROUP
#include "addressing.h"
#include "join_items.h"

#define RUN (16 / SIZE_OF(DTYPE))
#define BATCH 16  // keys

typedef struct {
    long first_logit, first_x, hidden;
    uint experts, slots;
} RouteArgs;

INLINE void copy_token(Source x, Target copies, uint row, const RouteArgs *args) {
    for (long first = get_local_id(0) * RUN; first < args->hidden; first += GROUP * RUN) {
        const int count = min(args->hidden - first, (long)RUN);
        const Pack run = load_pack(DTYPE, RUN, x, args->first_x + first, count);
        store_pack(DTYPE, RUN, copies, row * args->hidden + first, count, run);
    }
}

// A tie goes to the lower expert. Keys have 31 bits, so the sign of a difference compares them in two instructions.
INLINE uint count_better(local const uint *keys, uint count, uint own) {
    const uint key = keys[own];
    uint better = 0;
    ROLLED for (uint first = 0; first < count; first += BATCH) {
        UNROLL for (uint i = first; i < first + BATCH; i += 4) {
            const uint4 signs = (key - (i + 3 < own) - *(local const uint4 *)(keys + i)) >> 31;
            better += signs.x + signs.y + signs.z + signs.w;
        }
    }
    UNROLL for (uint i = 0; i < 3; i++) better += i < own % 4 && keys[own / 4 * 4 + i] == key;
    return better;
}

kernel GROUP_OF(GROUP) void route_token(
    global const float *logits, Source x, global uint *weights, global int *offsets, global int *rows, Target copies,
    RouteArgs args
) {
    local Meeting meetings[2];
    local uint keys[GROUP] __attribute__((aligned(16))), chosen[GROUP];
    const uint expert = get_local_id(0), group = get_group_id(0);
    if (group) copy_token(x, copies, group - 1, &args);
    if (PTX && group) return;
    const bool exists = expert < args.experts;
    const float logit = exists ? logits[args.first_logit + expert] : -INFINITY;
    const float greatest = join_items(false, logit, GROUP, meetings);
    const float power = exists ? exponential(logit - greatest) : 0.0f;
    // No weight is negative and all NaNs are stored alike, so the bits have TopK's order.
    const uint weight = from_float(F32, divide(power, join_items(true, power, GROUP, meetings + 1)));
    keys[expert] = exists ? weight : 0;
    barrier(CLK_LOCAL_MEM_FENCE);

    const uint slot = exists ? count_better(keys, args.experts, expert) : GROUP;
    if (slot < args.slots) chosen[slot] = expert;
    barrier(CLK_LOCAL_MEM_FENCE);

    if (group) return;
    uint row = 0;
    for (uint i = 0; i < args.slots; i++) row += chosen[i] < expert;
    if (slot < args.slots) weights[slot] = weight, rows[slot] = row;
    if (exists) offsets[expert] = row + (slot < args.slots);
}
