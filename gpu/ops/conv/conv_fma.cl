// Float convolution as an implicit GEMM on the tiles of fma_tile.h: rows are output positions, and columns features.
//
// conv_fma.py lists the terms of each phase's sum in the order of the rule, so that k is just an index into that list
// and into the packed weights. A term is a uint2: its offset in x, and a bit for its tap along each axis, or NOWHERE
// if it only fills the list up. It stands for PIECE values of k: 4 where so many features lie side by side, or else 1.
// WRITES_PACKS promises `args.writes_packs`.
#include "conv_volume.h"
#include "epilogue.h"
#include "fma_tile.h"

#define TERMS (4 / PIECE)  // of a quad
#define K_LOADERS (4 * ITEMS / WIDTH)  // the values of k whose weights are loaded at once
#define WEIGHT_LOADS (DEPTH / K_LOADERS)
#define NOWHERE 0x80000000u

typedef struct {
    Volume x, y, residual;
    Divisor grid[3];  // the outputs of the largest phase
    Divisor group_tiles, groups, phases;
    int input_size[3], output_size[3], stride[3], output_step[3];
    uint positions, group_outputs, written_outputs;  // of a group, without and with tail lanes
    uint terms;  // of a group, over all phases
    uint weight_pitch;  // the float4 of one k
    uint writes_packs;  // whether four features lie side by side in y and in the residual
} FmaConvArgs;

typedef struct {
    int first_output[3], origin[3], dilation[3], taps[3];
    uint first_k, depth;
} Phase;

// A position's offset in x, the bits of its taps that fall outside, and its offsets in y (or NOWHERE) and the residual.
INLINE uint4 locate(const FmaConvArgs *args, global const Phase *phase, uint position) {
    bool exists = position < args->positions;
    int from[3], to[3];
    uint outside = 0;
    UNROLL for (int a = 2; a >= 0; a--) {
        const int index = take_digit(&position, args->grid[a]);
        from[a] = index * args->stride[a], to[a] = phase->first_output[a] + index * args->output_step[a];
        exists &= to[a] < args->output_size[a];
        ROLLED for (int tap = phase->taps[a] - 1; tap >= 0; tap--) {
            const uint at = from[a] + phase->origin[a] + tap * phase->dilation[a];
            outside = 2 * outside + (at >= args->input_size[a]);
        }
    }
    const uint in_x = position_offset(&args->x, position, from[0], from[1], from[2]);
    const uint in_y = position_offset(&args->y, position, to[0], to[1], to[2]);
    const uint in_residual = position_offset(&args->residual, position, to[0], to[1], to[2]);
    return exists ? (uint4)(in_x, outside | NOWHERE, in_y, in_residual) : (uint4)(0, ~0u, NOWHERE, 0);
}

INLINE void load_terms(uint2 *own, global const uint2 *from) {
    UNROLL for (int t = 0; t < STEPS * TERMS; t++) own[t] = from[t / TERMS * (16 / PIECE) + t % TERMS];
}

INLINE float4 load_quad(Source x, uint2 place, const uint2 *terms) {
    Pack pack = zero_pack();
    UNROLL for (int t = 0; t < TERMS; t++) {
        if (place.y & terms[t].y) continue;
        if (PIECE == 4) pack = load_aligned(SRC, 4, x, place.x + terms[t].x);
        else pack_put(SRC, &pack, t, load_bits(SRC, x, place.x + terms[t].x));
    }
    return quad_of(SRC, pack);
}

// Four features of one position, of which `count` exist.
INLINE Pack load_features(bool is_pack, Source data, uint at, const uint *offsets, int count) {
    if (is_pack) return count > 0 ? load_aligned(RESIDUAL, 4, data, at + offsets[0]) : zero_pack();
    Pack pack = zero_pack();
    UNROLL for (int j = 0; j < 4; j++) {
        if (j < count) pack_put(RESIDUAL, &pack, j, load_bits(RESIDUAL, data, at + offsets[j]));
    }
    return pack;
}

INLINE void store_features(bool is_pack, Target y, uint at, const uint *offsets, int count, Pack pack) {
    if (is_pack) {
        if (count > 0) store_aligned(DST, 4, y, at + offsets[0], pack);
        return;
    }
    UNROLL for (int j = 0; j < 4; j++) {
        if (j < count) store_bits(DST, y, at + offsets[j], pack_get(DST, &pack, j));
    }
}

