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
    SPECIALIZE_EPILOGUE;
    SPECIALIZE(ConvArgs, args);
    uint position = get_group_id(0);
    const uint tile = near_tile(&args, &position, args.near_shift);
    position = position * (ITEMS >> args.near_shift) + (get_local_id(0) >> args.near_shift);
    const Place place = place_of(&args, phases[0], position);
    if (tile >= args.tiles || !place.exists) return;
    const Reader reader = reader_of(&args, place);
    const int leftmost = reader.at[2] + taps[0].shift[2];
    // A bit for each column.
    const uint inside =
        ~(~0u << clamp(args.input_size[2] - leftmost, 0, COLUMNS)) & ~0u << clamp(-leftmost, 0, COLUMNS);

    float sums[ROWS * WIDTH];
    UNROLL_ON_GPU for (int i = 0; i < ROWS * WIDTH; i++) sums[i] = 0.0f;
    for (uint line = 0; line < args.kernel_taps; line += TAPS) {
        Inputs inputs[COLUMNS];
        const Tap tap = taps[line];
        const uint wanted =
            is_inside_along(&args, reader, tap, 0) && is_inside_along(&args, reader, tap, 1) ? inside : 0;
        UNROLL_ON_GPU for (int column = 0; column < COLUMNS; column++) {
            const long at = reader.offset + tap.offset + column * (X_STEP ? X_STEP : args.x.strides[2]);
            inputs[column] = load_position(&args, x, feature_offsets + tile * INPUTS, at, wanted >> column & 1);
        }
        UNROLL_ON_GPU for (int t = 0; t < TAPS; t++) {
            float b[WIDTH];
            unpack4(b, panels[tile * args.kernel_taps + line + t]);
            UNROLL_ON_GPU for (int i = 0; i < ROWS; i++) {
                UNROLL for (int j = 0; j < WIDTH; j++) {
                    const Operand a = operand(input_value(&args, inputs + i * STRIDE + t, j));
                    sums[i * WIDTH + j] = add_product(a, operand(b[j]), sums[i * WIDTH + j]);
                }
            }
        }
    }

    const Run run = run_of(&args, 0, tile * WIDTH, bias, bias_at, post);
    Spot spot = spot_of(&args, place);
    const Sum no_totals[WIDTH] = {0};
    UNROLL_ON_GPU for (int i = 0; i < ROWS; i++) {
        finish_run(&args, y, residual, spot, &run, no_totals, sums + i * WIDTH);
        spot.in_y += args.y.strides[2], spot.in_residual += args.residual.strides[2];
        spot.exists = i + 1 < args.output_size[2] - place.at[2];
    }
}
