// Depthwise convolution in which an item makes ROWS neighbours along x, so that each input that it loads serves up to
// TAPS of them. Neighbouring items take the 2^near_shift tiles that lie side by side in memory.
// X_STEP is the input's step along x if that is a usual block size, and otherwise 0.
#include "conv_portable.h"
#include "hopper.h"

#define COLUMNS ((ROWS - 1) * STRIDE + TAPS)

#if HOPPER
typedef HopperFactor Operand;
INLINE Operand operand(float x) { return hopper_factor(SRC, x); }
INLINE float add_product(Operand a, Operand b, float sum) { return hopper_add(SRC, 1, &a, &b, sum); }
#else
typedef float Operand;
INLINE Operand operand(float x) { return x; }
INLINE float add_product(Operand a, Operand b, float sum) { return fma(a, b, sum); }
#endif

kernel GROUP_OF(ITEMS) void conv_sliding(CONV_PARAMETERS) {
    uint position = get_group_id(0);
    const uint tile = near_tile(&job, &position, job.near_shift);
    position = position * (ITEMS >> job.near_shift) + (get_local_id(0) >> job.near_shift);
    const Place place = place_of(&job, phases[0], position);
    if (tile >= job.tiles || !place.exists) return;
    const Reader reader = reader_of(&job, place);
    const int leftmost = reader.at[2] + taps[0].shift[2];
    // A bit for each column.
    const uint inside = ~(~0u << clamp(job.input_size[2] - leftmost, 0, COLUMNS)) & ~0u << clamp(-leftmost, 0, COLUMNS);

    float sums[ROWS * WIDTH];
    UNROLL_ON_GPU for (int i = 0; i < ROWS * WIDTH; i++) sums[i] = 0.0f;
    for (uint line = 0; line < job.kernel_taps; line += TAPS) {
        Inputs inputs[COLUMNS];
        const Tap tap = taps[line];
        const uint wanted = is_inside_along(&job, reader, tap, 0) && is_inside_along(&job, reader, tap, 1) ? inside : 0;
        UNROLL_ON_GPU for (int column = 0; column < COLUMNS; column++) {
            const long at = reader.offset + tap.offset + column * (X_STEP ? X_STEP : job.x.strides[2]);
            inputs[column] = load_position(&job, x, feature_offsets + tile * INPUTS, at, wanted >> column & 1);
        }
        UNROLL_ON_GPU for (int t = 0; t < TAPS; t++) {
            float b[WIDTH];
            unpack4(b, panels[tile * job.kernel_taps + line + t]);
            UNROLL_ON_GPU for (int i = 0; i < ROWS; i++) {
                UNROLL for (int j = 0; j < WIDTH; j++) {
                    const Operand a = operand(input_value(&job, inputs + i * STRIDE + t, j));
                    sums[i * WIDTH + j] = add_product(a, operand(b[j]), sums[i * WIDTH + j]);
                }
            }
        }
    }

    const Run run = run_of(&job, 0, tile * WIDTH, bias, bias_at, post);
    Spot spot = spot_of(&job, place);
    const Sum no_totals[WIDTH] = {0};
    UNROLL_ON_GPU for (int i = 0; i < ROWS; i++) {
        finish_run(&job, y, residual, spot, &run, no_totals, sums + i * WIDTH);
        spot.in_y += job.y.strides[2], spot.in_residual += job.residual.strides[2];
        spot.exists = i + 1 < job.output_size[2] - place.at[2];
    }
}
