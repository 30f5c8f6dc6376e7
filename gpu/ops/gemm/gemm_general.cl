// Any layout, at any size: an item works out whole outputs, one element of each operand at a time.
#include "gemm.h"
#include "gemm_int8.h"
#include "hopper.h"

// These come in a buffer: as arguments they would pass the 1,024 bytes that OpenCL promises.
typedef struct {
    Placement a, weights, scales, zeros, bias, residual, y;
} Placements;

typedef struct {
    Index shape, written;
    Offsets offsets;
    long count, depth, group_size;
    int zero_point, post_follows_rows;
} GeneralGemmArgs;

INLINE long element_offset(Placement matrix, Index index) { return offset_of(&matrix, &index); }

// Of the first element in a row, without what the column axis adds.
INLINE long row_offset(Placement matrix, Index index, long row) {
    index.at[MAX_RANK - 2] = row, index.at[MAX_RANK - 1] = -matrix.axes[MAX_RANK - 1].lower;
    return offset_of(&matrix, &index);
}

#define ELEMENT(dtype, name, column) \
    load_bits(dtype, name, name##_row + axis_offset(places->name.axes[MAX_RANK - 1], column))

kernel GROUP_OF(GROUP) void gemm_general(
    GEMM_BUFFERS, SPECIALIZABLE(GeneralGemmArgs, args), global const Placements *restrict places
) {
    SPECIALIZE(GeneralGemmArgs, args);
    for (long flat = get_global_id(0); flat < args.count; flat += get_global_size(0)) {
        Index index = unflatten(flat, &args.written);
        const long row = index.at[MAX_RANK - 2], column = index.at[MAX_RANK - 1];
        const long at = element_offset(places->y, index);
        bool is_zero = !is_inside(&index, &args.shape);
        if (offsets) {
            uint expert = 0;
            while (expert < args.offsets.count && offset_at(offsets, args.offsets, expert) <= row) expert++;
            index.at[MAX_RANK - 3] = expert, is_zero = expert == args.offsets.count;
        }
        if (is_zero) {
            store_bits(DST, y, at, 0);
            continue;
        }
        const long a_row = row_offset(places->a, index, row), weights_row = row_offset(places->weights, index, column);
        const long scales_row = row_offset(places->scales, index, column);
        const long zeros_row = row_offset(places->zeros, index, column);

        float total = 0.0f, scale = 1.0f;
        int sum = 0, zero = 0;
        long group = 0, left = 0;
#if ARITHMETIC == HOPPER
        HopperFactor xs[16], ws[16];
#elif ARITHMETIC == INT8
        float own_scale;
#endif
        for (long k = 0; k < args.depth; k++) {
            if (CODE_BITS && left == 0) {
                if (scales) scale = to_float(SCALE_TYPE, ELEMENT(SCALE_TYPE, scales, group));
                zero = unsigned_code(zeros ? ELEMENT(U8, zeros, group) : 0);
                group++, left = args.group_size;
            }
            left--;
            const ulong x = ELEMENT(A_TYPE, a, k), w = ELEMENT(W_TYPE, weights, CODE_BITS == 4 ? k / 2 : k);
            const int step = (int)unsigned_code(CODE_BITS == 4 ? w >> k % 2 * 4 : w) - zero;
            const float weight = CODE_BITS ? post_round_to(step * scale, A_TYPE) : to_float(W_TYPE, w);
#if ARITHMETIC == FMA
            total = fma(to_float(A_TYPE, x), weight, total);
#elif ARITHMETIC == HOPPER
            xs[k % 16] = hopper_factor(A_TYPE, to_float(A_TYPE, x)), ws[k % 16] = hopper_factor(A_TYPE, weight);
            if (k % 16 == 15 || k + 1 == args.depth) {
                for (int i = k % 16 + 1; i < 16; i++) xs[i] = ws[i] = hopper_factor(A_TYPE, 0.0f);
                total = hopper_add(A_TYPE, 16, xs, ws, total);
            }
#elif ARITHMETIC == INT8
            if (k % RUN == 0) {
                uint largest = 0;
                for (long i = k; i < min(k + RUN, args.depth); i++)
                    largest = max(largest, magnitude_bits(to_float(A_TYPE, ELEMENT(A_TYPE, a, i))));
                own_scale = run_scale(largest);
            }
            sum += run_code(to_float(A_TYPE, x), own_scale) * step;
            if (k % RUN == RUN - 1 || k + 1 == args.depth) total = fma((float)sum, own_scale * scale, total), sum = 0;
#else
            sum += ((int)to_integer(A_TYPE, x) - args.zero_point) * step;
            if (ARITHMETIC == SCALED && left == 0) total = fma((float)sum, scale, total), sum = 0;
#endif
        }
        Finish finish;
        finish.post = post_load(post, args.post_follows_rows ? row : column);
        set_bias(&finish, bias ? load_bits(BIAS_TYPE, bias, element_offset(places->bias, index)) : 0);
        const ulong addend = HAS_RESIDUAL ? load_bits(RESIDUAL, residual, element_offset(places->residual, index)) : 0;
        store_bits(DST, y, at, finish_sum(sum_of(INTEGER_SUM ? as_uint(sum) : as_uint(total)), finish, addend));
    }
}
