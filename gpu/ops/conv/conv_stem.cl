// INT8 3x3 convolution of at most four features, as in an image network's first layer. A tap is then one dot product of
// bytes, where a tensor core's step would be mostly zeros. An item gathers the taps of ROWS positions into words, and
// goes through a set of COLUMNS output features, RUN at a time.
//
//   SRC            the dtype of x, beside the macros of epilogue.h
//   INPUTS         the input features
//   IS_PACKED      whether each run is one aligned store, and one aligned load of the residual
#include "conv_finishes.h"
#include "conv_volume.h"
#include "dependent_launch.h"
#include "dp4a.h"

#define ITEMS 128
#define SIDE 3
#define TAPS (SIDE * SIDE)
#define PANEL_WORDS (2 * COLUMNS)  // of a tap, as conv_dot_panels.cl packs the weights

// Pairs are along y and x.
typedef struct {
    Volume x, y, residual;
    Divisor sets, output_size[2];
    int input_size[2], strides[2], dilations[2], pads[2];
    uint positions, features, written_features;
    uint zero_word;  // x's zero point in each byte
} StemArgs;

INLINE void gather_taps(uint *taps, const StemArgs *args, Source x, uint batch, int line, int row) {
    int lines[SIDE], rows[SIDE];
    UNROLL for (int i = 0; i < SIDE; i++) {
        lines[i] = line * args->strides[0] + i * args->dilations[0] - args->pads[0];
        rows[i] = row * args->strides[1] + i * args->dilations[1] - args->pads[1];
    }
    Source image = x + position_offset(&args->x, batch, 0, 0, 0);
    UNROLL_ON_GPU for (int tap = 0; tap < TAPS; tap++) {
        const uint down = lines[tap / SIDE], across = rows[tap % SIDE];
        const uint at = min(down, args->input_size[0] - 1u) * (uint)args->x.strides[1] +
                        min(across, args->input_size[1] - 1u) * (uint)args->x.strides[2];
        uint word = 0;
        UNROLL for (int i = 0; i < INPUTS; i++) word += (uint)(image + axis_offset(args->x.feature, i))[at] << 8 * i;
        taps[tap] = down < args->input_size[0] && across < args->input_size[1] ? word : args->zero_word;
    }
}

// `from` is at the column's first tap. Returns what x's zero point adds to its sums.
INLINE uint keep_filter(local uint (*filters)[COLUMNS], uint column, global const uint *from, uint zero_word) {
    uint excess = 0;
    UNROLL_ON_GPU for (int tap = 0; tap < TAPS; tap++) {
        filters[tap][column] = from[tap * PANEL_WORDS];
        excess = dp4a(SRC, zero_word, I8, from[tap * PANEL_WORDS], excess);
    }
    return excess;
}

INLINE Pack finish_run(const uint *sums, const Finish *finishes, const StemArgs *args, Source residual, uint feature) {
    const int count = args->features - feature;
    Pack addends = zero_pack();
    if (HAS_RESIDUAL && IS_PACKED)
        addends = load_aligned(RESIDUAL, RUN, residual, axis_offset(args->residual.feature, feature));
    UNROLL for (int i = 0; i < (HAS_RESIDUAL && !IS_PACKED ? RUN : 0); i++) {
        const long at = axis_offset(args->residual.feature, feature + min(i, count - 1));
        pack_put(RESIDUAL, &addends, i, load_bits(RESIDUAL, residual, at));
    }
    ulong results[RUN];
    UNROLL for (int i = 0; i < RUN; i++) results[i] = finish_sum(sums[i], finishes[i], pack_get(RESIDUAL, &addends, i));
    Pack done = pack_of(DST, RUN, results);
    if (count < RUN) pack_truncate(DST, RUN, &done, count);
    return done;
}

INLINE void store_features(Target y, const StemArgs *args, uint feature, Pack done) {
    if (IS_PACKED) store_aligned(DST, RUN, y, axis_offset(args->y.feature, feature), done);
    UNROLL for (int i = 0; i < (IS_PACKED ? 0 : RUN); i++) {
        if (feature + i < args->written_features)
            store_bits(DST, y, axis_offset(args->y.feature, feature + i), pack_get(DST, &done, i));
    }
}

kernel GROUP_OF(ITEMS) void conv_stem(
    Source x, global const uint *panels, Target y, EPILOGUE_PARAMETERS, SPECIALIZABLE(StemArgs, args)
) {
    SPECIALIZE_EPILOGUE;
    SPECIALIZE(StemArgs, args);
    local uint filters[TAPS][COLUMNS] __attribute__((aligned(16)));
    local Finishes all;
    const uint item = get_local_id(0);
    uint tile = get_group_id(0);
    const uint first = take_digit(&tile, args.sets) * COLUMNS;
    const bool keeps_column = item < COLUMNS && first + item / RUN * RUN < args.features;
    const uint excess = keeps_column ? keep_filter(filters, item, panels + first * 2 * TAPS + item, args.zero_word) : 0;
    wait_for_earlier_kernels();
    const Finish finish = finish_load(bias, bias_at, post, min(first + item, args.features - 1));

    uint taps[ROWS][TAPS];
    long in_y[ROWS], in_residual[ROWS];
    UNROLL for (int r = 0; r < ROWS; r++) {
        // Items past the last position repeat it, and store nothing.
        uint batch = min((tile * ROWS + r) * ITEMS + item, args.positions - 1);
        const uint row = take_digit(&batch, args.output_size[1]), line = take_digit(&batch, args.output_size[0]);
        gather_taps(taps[r], &args, x, batch, line, row);
        in_y[r] = position_offset(&args.y, batch, 0, line, row);
        in_residual[r] = position_offset(&args.residual, batch, 0, line, row);
    }
    if (keeps_column) keep_finish(&all, item, finish, -excess);
    keep_table(&all, post);
    barrier(CLK_LOCAL_MEM_FENCE);
    let_next_kernel_start();

    ROLLED for (uint column = 0; column < min(args.written_features - first, (uint)COLUMNS); column += RUN) {
        Pack done[ROWS];
        UNROLL for (int r = 0; r < ROWS; r++) done[r] = zero_pack();
        if (first + column < args.features) {
            uint sums[ROWS][RUN], filter[RUN];
            UNROLL for (int r = 0; r < ROWS; r++) load_columns(sums[r], all.integer_biases, column);
            UNROLL_ON_GPU for (int tap = 0; tap < TAPS; tap++) {
                load_columns(filter, filters[tap], column);
                UNROLL for (int i = 0; i < ROWS * RUN; i++) {
                    sums[i / RUN][i % RUN] = dp4a(SRC, taps[i / RUN][tap], I8, filter[i % RUN], sums[i / RUN][i % RUN]);
                }
            }
            Finish finishes[RUN];
            load_finishes(finishes, &all, column);
            UNROLL for (int r = 0; r < ROWS; r++) {
                done[r] =
                    finish_run(sums[r], finishes, &args, residual + in_residual[r] * SIZE_OF(RESIDUAL), first + column);
            }
        }
        UNROLL for (int r = 0; r < ROWS; r++) {
            if ((tile * ROWS + r) * ITEMS + item < args.positions)
                store_features(y + in_y[r] * SIZE_OF(DST), &args, first + column, done[r]);
        }
    }
}
