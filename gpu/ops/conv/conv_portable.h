// What the portable convolution kernels share; conv_portable.py makes the tables.
//
// A work-group stays in one phase. It takes k in steps: DEPTH features of one block at one tap. Output features come
// in tiles of WIDTH, and the tiles of a set read the same inputs. But for conv_dot.cl, integers are summed as floats,
// which is exact for 256 products at a time.
#include "epilogue.h"
#include "conv_volume.h"

#define ITEMS 128
#define EXACT_STEPS (256 / DEPTH)
#define PIECE (INPUTS * SIZE_OF(SRC) < 16 ? INPUTS : 16 / SIZE_OF(SRC))  // the features in one load
#define INPUT_WORDS ((INPUTS * SIZE_OF(SRC) + 3) / 4)

// A GPU's program is built for the ways of access that matter to its speed. A CPU's asks its arguments, and so needs
// fewer builds.
#if !IS_GPU
#define READS_PIECES (args->reads_pieces)
#define IS_REGULAR 0
#endif
#define WRITES_PACKS (IS_REGULAR || args->writes_packs)
#define HAS_TAILS (!IS_REGULAR && args->has_tails)

typedef struct {
    Volume x, y, residual;
    Divisor grid[3];  // the outputs of the largest phase
    Divisor tile_groups, phases, set_tiles;
    int input_size[3], output_size[3], stride[3], output_step[3];
    uint batches, positions, features, written_features;  // positions count over the batch and its tail lanes
    uint set_outputs, tiles, group_inputs, blocks, kernel_taps;
    uint zero_word;  // the zero point in each element of a word
    float zero_float;  // what `input_value` subtracts
    uint near_shift, reads_pieces, writes_packs, residual_has_packs, has_tails;
} ConvArgs;

typedef struct {
    int first_output[3];
    uint first_tap, taps;
} Phase;

typedef struct {
    long offset;  // in x, from a Reader's
    int shift[3];
    uint number;  // in the kernel
} Tap;

#define CONV_PARAMETERS                                                                                      \
    Source x, global const float4 *restrict panels, global const long *restrict feature_offsets,             \
        global const Phase *restrict phases, global const Tap *restrict taps, Target y, EPILOGUE_PARAMETERS, \
        SPECIALIZABLE(ConvArgs, args)

// Takes an item's tile off its work-group's number.
INLINE uint near_tile(const ConvArgs *args, uint *group, uint near_shift) {
    return (take_digit(group, args->tile_groups) << near_shift) + (get_local_id(0) & ((1 << near_shift) - 1));
}

// An output position.
typedef struct {
    uint batch;
    int in_phase[3], at[3];
    bool exists;
} Place;

INLINE Place place_of(const ConvArgs *args, Phase phase, uint position) {
    Place place;
    place.exists = position < args->positions;
    UNROLL for (int a = 2; a >= 0; a--) {
        place.in_phase[a] = take_digit(&position, args->grid[a]);
        place.at[a] = phase.first_output[a] + place.in_phase[a] * args->output_step[a];
        place.exists &= place.at[a] < args->output_size[a];
    }
    place.batch = position;
    return place;
}

// Where an output's taps are measured from.
typedef struct {
    long offset;
    int at[3];
} Reader;

INLINE Reader reader_of(const ConvArgs *args, Place place) {
    Reader reader;
    UNROLL for (int a = 0; a < 3; a++) reader.at[a] = place.in_phase[a] * args->stride[a];
    reader.offset = position_offset(&args->x, place.batch, reader.at[0], reader.at[1], reader.at[2]);
    if (!place.exists || place.batch >= args->batches) reader.at[0] = -(1 << 30);
    return reader;
}

// INPUTS features as they are stored.
typedef struct {
    uint words[INPUT_WORDS];
} Inputs;

INLINE bool is_inside_along(const ConvArgs *args, Reader reader, Tap tap, int axis) {
    return (uint)(reader.at[axis] + tap.shift[axis]) < (uint)args->input_size[axis];
}

// `offsets` holds each feature's from `at`, and repeats a real one in the place of one that is missing.
INLINE Inputs load_position(const ConvArgs *args, Source x, global const long *offsets, long at, bool inside) {
    Inputs inputs;
    UNROLL for (int w = 0; w < INPUT_WORDS; w++) inputs.words[w] = INTEGER_SUM && !inside ? args->zero_word : 0;
    if (READS_PIECES) {
        UNROLL for (int first = 0; first < INPUTS; first += PIECE) {
            const long offset = offsets[first];
            if (inside) {
                const Pack piece = load_aligned(SRC, PIECE, x, at + offset);
                UNROLL for (int w = 0; w < min(INPUT_WORDS, 4); w++) {
                    inputs.words[first * SIZE_OF(SRC) / 4 + w] = piece.words[w];
                }
            }
        }
    } else {
        UNROLL for (int i = 0; i < INPUTS; i++) {
            const long offset = offsets[i];
            const uint bits = inside ? load_bits(SRC, x, at + offset) : 0;
            inputs.words[i * SIZE_OF(SRC) / 4] |= bits << (i * SIZE_OF(SRC) % 4 * 8);
        }
    }
    return inputs;
}