INLINE void finish_tile(
    bool is_pack, const FmaConvArgs *args, const float *sums, local const uint2 *targets, uint group, uint first_column,
    Target y, Source bias, Source residual, PostTable post, BiasAt bias_at
) {
    UNROLL_ON_GPU for (int run = 0; run < COLUMNS; run += 4) {
        const uint column = first_column + own_columns(run);
        const uint feature = group * args->group_outputs + column;
        const int real = args->group_outputs - column, written = args->written_outputs - column;
        Finish finishes[4];
        uint in_y[4], in_residual[4];
        UNROLL for (int j = 0; j < 4; j++) {
            finishes[j] = finish_load(bias, bias_at, post, j < real ? feature + j : 0);
            in_y[j] = axis_offset(args->y.feature, feature + j);
            in_residual[j] = axis_offset(args->residual.feature, feature + j);
        }
        uint2 to[ROWS];
        Pack addends[ROWS];
        UNROLL_ON_GPU for (int i = 0; i < ROWS; i++) {
            to[i] = targets[own_row(i)];
            addends[i] =
                load_features(is_pack, residual, to[i].y, in_residual, HAS_RESIDUAL && to[i].x != NOWHERE ? real : 0);
        }
        UNROLL_ON_GPU for (int i = 0; i < ROWS; i++) {
            Pack done = zero_pack();
            UNROLL for (int j = 0; j < 4; j++) {
                const float sum = sums[i * COLUMNS + run + j];
                pack_put(DST, &done, j, finish_sum(sum, finishes[j], pack_get(RESIDUAL, addends + i, j)));
            }
            if (real < 4) pack_truncate(DST, 4, &done, real);
            store_features(is_pack, y, to[i].x, in_y, to[i].x != NOWHERE ? written : 0, done);
        }
    }
}

kernel GROUP_OF(ITEMS) void conv_fma(
    Source x, global const float4 *restrict weights, global const Phase *restrict phases,
    global const uint2 *restrict terms, Target y, EPILOGUE_PARAMETERS, SPECIALIZABLE(FmaConvArgs, args)
) {
    SPECIALIZE_EPILOGUE;
    SPECIALIZE(FmaConvArgs, args);
    local float4 inputs_stages[BUFFERS][STAGE(HEIGHT)], weights_stages[BUFFERS][STAGE(WIDTH)];
    local uint2 sources[HEIGHT], targets[HEIGHT];
    const uint item = get_local_id(0);
    uint number = get_group_id(0);
    const uint first_column = take_digit(&number, args.group_tiles) * WIDTH, group = take_digit(&number, args.groups);
    global const Phase *phase = phases + take_digit(&number, args.phases);
    ROLLED for (uint row = item; row < HEIGHT; row += ITEMS) {
        const uint4 place = locate(&args, phase, number * HEIGHT + row);
        sources[row] = place.lo, targets[row] = place.hi;
    }
    terms += group * args.terms + phase->first_k / PIECE + item % 4 * TERMS;
    const uint loaded_k = item / (WIDTH / 4), loaded_run = item % (WIDTH / 4), runs = (args.group_outputs + 3) / 4;
    weights +=
        (phase->first_k + loaded_k) * args.weight_pitch + group * runs + min(first_column / 4 + loaded_run, runs - 1);
    uint2 next_terms[STEPS * TERMS];
    load_terms(next_terms, terms);
    barrier(CLK_LOCAL_MEM_FENCE);

    uint2 places[LOADS(HEIGHT)];
    UNROLL for (int i = 0; i < LOADS(HEIGHT); i++) {
        places[i] = HEIGHT % LOADERS && loaded_row(i) >= HEIGHT ? (uint2)~0u : sources[loaded_row(i)];
    }
    float sums[ROWS * COLUMNS];
    UNROLL_ON_GPU for (int i = 0; i < ROWS * COLUMNS; i++) sums[i] = 0.0f;

    // Operands are loaded a stage ahead of their use, and terms two.
    float4 next_inputs[STEPS * LOADS(HEIGHT)], next_weights[WEIGHT_LOADS];
#define FETCH                                                                                                   \
    UNROLL_ON_GPU for (int i = 0; i < STEPS * LOADS(HEIGHT); i++) {                                             \
        next_inputs[i] = load_quad(x, places[i % LOADS(HEIGHT)], next_terms + i / LOADS(HEIGHT) * TERMS);       \
    }                                                                                                           \
    UNROLL for (int i = 0; i < WEIGHT_LOADS; i++) next_weights[i] = weights[i * K_LOADERS * args.weight_pitch]; \
    weights += DEPTH * args.weight_pitch, terms += DEPTH / PIECE;                                               \
    load_terms(next_terms, terms)
    FETCH;
    int left = phase->depth;
    uint buffer = 0;
    ROLLED do {
        put_quads(inputs_stages[buffer], HEIGHT, next_inputs);
        UNROLL for (int i = 0; i < WEIGHT_LOADS; i++) {
            weights_stages[buffer][start_of_k(WIDTH, loaded_k + i * K_LOADERS) / 4 + loaded_run] = next_weights[i];
        }
        // Below the barrier, compilers would move these loads past the arithmetic that should hide them.
        if ((left -= DEPTH) > 0) {
            FETCH;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        multiply_stage(sums, inputs_stages[buffer], weights_stages[buffer]);
        if (BUFFERS == 1) barrier(CLK_LOCAL_MEM_FENCE);
        buffer = BUFFERS - 1 - buffer;
    }
    while (left > 0);

    finish_tile(
        WRITES_PACKS || args.writes_packs, &args, sums, targets, group, first_column, y, bias, residual, post, bias_at
    );
}
