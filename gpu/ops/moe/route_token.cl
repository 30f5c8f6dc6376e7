// One work-group routes the token. Item e takes expert e, and finds its slot by counting the experts that beat it.
//
//   DTYPE   of x
#define ITEMS GROUP
#define WIDTH GROUP
#include "addressing.h"
#include "join_items.h"

#define RUN (16 / SIZE_OF(DTYPE))

typedef struct {
    long first_logit, first_x, hidden;
    uint experts, slots;
} RouteArgs;

// Lane by lane, since Oclgrind counts a true lane of a vector comparison as 255.
INLINE uint count_better(local const uint *keys, uint count, uint own) {
    const uint key = keys[own];
    uint better = 0;
    for (uint i = 0; i < count; i += 4) {
        const uint4 four = *(local const uint4 *)(keys + i);
        better += (four.x + (i < own) > key) + (four.y + (i + 1 < own) > key);
        better += (four.z + (i + 2 < own) > key) + (four.w + (i + 3 < own) > key);
    }
    return better;
}

kernel GROUP_OF(GROUP) void route_token(
    global const float *logits, Source x, global uint *weights, global int *offsets, global int *rows, Target copies,
    RouteArgs args
) {
    local Meeting meetings[2];
    local uint keys[GROUP] __attribute__((aligned(16))), chosen[GROUP];
    const uint expert = get_local_id(0);
    const bool exists = expert < args.experts;
    const float logit = exists ? logits[args.first_logit + expert] : -INFINITY;
    for (long first = expert * RUN; first < args.hidden; first += GROUP * RUN) {
        const int count = min(args.hidden - first, (long)RUN);
        const Pack run = load_pack(DTYPE, RUN, x, args.first_x + first, count);
        for (uint row = 0; row < args.slots; row++)
            store_pack(DTYPE, RUN, copies, row * args.hidden + first, count, run);
    }

    const float greatest = join_items(false, logit, GROUP, meetings);
    const float power = exists ? exponential(logit - greatest) : 0.0f;
    // No weight is negative and all NaNs are stored alike, so the bits have TopK's order.
    const uint weight = from_float(F32, divide(power, join_items(true, power, GROUP, meetings + 1)));
    keys[expert] = exists ? weight : 0;
    barrier(CLK_LOCAL_MEM_FENCE);

    const uint slot = exists ? count_better(keys, args.experts, expert) : GROUP;
    if (slot < args.slots) chosen[slot] = expert;
    barrier(CLK_LOCAL_MEM_FENCE);

    uint row = 0;
    for (uint i = 0; i < args.slots; i++) row += chosen[i] < expert;
    if (slot < args.slots) weights[slot] = weight, rows[slot] = row;
    if (exists) offsets[expert] = row + (slot < args.slots);
}
