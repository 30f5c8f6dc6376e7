// A lane's accumulators on tensor cores: its j-th row, of HEIGHT / 4, by its four columns.
//
// Tensor cores multiply bytes as they are stored, so zero points come off afterwards:
//     sum of (a - za) (w - zw) = sum of a w - za * sum of w - zw * (sum of a - za * length).
// With COLUMN_SUMS, lanes add up the w that they hold. With ROW_SUMS, a third strip of ones adds up the a.
#include "gemm_fragments.h"

#define MMA_A WEIGHT_OPERAND
#define MMA_B A_TYPE
#include "async_copy.h"
#include "mma_sm90.h"

#define STRIPS (2 + ROW_SUMS)
#define ONES 0x01010101u

typedef struct {
    uint strips[STRIPS][HEIGHT / 2], columns[4], whole_columns[4];
    float totals[MANY_GROUPS ? HEIGHT : 1];  // of the earlier groups
    QParams qparams[4];
    QParamsRow qparams_rows[4];
    global const uchar *scales, *zeros;
    uint group, group_end;
} Accumulators;

INLINE void pin_sums(int height, Accumulators *sums) {
    UNROLL for (int strip = 0; strip < STRIPS; strip++) pin_registers(height / 2, sums->strips[strip]);
}

INLINE void start_group(Accumulators *sums, const GemmArgs *args) {
    UNROLL for (int i = 0; i < STRIPS * HEIGHT / 2; i++) sums->strips[i % STRIPS][i / STRIPS] = 0;
    UNROLL for (int i = 0; i < 4; i++) {
        sums->columns[i] = 0;
        if (IS_EXACT && sums->group_end < args->depth)
            sums->qparams[i] = load_qparams(args, sums->qparams_rows[i], sums->group, sums->scales, sums->zeros);
    }
    sums->group++, sums->group_end += args->group_size.value;
}

INLINE void start_sums(
    Accumulators *sums, const GemmArgs *args, const Tile *tile, uint column, Source scales, Source zeros
) {
    UNROLL for (int i = 0; i < 4; i++) sums->qparams_rows[i] = qparams_row(args, tile, column + i);
    UNROLL for (int i = 0; i < (MANY_GROUPS ? HEIGHT : 0); i++) sums->totals[i] = 0.0f;
    sums->scales = scales, sums->zeros = zeros, sums->group = sums->group_end = 0;
    start_group(sums, args);
}

// `fragment` is one step of both strips.
INLINE void add_to_columns(Accumulators *sums, const uint *fragment) {
    UNROLL for (int i = 0; i < (COLUMN_SUMS ? 8 : 0); i++) sums->columns[i / 4 * 2 + i % 2] =
        dp4a(MMA_A, fragment[i], U8, ONES, sums->columns[i / 4 * 2 + i % 2]);
}

// Four lanes share each column. The whole work-group must call this.
INLINE void gather_columns(Accumulators *sums, Exchange exchange) {
    UNROLL for (int i = 0; i < (COLUMN_SUMS ? 8 : 0); i++) {
        const uint part = i % 2 ? sums->whole_columns[i / 2] : sums->columns[i / 2];
        sums->whole_columns[i / 2] = part + shuffle_from(part, get_local_id(0) % WARP ^ (1 + i % 2), exchange);
    }
}

// Of the current group, once its columns are gathered.
INLINE uint group_sum(const Accumulators *sums, const GemmArgs *args, int j, int i) {
    uint sum = sums->strips[i / 2][j / 2 * 4 + i % 2 * 2 + j % 2];
    if (COLUMN_SUMS) sum -= args->zero_point * sums->whole_columns[i];
    if (ROW_SUMS) {
        const uint stored = sums->qparams[i].zero;
        const uint zero = PACK_FACTOR > 1 ? unsigned_code(stored) : to_integer(W_TYPE, stored);
        sum -= zero * (sums->strips[STRIPS - 1][j / 2 * 4 + j % 2] - args->zero_point * args->group_size.value);
    }
    return sum;
}

INLINE float scaled_sum(const Accumulators *sums, const GemmArgs *args, int j, int i, float total) {
    return fma((float)as_int(group_sum(sums, args, j, i)), to_float(SCALE_TYPE, sums->qparams[i].scale), total);
}

// Ends the group if `k`, where a step has ended, is its end. The whole work-group must call this.
INLINE void end_step(int height, Accumulators *sums, const GemmArgs *args, uint k, Exchange exchange) {
    const bool ends_group = k == sums->group_end && k <= args->depth;
    if (ends_group || !PTX) gather_columns(sums, exchange);  // PoCL is slow to compile a barrier under a condition
    if (!ends_group) return;
    wgmma_wait(0);
    pin_sums(height, sums);
    UNROLL for (int i = 0; i < (MANY_GROUPS ? HEIGHT : 0); i++) sums->totals[i] =
        scaled_sum(sums, args, i / 4, i % 4, sums->totals[i]);
    start_group(sums, args);
    pin_sums(height, sums);
}

INLINE uint result_bits(const Accumulators *sums, const GemmArgs *args, int j, int i) {
    if (MANY_GROUPS) return as_uint(sums->totals[MANY_GROUPS ? 4 * j + i : 0]);
    return ARITHMETIC == SCALED ? as_uint(scaled_sum(sums, args, j, i, 0.0f)) : group_sum(sums, args, j, i);
}
