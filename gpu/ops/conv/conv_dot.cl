// INT8 convolution as an implicit GEMM on the dot product of bytes. A work-group makes POSITIONS by WIDTH features; an
// item fetches the inputs of FETCHES positions, and keeps the sums of ROWS positions by RUN features.
//
// Both operands enter as I8, for which every vendor has one instruction. conv_dot_panels.cl lays out the weights, and
// with each step's the correction for x's zero point.
#include "conv_portable.h"
#include "dp4a.h"

#define WORDS (DEPTH / 4)
#define POSITIONS (FETCHES * ITEMS)
#define ROWS (FETCHES * WIDTH / RUN)
#define ROW_ITEMS (POSITIONS / ROWS)
#define PANEL (WORDS * WIDTH / 4)  // the uint4 of one step's weights; at most ITEMS

INLINE void read_words(uint *words, uint4 vector) {
    words[0] = vector.x, words[1] = vector.y, words[2] = vector.z, words[3] = vector.w;
}

kernel GROUP_OF(ITEMS) void conv_dot(CONV_PARAMETERS) {
    SPECIALIZE_EPILOGUE;
    SPECIALIZE(ConvArgs, args);
    local uint4 shared_inputs[2][WORDS][POSITIONS / 4], shared_weights[2][PANEL];
    local uint corrections[WIDTH];
    const uint item = get_local_id(0);
    uint first = get_group_id(0);
    const uint tile = take_digit(&first, args.tile_groups), set = quotient(tile, args.set_tiles);
    const Phase phase = phases[take_digit(&first, args.phases)];
    first *= POSITIONS;
    // Items and positions are arranged as in conv_tiled.cl.
    const uint row = item / 2 % ROW_ITEMS, column = item % 2 + item / (2 * ROW_ITEMS) * 2;
    Reader readers[FETCHES];
    UNROLL for (int f = 0; f < FETCHES; f++) {
        const uint place = item + f * ITEMS;
        const uint fetched = (place / (4 * ROW_ITEMS) * 4 + place % 4) * ROW_ITEMS + place / 4 % ROW_ITEMS;
        readers[f] = reader_of(&args, place_of(&args, phase, first + fetched));
    }
    const uint steps = place_of(&args, phase, first).batch < args.batches ? args.blocks * phase.taps : 0;

    uint sums[ROWS * RUN], correction = 0;
    UNROLL_ON_GPU for (int i = 0; i < ROWS * RUN; i++) sums[i] = 0;

    // Each round brings one step's operands to one half of local memory, and meanwhile sums the other half.
    uint block = 0, tap_number = 0, step = 0;
    do {
        Inputs inputs[FETCHES] = {{{0}}};
        uint4 weights = 0;
        uint step_correction = 0;
        if (step < steps) {
            const Tap tap = taps[phase.first_tap + tap_number];
            global const long *offsets = feature_offsets + (set * args.blocks + block) * INPUTS;
            UNROLL for (int f = 0; f < FETCHES; f++) inputs[f] = load_inputs(&args, x, offsets, readers[f], tap);
            const uint number = (tile * args.blocks + block) * args.kernel_taps + tap.number;
            global const uint4 *panel = (global const uint4 *)panels + number * (PANEL + WIDTH / 4);
            weights = panel[item % PANEL];
            step_correction = ((global const uint *)(panel + PANEL))[item % WIDTH];
        }
        const uint filled = step % 2, summed = 1 - filled;
        if (step) {
            UNROLL_ON_GPU for (int k = 0; k < WORDS; k++) {
                uint a[ROWS], b[RUN];
                UNROLL for (int i = 0; i < ROWS; i += 4) {
                    read_words(a + i, shared_inputs[summed][k][i / 4 * ROW_ITEMS + row]);
                }
                UNROLL for (int j = 0; j < RUN; j += 4) {
                    read_words(b + j, shared_weights[summed][k * (WIDTH / 4) + column * (RUN / 4) + j / 4]);
                }
                UNROLL_ON_GPU for (int i = 0; i < ROWS; i++) {
                    UNROLL for (int j = 0; j < RUN; j++) sums[i * RUN + j] =
                        dp4a(I8, a[i], I8, b[j], sums[i * RUN + j]);
                }
            }
        }
        UNROLL for (int i = 0; i < FETCHES * WORDS; i++) {
            local uint *words = (local uint *)shared_inputs[filled][i % WORDS];
            words[item + i / WORDS * ITEMS] = inputs[i / WORDS].words[i % WORDS] ^ (SRC == U8 ? SIGN_BITS : 0);
        }
        if (item < PANEL) shared_weights[filled][item] = weights;
        correction += step_correction;
        if (step == steps && item < WIDTH) corrections[item] = correction;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (++tap_number == phase.taps) tap_number = 0, block++;
    } while (step++ < steps);

    Run run = run_of(&args, set, (tile - set * args.set_tiles.value) * WIDTH + column * RUN, bias, bias_at, post);
    UNROLL for (int j = 0; j < RUN; j++) run.finishes[j].integer_bias += corrections[column * RUN + j];
    const float no_floats[RUN] = {0.0f};
    UNROLL_ON_GPU for (int i = 0; i < ROWS; i++) {
        const Spot spot = spot_of(&args, place_of(&args, phase, first + i * ROW_ITEMS + row));
        finish_run(&args, y, residual, spot, &run, sums + i * RUN, no_floats);
    }
}
