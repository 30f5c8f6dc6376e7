// accumulate="int8" for one row, in one launch. Each work-group quantizes the row into local memory, while its first
// weights are on their way, and then takes tiles of WIDTH columns in turn. In a round, each item multiplies one run of
// OWN columns, and then one item for each column adds that round's runs.
//
// ROUND is the number of runs in a round. gemm_int8_operands.h has the other macros, and the form of a run.
#include "gemm_int8_operands.h"
#include "gemm_store.h"

#define LONGEST_ROW 16384
#define OWN 4
#define WIDTH (GROUP / ROUND * OWN)
#define PART 16  // of a round, whose terms are loaded at once
#define PITCH (ROUND + 2)

// Codes of activations are at most 127, so a usual scale needs no clamp, and divides as in post_quantize_to_bits.
INLINE float quantize_run(uint *codes, const float *x) {
    uint largest = 0;
    UNROLL for (int i = 0; i < RUN; i++) largest = max(largest, magnitude_bits(x[i]));
    const float scale = run_scale(largest), reciprocal = divide(1.0f, scale);
    if (scale > 0x1p-60f && scale < 0x1p60f) {
        UNROLL for (int i = 0; i < RUN; i++) {
            const float estimate = x[i] * reciprocal;
            codes[i] = as_uint(fma(fma(-estimate, scale, x[i]), reciprocal, estimate) + ROUNDER);
        }
    } else {
        UNROLL for (int i = 0; i < RUN; i++) codes[i] = run_code(x[i], scale);
    }
    return scale;
}

// Of sixteen codes.
INLINE uint4 bytes_of(const uint *codes) {
    const int step = CODE_BITS == 4 ? 2 : 1, second = CODE_BITS == 4 ? 1 : 4;
#define WORD(i) as_uint((uchar4)(codes[i], codes[i + step], codes[i + 2 * step], codes[i + 3 * step]))
    return (uint4)(WORD(0), WORD(second), WORD(8), WORD(8 + second));
}

INLINE void load_run_of_row(float *x, const GemmArgs *args, Source a, uint run) {
    const long at = args->a.base + run * RUN;
    const int count = args->depth - run * RUN;
    if (count >= RUN && is_aligned(A_TYPE, 8, at)) {
        UNROLL for (int part = 0; part < RUN; part += 8) {
            const Pack pack = load_aligned(A_TYPE, 8, a, at + part);
            UNROLL for (int i = 0; i < 8; i++) x[part + i] = to_float(A_TYPE, pack_get(A_TYPE, &pack, i));
        }
    } else {
        UNROLL for (int i = 0; i < RUN; i++) x[i] = i < count ? to_float(A_TYPE, load_bits(A_TYPE, a, at + i)) : 0.0f;
    }
}

kernel GROUP_OF(GROUP) void gemm_int8_row(GEMM_BUFFERS, SPECIALIZABLE(GemmArgs, args)) {
    SPECIALIZE(GemmArgs, args);
    local uint4 halves[2][LONGEST_ROW / RUN];
    local uint2 summaries[LONGEST_ROW / RUN];
    local float2 terms[WIDTH * PITCH] __attribute__((aligned(16)));
    const uint item = get_local_id(0), lane = item % ROUND, first_column = item / ROUND * OWN;
    const uint runs = runs_of(&args), stride = get_num_groups(0) * WIDTH;
    const Tile tile = {{0}, 0, 1, 0, false};

    uint4 next[OWN][2];
    uint next_scales[OWN], next_zeros[OWN];
#define FETCH(column, run)                                                                                \
    if ((column) < args.columns && (run) < runs) {                                                        \
        const uint group = quotient((run) * RUN, args.group_size);                                        \
        UNROLL for (int j = 0; j < OWN; j++) {                                                            \
            const uint own = min((column) + first_column + j, args.columns - 1);                          \
            Source from = weights + matrix_offset(&args.weights, &tile, own, 0);                          \
            UNROLL for (int v = 0; v < CODE_BITS / 4; v++) next[j][v] =                                   \
                load_weight_vector(&args, from, (run) * (CODE_BITS / 4) + v);                             \
            const QParams qparams =                                                                       \
                load_qparams(&args, qparams_row(&args, &tile, own), group, scales, CORRECTS ? zeros : 0); \
            next_scales[j] = qparams.scale, next_zeros[j] = qparams.zero;                                 \
        }                                                                                                 \
    }
    uint column = get_group_id(0) * WIDTH, first = 0;
    float x[RUN];
    if (item < runs) load_run_of_row(x, &args, a, item);
    FETCH(column, lane)

    ROLLED for (uint run = item; run < runs; run += GROUP) {
        uint codes[RUN];
        const float scale = quantize_run(codes, x);
        if (run + GROUP < runs) load_run_of_row(x, &args, a, run + GROUP);
        const uint4 low = bytes_of(codes), high = bytes_of(codes + 16);
        halves[0][run] = low, halves[1][run] = high;
        summaries[run] = (uint2)(as_uint(scale), CORRECTS ? -dot_16(high, 0x01010101, dot_16(low, 0x01010101, 0)) : 0);
    }

    float total = 0.0f;
    ROLLED do {
        barrier(CLK_LOCAL_MEM_FENCE);
        const uint run = first + lane;
        const bool is_last = first + ROUND >= runs;
        float2 own_terms[OWN];
        UNROLL for (int j = 0; j < OWN; j++) own_terms[j] = 0.0f;
        if (run < runs) {
            const uint4 low = halves[0][run], high = halves[1][run];
            const uint2 summary = summaries[run];
            UNROLL for (int j = 0; j < OWN; j++) {
                uint sum = SUM_ORIGIN + (CORRECTS ? zero_point_of(next_zeros[j]) * summary.y : 0);
                sum = dot_16(low, CODE_BITS == 4 ? split_nibbles(next[j][0].lo) : next[j][0], sum);
                sum = dot_16(high, CODE_BITS == 4 ? split_nibbles(next[j][0].hi) : next[j][1], sum);
                own_terms[j] = (float2)(run_sum(sum), as_float(summary.x) * to_float(SCALE_TYPE, next_scales[j]));
            }
        }
        const uint next_column = is_last ? column + stride : column, next_first = is_last ? 0 : first + ROUND;
        FETCH(next_column, next_first + lane)
        UNROLL for (int j = 0; j < OWN; j++) terms[(first_column + j) * PITCH + lane] = own_terms[j];
        barrier(CLK_LOCAL_MEM_FENCE);

        if (item < WIDTH) {
            Columns own = columns_at(1, &args, &tile, column + item, bias, post);
            const Pack addend = load_residual(1, &own, &args, &tile, 0, residual);
            // Terms past the last run are zeros, which can change only the sign of a zero.
            ROLLED for (uint part = 0; part < min(runs - first, (uint)ROUND); part += PART) {
                UNROLL for (int i = 0; i < PART; i += 2) {
                    const float4 two = *(local const float4 *)(terms + item * PITCH + part + i);
                    total = fma(two.z, two.w, fma(two.x, two.y, total));
                }
            }
            const uint bits = as_uint(total);
            if (is_last) store_columns(1, &own, &args, 0, &bits, addend, bias, y), total = 0.0f;
        }
        column = next_column, first = next_first;
    }
    while (column < args.columns);
}
