// Items that work alone, for layers too narrow to share operands and for the hopper rule, where arithmetic outweighs
// loads. An item keeps the sums of ROWS positions by the WIDTH features of one tile.
//
// With DEPTHWISE, each output feature has an input feature of its own, and neighbouring items take the 2^near_shift
// tiles that lie side by side in memory.
#include "conv_portable.h"
#include "hopper.h"

#if HOPPER

INLINE void add_step(const ConvArgs *args, float *sums, const Inputs *inputs, global const float4 *panel) {
    HopperFactor a[ROWS][INPUTS], b[DEPTH];
    UNROLL_ON_GPU for (int i = 0; i < ROWS; i++) {
        UNROLL for (int k = 0; k < INPUTS; k++) a[i][k] = hopper_factor(SRC, input_value(args, inputs + i, k));
    }
    UNROLL_ON_GPU for (int j = 0; j < WIDTH; j++) {
        UNROLL for (int k = 0; k < DEPTH; k++) b[k] = hopper_factor(SRC, ((global const float *)panel)[k * WIDTH + j]);
        UNROLL_ON_GPU for (int i = 0; i < ROWS; i++) {
            sums[i * WIDTH + j] = hopper_add(SRC, DEPTH, a[i] + (DEPTHWISE ? j : 0), b, sums[i * WIDTH + j]);
        }
    }
}

#else

INLINE void add_step(const ConvArgs *args, float *sums, const Inputs *inputs, global const float4 *panel) {
    UNROLL_ON_GPU for (int k = 0; k < DEPTH; k++) {
        float b[WIDTH];
        UNROLL for (int j = 0; j < WIDTH; j += 4) unpack4(b + j, panel[(k * WIDTH + j) / 4]);
        UNROLL_ON_GPU for (int i = 0; i < ROWS; i++) {
            UNROLL for (int j = 0; j < WIDTH; j++) {
                sums[i * WIDTH + j] = fma(input_value(args, inputs + i, DEPTHWISE ? j : k), b[j], sums[i * WIDTH + j]);
            }
        }
    }
}

#endif

kernel GROUP_OF(ITEMS) void conv_direct(CONV_PARAMETERS) {
    SPECIALIZE_EPILOGUE;
    SPECIALIZE(ConvArgs, args);
    const uint near_shift = DEPTHWISE ? args.near_shift : 0, spacing = ITEMS >> near_shift;
    uint first = get_group_id(0);
    const uint tile = near_tile(&args, &first, near_shift), set = quotient(tile, args.set_tiles);
    const Phase phase = phases[take_digit(&first, args.phases)];
    first = first * ROWS * spacing + (get_local_id(0) >> near_shift);
    if (tile >= args.tiles) return;

    Reader readers[ROWS];
    UNROLL_ON_GPU for (int i = 0; i < ROWS; i++) {
        readers[i] = reader_of(&args, place_of(&args, phase, first + i * spacing));
    }
    float sums[ROWS * WIDTH];
    Sum totals[ROWS * WIDTH];
    UNROLL_ON_GPU for (int i = 0; i < ROWS * WIDTH; i++) sums[i] = 0.0f, totals[i] = 0;

    const uint blocks = place_of(&args, phase, first).batch < args.batches ? args.blocks : 0;
    for (uint block = 0, step = 0; block < blocks; block++) {
        global const long *offsets = feature_offsets + (DEPTHWISE ? tile : set * args.blocks + block) * INPUTS;
        global const float4 *block_panels =
            panels + (tile * args.blocks + block) * args.kernel_taps * (DEPTH * WIDTH / 4);
        for (uint tap_number = 0; tap_number < phase.taps; tap_number++) {
            const Tap tap = taps[phase.first_tap + tap_number];
            Inputs inputs[ROWS];
            UNROLL_ON_GPU for (int i = 0; i < ROWS; i++) inputs[i] = load_inputs(&args, x, offsets, readers[i], tap);
            UNROLL_ON_GPU for (int i = 0; i < (DEPTHWISE ? 0 : ROWS); i++) {
                clear_missing(inputs + i, args.group_inputs - block * DEPTH);
            }
            add_step(&args, sums, inputs, block_panels + tap.number * (DEPTH * WIDTH / 4));
            if (INTEGER_SUM && LONG_SUMS && ++step % EXACT_STEPS == 0) settle(ROWS * WIDTH, totals, sums);
        }
    }

    UNROLL_ON_GPU for (int j = 0; j < WIDTH; j += RUN) {
        const Run run = run_of(&args, set, (tile - set * args.set_tiles.value) * WIDTH + j, bias, bias_at, post);
        UNROLL_ON_GPU for (int i = 0; i < ROWS; i++) {
            const Spot spot = spot_of(&args, place_of(&args, phase, first + i * spacing));
            finish_run(&args, y, residual, spot, &run, totals + i * WIDTH + j, sums + i * WIDTH + j);
        }
    }
}
