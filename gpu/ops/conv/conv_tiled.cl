// Implicit GEMM through local memory. A work-group makes ITEMS positions by WIDTH features; an item fetches one
// position's inputs, and keeps the sums of ROWS positions by RUN features.
#include "conv_portable.h"

#define ROWS (WIDTH / RUN)
#define ROW_ITEMS (ITEMS / ROWS)
#define PANEL (DEPTH * WIDTH / 4)  // the float4 of one step's weights
#define PANEL_LOADS ((PANEL + ITEMS - 1) / ITEMS)

kernel GROUP_OF(ITEMS) void conv_tiled(CONV_PARAMETERS) {
    SPECIALIZE_EPILOGUE;
    SPECIALIZE(ConvArgs, args);
    local float4 shared_inputs[DEPTH][ITEMS / 4], shared_weights[PANEL];
    const uint item = get_local_id(0);
    uint first = get_group_id(0);
    const uint tile = take_digit(&first, args.tile_groups), set = quotient(tile, args.set_tiles);
    const Phase phase = phases[take_digit(&first, args.phases)];
    first *= ITEMS;
    // Neighbouring items share their inputs, and next neighbours their weights: such reads are broadcasts.
    const uint row = item / 2 % ROW_ITEMS, column = item % 2 + item / (2 * ROW_ITEMS) * 2;
    // An item's positions lie ROW_ITEMS apart, so that stores coalesce, but side by side in local memory.
    const uint fetched = (item / (4 * ROW_ITEMS) * 4 + item % 4) * ROW_ITEMS + item / 4 % ROW_ITEMS;
    const Reader reader = reader_of(&args, place_of(&args, phase, first + fetched));
    const uint steps = place_of(&args, phase, first).batch < args.batches ? args.blocks * phase.taps : 0;

    float sums[ROWS * RUN];
    Sum totals[ROWS * RUN];
    UNROLL_ON_GPU for (int i = 0; i < ROWS * RUN; i++) sums[i] = 0.0f, totals[i] = 0;

    // Each round fetches one step's operands into registers, and meanwhile sums the step before.
    uint block = 0, tap_number = 0;
    for (uint step = 0; step <= steps; step++) {
        Inputs inputs = {{0}};
        float4 weights[PANEL_LOADS];
        if (step < steps) {
            const Tap tap = taps[phase.first_tap + tap_number];
            inputs = load_inputs(&args, x, feature_offsets + (set * args.blocks + block) * INPUTS, reader, tap);
            global const float4 *panel =
                panels + ((tile * args.blocks + block) * args.kernel_taps + tap.number) * PANEL;
            UNROLL for (int i = 0; i < PANEL_LOADS; i++) weights[i] = panel[(item + i * ITEMS) % PANEL];
        }
        if (step) {
            UNROLL_ON_GPU for (int k = 0; k < DEPTH; k++) {
                float a[ROWS], b[RUN];
                UNROLL for (int i = 0; i < ROWS; i += 4) unpack4(a + i, shared_inputs[k][i / 4 * ROW_ITEMS + row]);
                UNROLL for (int j = 0; j < RUN; j += 4) {
                    unpack4(b + j, shared_weights[k * (WIDTH / 4) + column * (RUN / 4) + j / 4]);
                }
                UNROLL_ON_GPU for (int i = 0; i < ROWS; i++) {
                    UNROLL for (int j = 0; j < RUN; j++) sums[i * RUN + j] = fma(a[i], b[j], sums[i * RUN + j]);
                }
            }
            if (INTEGER_SUM && step % EXACT_STEPS == 0) settle(ROWS * RUN, totals, sums);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        if (step < steps) {
            clear_missing(&inputs, args.group_inputs - block * DEPTH);
            UNROLL for (int k = 0; k < DEPTH; k++) {
                ((local float *)shared_inputs[k])[item] = input_value(&args, &inputs, k);
            }
            UNROLL for (int i = 0; i < PANEL_LOADS; i++) {
                if (item + i * ITEMS < PANEL) shared_weights[item + i * ITEMS] = weights[i];
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        if (++tap_number == phase.taps) tap_number = 0, block++;
    }

    const Run run = run_of(&args, set, (tile - set * args.set_tiles.value) * WIDTH + column * RUN, bias, bias_at, post);
    UNROLL_ON_GPU for (int i = 0; i < ROWS; i++) {
        const Spot spot = spot_of(&args, place_of(&args, phase, first + i * ROW_ITEMS + row));
        finish_run(&args, y, residual, spot, &run, totals + i * RUN, sums + i * RUN);
    }
}
