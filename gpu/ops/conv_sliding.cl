// Depthwise convolution in which an item makes ROWS neighbours along x, so that each input that it loads serves up to
// TAPS of them. Neighbouring items take the 2^near_shift tiles that lie side by side in memory.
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
    Place place = place_of(&job, phases[0], position);
    if (tile >= job.tiles || !place.exists) return;
    const Reader reader = reader_of(&job, place);

    float sums[ROWS * WIDTH];
    UNROLL_ON_GPU for (int i = 0; i < ROWS * WIDTH; i++) sums[i] = 0.0f;
    for (uint line = 0; line < job.kernel_taps; line += TAPS) {
        Inputs inputs[COLUMNS];
        Tap tap = taps[line];
        UNROLL_ON_GPU for (int column = 0; column < COLUMNS; column++) {
            inputs[column] = load_inputs(&job, x, feature_offsets + tile * INPUTS, reader, tap);
            tap.shift[2]++, tap.offset += job.x.strides[2];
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
    const Sum no_totals[WIDTH] = {0};
    UNROLL_ON_GPU for (int i = 0; i < ROWS; i++) {
        finish_run(&job, y, residual, place, &run, no_totals, sums + i * WIDTH);
        place.exists = ++place.at[2] < job.output_size[2];
    }
}
