// Depthwise 2D convolution in which an item goes down a strip of outputs, ROWS wide, for WIDTH features. It keeps its
// weights in registers, and adds each line of inputs to all the LIVE lines of outputs that it reaches:
//
//     input lines of step n  x  lines 0 ... of the filter       ->  sums[0], of output line n
//                            x  lines STRIDE ... of the filter  ->  sums[1], of output line n - 1
//                            x  the last lines                  ->  sums[LIVE - 1], which is then finished
//
//   SRC, and the macros of epilogue.h
//   TAPS, STRIDE   along y and x alike
//   DEPTH          the steps whose loads are in flight together
//   X_STEP         the input's step along x if that is a usual block size, and otherwise 0
//   HOPPER         the products run on tensor cores, as in mma_diagonal.h; ROWS is even, and near_shift is 2
#include "conv_volume.h"
#include "conv_strips_multiply.h"
#include "rounded_pack.h"

#define ITEMS 128
#define LIVE ((TAPS + STRIDE - 1) / STRIDE)
#define COLUMNS ((ROWS - 1) * STRIDE + TAPS)
#define LINE_SUMS (ROWS * WIDTH)

// A tile is WIDTH features. Neighbouring items take the 2^near_shift tiles that lie side by side in memory.
typedef struct {
    Volume x, y, residual;
    Divisor tile_groups, strips_across, strips_down;
    int input_size[2], output_size[2], pads[2];
    uint batches, tiles, written_tiles, near_shift, strip_lines;
    uint zero_word;  // the zero point in each element of a word
} StripArgs;

// An item's share of the output.
typedef struct {
    int top, left, lines, rows;  // `lines` is 0 for an item with no outputs
    long in_x, in_y, in_residual;  // of its first input, which may lie in the pads, and of its first output
    bool is_tail;
} Strip;

// As `finish_sum`, for neighbours.
INLINE Pack finish_pack(const Sum *sums, const Finish *finishes, Pack addends) {
#if INTEGER_SUM
    ulong each[WIDTH];
    UNROLL for (int j = 0; j < WIDTH; j++) each[j] = finish_sum(sums[j], finishes[j], pack_get(RESIDUAL, &addends, j));
    return pack_of(DST, WIDTH, each);
#else
    float each[WIDTH];
    UNROLL for (int j = 0; j < WIDTH; j++) {
        Post post = finishes[j].post;
        post.residual = to_float(RESIDUAL, pack_get(RESIDUAL, &addends, j));
        const float biased = sums[j] + finishes[j].float_bias;
        each[j] = POST_CHAIN(biased, post);
    }
    return rounded_pack(DST, WIDTH, each);
#endif
}

INLINE void finish_line(
    const StripArgs *args, Strip strip, int line, const Sum *sums, const Finish *finishes, Source residual, Target y
) {
    if ((uint)line >= (uint)strip.lines) return;
    UNROLL_ON_GPU for (int i = 0; i < ROWS; i++) {
        if (i >= strip.rows) continue;
        const long addend = strip.in_residual + line * args->residual.strides[1] + i * args->residual.strides[2];
        const Pack addends = HAS_RESIDUAL ? load_aligned(RESIDUAL, WIDTH, residual, addend) : zero_pack();
        const Pack done = strip.is_tail ? zero_pack() : finish_pack(sums + i * WIDTH, finishes, addends);
        store_aligned(DST, WIDTH, y, strip.in_y + line * args->y.strides[1] + i * args->y.strides[2], done);
    }
}

#if HOPPER
// One line of sums without tensor cores, which spread an input that is not finite to other features.
INLINE void sum_alone(const StripArgs *args, Strip strip, int line, float *sums, Source x, global const float *panel) {
    ROLLED for (int own = 0; own < LINE_SUMS; own++) {
        float sum = 0.0f;
        ROLLED for (int tap = 0; tap < TAPS * TAPS; tap++) {
            const int down = line * STRIDE + tap / TAPS, across = own / WIDTH * STRIDE + tap % TAPS;
            const bool is_inside = (uint)(strip.top + down) < (uint)args->input_size[0] &&
                                   (uint)(strip.left + across) < (uint)args->input_size[1];
            const long at = strip.in_x + down * args->x.strides[1] + across * args->x.strides[2] + own % WIDTH;
            const HopperFactor a = hopper_factor(SRC, is_inside ? to_float(SRC, load_bits(SRC, x, at)) : 0.0f);
            const HopperFactor b = hopper_factor(SRC, panel[tap * WIDTH + own % WIDTH]);
            sum = hopper_add(SRC, 1, &a, &b, sum);
        }
        UNROLL_ON_GPU for (int i = 0; i < LINE_SUMS; i++) sums[i] = i == own ? sum : sums[i];
    }
}
#endif

// The input lines of one step, of which those from `count` on are not needed.
INLINE void load_step(const StripArgs *args, Strip strip, int step, int count, Pack *inputs, Source x) {
    UNROLL_ON_GPU for (int s = 0; s < STRIDE; s++) {
        const int line = step * STRIDE + s;
        const bool is_inside = line < count && (uint)(strip.top + line) < (uint)args->input_size[0];
        global const uchar *start = x + (strip.in_x + line * args->x.strides[1]) * SIZE_OF(SRC);
        UNROLL_ON_GPU for (int column = 0; column < COLUMNS; column++) {
            Pack input = zero_pack();
            if (INTEGER_SUM) input.words[0] = args->zero_word;
            if (is_inside & (uint)(strip.left + column) < (uint)args->input_size[1])
                input = load_aligned(SRC, WIDTH, start, column * (X_STEP ? X_STEP : args->x.strides[2]));
            inputs[s * COLUMNS + column] = input;
        }
    }
}