INLINE Inputs load_inputs(const ConvArgs *args, Source x, global const long *offsets, Reader reader, Tap tap) {
    bool inside = true;
    UNROLL for (int a = 0; a < 3; a++) inside &= is_inside_along(args, reader, tap, a);
    return load_position(args, x, offsets, reader.offset + tap.offset, inside);
}

// A weight of zero cancels any integer, but not a float that is infinite or NaN.
INLINE void clear_missing(Inputs *inputs, int count) {
    if (INTEGER_SUM || count >= INPUTS) return;
    UNROLL for (int w = 0; w < INPUT_WORDS; w++) {
        const int bytes = count * SIZE_OF(SRC) - 4 * w;
        inputs->words[w] &= bytes >= 4 ? ~0u : bytes == 2 ? 0xFFFFu : 0u;
    }
}

INLINE float input_value(const ConvArgs *args, const Inputs *inputs, int i) {
    const uint bits = low_bits(SRC, inputs->words[i * SIZE_OF(SRC) / 4] >> (i * SIZE_OF(SRC) % 4 * 8));
    if (INTEGER_SUM) return as_float((as_uint(ROUNDER) | (SRC == I8 ? 0x80u : 0u)) ^ bits) - args->zero_float;
    return to_float(SRC, bits);
}

INLINE void unpack4(float *values, float4 vector) {
    values[0] = vector.x, values[1] = vector.y, values[2] = vector.z, values[3] = vector.w;
}

// Moves n float sums of integers into their totals.
INLINE void settle(int n, Sum *totals, float *sums) {
    UNROLL_ON_GPU for (int i = 0; i < n; i++) {
        totals[i] += (int)sums[i];
        sums[i] = 0.0f;
    }
}

// RUN neighbouring output features.
typedef struct {
    uint first;
    int real, written;  // counts; the run with the last feature also writes tail lanes
    bool has_more_tails;
    long in_y[RUN], in_residual[RUN];  // just the first counts where the run is one pack
    Finish finishes[RUN];
} Run;

INLINE Run run_of(const ConvArgs *args, uint set, uint within, Source bias, BiasAt bias_at, PostTable post) {
    Run run;
    run.first = set * args->set_outputs + within;
    run.real = clamp((int)(args->set_outputs - within), 0, RUN);
    const bool is_last = run.real && run.first + run.real == args->features;
    run.written = is_last ? min(args->written_features - run.first, (uint)RUN) : run.real;
    run.has_more_tails = is_last && run.first + RUN < args->written_features;
    UNROLL for (int i = 0; i < RUN; i++) {
        run.in_y[i] = axis_offset(args->y.feature, run.first + i);
        run.in_residual[i] = axis_offset(args->residual.feature, run.first + i);
        run.finishes[i] = finish_load(bias, bias_at, post, min(run.first + i, args->features - 1));
    }
    return run;
}

// Where a Place lies in the output and in the residual.
typedef struct {
    long in_y, in_residual;
    bool exists, is_tail;
} Spot;

INLINE Spot spot_of(const ConvArgs *args, Place place) {
    const Spot spot = {
        position_offset(&args->y, place.batch, place.at[0], place.at[1], place.at[2]),
        position_offset(&args->residual, place.batch, place.at[0], place.at[1], place.at[2]),
        place.exists,
        place.batch >= args->batches,
    };
    return spot;
}

INLINE Pack load_residual(const ConvArgs *args, Source residual, Spot spot, const Run *run, int count) {
    if (args->residual_has_packs && count)
        return load_aligned(RESIDUAL, RUN, residual, spot.in_residual + run->in_residual[0]);
    Pack pack = zero_pack();
    UNROLL for (int i = 0; i < RUN; i++) {
        if (i < count)
            pack_put(RESIDUAL, &pack, i, load_bits(RESIDUAL, residual, spot.in_residual + run->in_residual[i]));
    }
    return pack;
}

// `totals` count only for integers.
INLINE void finish_run(
    const ConvArgs *args, Target y, Source residual, Spot spot, const Run *run, const Sum *totals, const float *sums
) {
    if (!spot.exists || !run->written) return;
    const int real = spot.is_tail ? 0 : run->real;
    const Pack addends = HAS_RESIDUAL ? load_residual(args, residual, spot, run, real) : zero_pack();
    Pack done = zero_pack();
    UNROLL for (int i = 0; i < RUN; i++) {
        const Sum sum = INTEGER_SUM ? totals[i] + (int)sums[i] : (Sum)sums[i];
        pack_put(DST, &done, i, finish_sum(sum, run->finishes[i], pack_get(RESIDUAL, &addends, i)));
    }
    if (HAS_TAILS) pack_truncate(DST, RUN, &done, real);
    if (WRITES_PACKS) {
        store_aligned(DST, RUN, y, spot.in_y + run->in_y[0], done);
    } else {
        UNROLL for (int i = 0; i < RUN; i++) {
            if (i < run->written) store_bits(DST, y, spot.in_y + run->in_y[i], pack_get(DST, &done, i));
        }
    }
    if (!HAS_TAILS || !run->has_more_tails) return;
    const uint step = WRITES_PACKS ? RUN : 1;
    ROLLED for (uint tail = run->first + RUN; tail < args->written_features; tail += step) {
        const long at = spot.in_y + axis_offset(args->y.feature, tail);
        if (WRITES_PACKS) store_aligned(DST, RUN, y, at, zero_pack());
        else store_bits(DST, y, at, 0);
    }
}
