// Both tensors are described by strides alone. An item reads whole, aligned runs of READ_RUN elements and writes runs of
// WRITE_RUN. With TURNS these lie along different axes, and it turns a block round in its registers.
#include "dependent_launch.h"
#include "transform.h"

#define DIGITS 5
#define READS (TURNS ? WRITE_RUN : 1)
#define WRITES (TURNS ? READ_RUN : 1)

typedef struct {
    uint base, strides[DIGITS], step;  // `step` leads from one run of a block to the next
} Side;

// With TURNS, the first digit and the third together count `rows` blocks along the output's runs.
typedef struct {
    Divisor digits[DIGITS - 1];
    Side source, target;
    uint items, rows;
    uint ahead;
} BlocksArgs;

kernel GROUP_OF(GROUP) void transform_blocks(Source x, Target y, PostTable post, BlocksArgs args) {
    uint rest = get_global_id(0), from = args.source.base, to = args.target.base, digits[DIGITS];
    UNROLL for (int d = 0; d < DIGITS; d++) {
        digits[d] = d + 1 < DIGITS ? take_digit(&rest, args.digits[d]) : rest;
        from += digits[d] * args.source.strides[d], to += digits[d] * args.target.strides[d];
    }
    const bool exists =
        get_global_id(0) < args.items && (!TURNS || digits[2] * args.digits[0].value + digits[0] < args.rows);
    from = exists ? from : args.source.base;
    fetch_ahead(x, args.ahead);
    begin_reading();
    Pack runs[READS];
    UNROLL for (int k = 0; k < READS; k++) runs[k] = load_aligned(SRC, READ_RUN, x, from + k * args.source.step);
    const Step step = load_step(0, 0, post, 0);
    UNROLL for (int k = 0; k < WRITES; k++) {
        ulong each[WRITE_RUN];
        UNROLL for (int i = 0; i < WRITE_RUN; i++) {
            each[i] = transform(pack_get(SRC, &runs[TURNS ? i : 0], TURNS ? k : i), &step);
        }
        const Pack run = PATH == COPY && !TURNS ? runs[0] : pack_of(DST, WRITE_RUN, each);
        if (exists) store_aligned(DST, WRITE_RUN, y, to + k * args.target.step, run);
    }
}
