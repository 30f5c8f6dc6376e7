// An item writes the four corners of one box, and their variances.
#include "addressing.h"
#include "post.h"

typedef struct {
    float width, height, ratio, partner, shift_x, shift_y, is_clipped;
} Prior;

typedef struct {
    float offset, step_x, step_y, image_width, image_height, variances[4];
    uint has_steps, divides, rows, columns, priors;
} Anchors;

kernel GROUP_OF(GROUP) void priors(
    Target y, PostTable post, global const Prior *restrict shapes, Anchors anchors, Axis to_row, Axis to_column,
    long boxes
) {
    const float step_x = anchors.has_steps ? anchors.step_x : divide(anchors.image_width, anchors.columns);
    const float step_y = anchors.has_steps ? anchors.step_y : divide(anchors.image_height, anchors.rows);
    for (long box = get_global_id(0); box < boxes; box += get_global_size(0)) {
        const long cell = box / anchors.priors, row = cell / anchors.columns;
        const Prior prior = shapes[box - cell * anchors.priors];
        const float width = prior.partner != 0.0f ? square_root(prior.width * prior.partner) : prior.width;
        const float height = prior.partner != 0.0f ? square_root(prior.height * prior.partner) : prior.height;
        const float root = square_root(prior.ratio), half_x = width * 0.5f * root, half_y = divide(height * 0.5f, root);
        const float x = ((float)(cell - row * anchors.columns) + anchors.offset) * step_x + prior.shift_x;
        const float centre_y = ((float)row + anchors.offset) * step_y + prior.shift_y;
        const float corners[4] = {x - half_x, centre_y - half_y, x + half_x, centre_y + half_y};
        UNROLL for (int i = 0; i < 4; i++) {
            const float side = i % 2 ? anchors.image_height : anchors.image_width;
            float corner = anchors.divides ? divide(corners[i], side) : corners[i] * divide(1.0f, side);
            if (prior.is_clipped != 0.0f) corner = minimum(maximum(corner, 0.0f), 1.0f);
            const Post step = post_load(post, 4 * box + i);
            const long column = axis_offset(to_column, 4 * box + i);
            store_bits(DST, y, axis_offset(to_row, 0) + column, post_finish(DST, corner, step));
            store_bits(DST, y, axis_offset(to_row, 1) + column, post_finish(DST, anchors.variances[i], step));
        }
    }
}
