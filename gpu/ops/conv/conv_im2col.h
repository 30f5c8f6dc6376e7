// The arguments and tables of conv_im2col.cl. conv_im2col.py packs them. Offsets count elements.
#include "addressing.h"
#include "conv_mma_columns.h"

#define ITEMS (WARPGROUPS * WARPGROUP)
#define TILE_ROWS (WARPGROUPS * 64)
#define MOST_STEPS 9  // of a stage
#define MOST_PARTS 32  // the stages that a slice may take

// A spatial axis. Output i has its lowest tap at input `origin + i * stride`. A row's mask of taps that fall outside x
// has a `field` for the axis, from bit `shift` on, with a bit for each input from the lowest tap to the highest.
typedef struct {
    Divisor outputs;
    int x_step, y_step, residual_step, origin, stride, size;
    uint field, shift;
} Line;

// Neighbouring columns of an item. Of those that are written, the first `real` are features, and the rest tail lanes.
typedef struct __attribute__((aligned(16))) {
    int y_offset, residual_offset;
    uint feature;
    ushort real, written;
} Run;

typedef struct {
    Line lines[3];
    Divisor column_sets;
    int x_batch, y_batch, residual_batch, y_feature, residual_feature;  // steps
    uint rows, tiles, workers, stages, zero_points, packed_sides;
    // Where a step finds a row: the sum of an offset for its span of slices, its part of the taps, itself, and the half.
    uint spans, parts, inputs;
    int span_step, half_step, part_offsets[MOST_PARTS], feature_offsets[4];
    long step_bytes[MOST_STEPS];
    // The bits of a row's mask that make a part or a step padding, and those that the last span adds, for each half.
    uint part_taps[MOST_PARTS], step_masks[MOST_STEPS], last_skipped[2];
} Im2colArgs;

// Where a row lies. `y` is negative past the last row.
typedef struct {
    int x, y, residual;
    uint outside;
} Row;

INLINE uint ones_below(int count) { return ~(~0u << clamp(count, 0, 31)); }

INLINE Row row_at(uint number, const Im2colArgs *args) {
    uint index = min(number, args->rows - 1);
    Row row = {0, 0, 0, 0};
    UNROLL for (int axis = 2; axis >= (IS_FLAT ? 2 : 0); axis--) {
        const Line line = args->lines[axis];
        const int i = take_digit(&index, line.outputs), lowest = line.origin + i * line.stride;
        row.x += i * line.x_step, row.y += i * line.y_step, row.residual += i * line.residual_step;
        if (!IS_FLAT)
            row.outside |= ((ones_below(-lowest) | ~ones_below(line.size - lowest)) & line.field) << line.shift;
    }
    row.x += index * args->x_batch, row.residual += index * args->residual_batch;
    row.y = number < args->rows ? row.y + index * args->y_batch : -1;
    return row;
}
