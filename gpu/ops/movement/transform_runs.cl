// Both tensors keep neighbouring positions side by side. An item moves DEPTH runs of RUN positions.
// With ALIGNED, the positions of a plane are one line of whole, aligned runs on both sides.
#include "transform.h"

kernel GROUP_OF(GROUP) void transform_runs(
    Source x, Target y, Terms terms, PostTable post, TransformArgs args, Divisor items, Divisor features, uint width
) {
    uint batch = work_item();
    const uint item = take_digit(&batch, items), feature = take_digit(&batch, features);
    if (batch >= args.batches) return;
    const long from = plane_offset(&args.source, batch, feature), to = plane_offset(&args.target, batch, feature);
    // Runs are cut where the output is aligned, since a misaligned store costs more than a misaligned load.
    const int early =
        !ALIGNED && is_one_line(args.target.positions) ? (to + args.target.positions.base) & (RUN - 1) : 0;
    const int first = first_place(item, width, DEPTH) * RUN - early, stride = width * RUN;

    Pack runs[DEPTH];
    UNROLL for (int k = 0; k < DEPTH; k++) {
        const uint at = first + k * stride;
        runs[k] = ALIGNED ? load_aligned(SRC, RUN, x, from + args.source.positions.base + min(at, args.positions - RUN))
                          : load_run(SRC, RUN, x, from, args.source.positions, at, args.positions);
    }
    const Step step = step_at(&args, terms, post, batch, feature);
    UNROLL for (int k = 0; k < DEPTH; k++) {
        const Pack run = transform_run(RUN, runs[k], &step);
        const uint at = first + k * stride;
        if (!ALIGNED) store_run(DST, RUN, y, to, args.target.positions, at, args.positions, run);
        else if (at < args.positions) store_aligned(DST, RUN, y, to + args.target.positions.base + at, run);
    }
}