INLINE void add_step(Sum *sums, const Pack *inputs, const FilterLine *filter) {
    UNROLL_ON_GPU for (int i = LIVE * LINE_SUMS - 1; i >= LINE_SUMS; i--) sums[i] = sums[i - LINE_SUMS];
    UNROLL_ON_GPU for (int i = 0; i < LINE_SUMS; i++) sums[i] = 0;
    UNROLL_ON_GPU for (int part = 0; part < STRIDE * PARTS; part++) {
        UNROLL_ON_GPU for (int k = 0; k < LIVE; k++) {
            const int s = part / PARTS, line = k * STRIDE + s;
            if (line < TAPS) add_part(sums + k * LINE_SUMS, inputs + s * COLUMNS, filter + line, part % PARTS);
        }
    }
}

kernel GROUP_OF(ITEMS) void conv_strips(
    Source x, global const float *restrict panels, Target y, EPILOGUE_PARAMETERS, SPECIALIZABLE(StripArgs, args)
) {
    SPECIALIZE_EPILOGUE;
    SPECIALIZE(StripArgs, args);
#ifdef POST_TABLE_ENTRY
    local float table[256];
    post_fill_table(table, post);
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    const uint item = get_local_id(0);
    uint batch = get_group_id(0);
    const uint own_tile =
        (take_digit(&batch, args.tile_groups) << args.near_shift) + (item & ((1 << args.near_shift) - 1));
    batch = batch * (ITEMS >> args.near_shift) + (item >> args.near_shift);
    const int first_row = take_digit(&batch, args.strips_across) * ROWS;
    const int first_line = take_digit(&batch, args.strips_down) * args.strip_lines;
    const uint tile = min(own_tile, args.tiles - 1);

    Strip strip;
    strip.top = first_line * STRIDE - args.pads[0], strip.left = first_row * STRIDE - args.pads[1];
    const bool exists = batch < args.batches && own_tile < args.written_tiles;
    strip.lines = exists ? min((int)args.strip_lines, args.output_size[0] - first_line) : 0;
    strip.rows = args.output_size[1] - first_row;
    strip.in_x = position_offset(&args.x, batch, 0, strip.top, strip.left) + axis_offset(args.x.feature, tile * WIDTH);
    strip.in_y =
        position_offset(&args.y, batch, 0, first_line, first_row) + axis_offset(args.y.feature, own_tile * WIDTH);
    strip.in_residual = position_offset(&args.residual, batch, 0, first_line, first_row) +
                        axis_offset(args.residual.feature, tile * WIDTH);
    strip.is_tail = own_tile >= args.tiles;

    const int input_lines = exists ? (strip.lines - 1) * STRIDE + TAPS : 0;
    Pack inputs[DEPTH][STRIDE * COLUMNS];
    UNROLL_ON_GPU for (int d = 0; d < DEPTH; d++) load_step(&args, strip, d, input_lines, inputs[d], x);

    global const float *panel = panels + tile * (TAPS * TAPS * WIDTH);
    FilterLine filter[TAPS];
    UNROLL_ON_GPU for (int line = 0; line < TAPS; line++) load_filter_line(filter + line, panel + line * TAPS * WIDTH);
    Finish finishes[WIDTH];
    UNROLL for (int j = 0; j < WIDTH; j++) finishes[j] = finish_load(bias, bias_at, post, tile * WIDTH + j);
#ifdef POST_TABLE_ENTRY
    UNROLL for (int j = 0; j < WIDTH; j++) finishes[j].post.table = table;
#endif
#if INTEGER_SUM
    UNROLL for (int j = 0; j < WIDTH; j++) finishes[j].integer_bias -= sum_of_zero_points(args.zero_word, filter, j);
#endif

    Sum sums[LIVE * LINE_SUMS], *finished = sums + (LIVE - 1) * LINE_SUMS, all = 0;
    UNROLL_ON_GPU for (int i = 0; i < LIVE * LINE_SUMS; i++) sums[i] = 0;
    // All items take the same steps, since a tensor core needs the whole warp.
    ROLLED for (int first = 0; first < args.strip_lines + LIVE - 1; first += DEPTH) {
        UNROLL_ON_GPU for (int d = 0; d < DEPTH; d++) {
            add_step(sums, inputs[d], filter);
            load_step(&args, strip, first + d + DEPTH, input_lines, inputs[d], x);
            UNROLL_ON_GPU for (int i = 0; i < (HOPPER ? LINE_SUMS : 0); i++) all += finished[i];
            finish_line(&args, strip, first + d - (LIVE - 1), finished, finishes, residual, y);
        }
    }
#if HOPPER
    // Any NaN may have come from another feature. The output never shares memory with an input, so this can start over.
    ROLLED for (int line = 0; line < (all == all ? 0 : strip.lines); line++) {
        sum_alone(&args, strip, line, finished, x, panel);
        finish_line(&args, strip, line, finished, finishes, residual, y);
    }
#endif
}
