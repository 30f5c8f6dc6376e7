// Both tensors keep neighbouring positions side by side. An item moves DEPTH runs of RUN positions.
#include "transform.h"

kernel GROUP_OF(GROUP) void transform_runs(
    Source x, Target y, Terms terms, PostTable post, TransformArgs args, Divisor items, Divisor features, uint width
) {
    uint batch = work_item();
    const uint item = take_digit(&batch, items), feature = take_digit(&batch, features);
    if (batch >= args.batches) return;
    const long from = plane_offset(&args.source, batch, feature), to = plane_offset(&args.target, batch, feature);
    // Runs are cut where the output is aligned, since a misaligned store costs more than a misaligned load.
    const int early = is_one_line(args.target.positions) ? (to + args.target.positions.base) & (RUN - 1) : 0;
    const int first = first_place(item, width, DEPTH) * RUN - early, stride = width * RUN;

    Pack runs[DEPTH];
    UNROLL for (int k = 0; k < DEPTH; k++) {
        runs[k] = load_run(SRC, RUN, x, from, args.source.positions, first + k * stride, args.positions);
    }
    const Step step = step_at(&args, terms, post, batch, feature);
    UNROLL for (int k = 0; k < DEPTH; k++) {
        const Pack run = transform_run(RUN, runs[k], &step);
        store_run(DST, RUN, y, to, args.target.positions, first + k * stride, args.positions, run);
    }
}
