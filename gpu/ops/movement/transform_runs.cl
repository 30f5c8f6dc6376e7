// Both tensors keep neighbouring positions side by side. An item moves DEPTH runs of RUN positions.
#include "transform.h"

kernel GROUP_OF(GROUP) void transform_runs(
    Source x, Target y, Terms terms, PostTable post, Job job, Divisor items, Divisor features, uint width
) {
    uint batch = work_item();
    const uint item = take_digit(&batch, items), feature = take_digit(&batch, features);
    if (batch >= job.batches) return;
    const long from = plane_offset(&job.from, batch, feature), to = plane_offset(&job.to, batch, feature);
    // Runs are cut where the output is aligned, since a misaligned store costs more than a misaligned load.
    const int early = is_one_line(job.to.positions) ? (to + job.to.positions.base) & (RUN - 1) : 0;
    const int first = first_place(item, width, DEPTH) * RUN - early, stride = width * RUN;

    Pack runs[DEPTH];
    UNROLL for (int k = 0; k < DEPTH; k++)
        runs[k] = load_run(SRC, RUN, x, from, job.from.positions, first + k * stride, job.positions);
    const Step step = step_at(&job, terms, post, batch, feature);
    UNROLL for (int k = 0; k < DEPTH; k++) {
        const Pack run = transform_run(RUN, runs[k], &step);
        store_run(DST, RUN, y, to, job.to.positions, first + k * stride, job.positions, run);
    }
}
