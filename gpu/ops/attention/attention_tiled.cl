// Attention on any device, in any layout and at any head size. For each block of 64 keys:
//
//     q, k    --CHUNK of D at a time-->  local  --dot products-->  scores   OWN_ROWS x OWN_KEYS in each item
//     scores  --greatest of each row, through local-->  level  -->  weights, in local
//     v       --V_KEYS at a time-->      local  --dot products-->  sums     OWN_ROWS x OWN_COLUMNS in each item
//
// ACROSS neighbouring items share their rows. An item's keys lie ACROSS apart, and its columns in runs of RUN.
// attention.h has the other macros; ROWS, WIDTH, ACROSS and CHUNK are multiples of 4.
#include "attention.h"
#include "hopper.h"

#define DOWN (GROUP / ACROSS)
#define OWN_ROWS (ROWS / DOWN)
#define OWN_KEYS (BLOCK / ACROSS)
#define OWN_COLUMNS (WIDTH / ACROSS)
#define RUN (OWN_COLUMNS < 4 ? OWN_COLUMNS : 4)
#define V_KEYS (BLOCK * CHUNK / WIDTH)
#define PITCH (CHUNK + 4)  // of q and k. The extra floats spread the rows over the banks.
#define WEIGHTS_PITCH (BLOCK + 4)
#define IS_HOPPER (WEIGHT_TYPE != F32)
#define STEP (IS_HOPPER ? 16 : 4)  // products that are added at once

// Four neighbouring columns, of which `count` exist. The rest are zeros.
INLINE float4 load_four(int dtype, Source data, long offset, long step, int count) {
    Pack pack = zero_pack();
    if (step == 1 && count >= 4 && is_aligned(dtype, 4, offset)) pack = load_aligned(dtype, 4, data, offset);
    else {
        UNROLL for (int i = 0; i < 4; i++) {
            if (i < count) pack_put(dtype, &pack, i, load_bits(dtype, data, offset + i * step));
        }
    }
#define ELEMENT(i) to_float(dtype, pack_get(dtype, &pack, i))
    return (float4)(ELEMENT(0), ELEMENT(1), ELEMENT(2), ELEMENT(3));
}

// The item's share of `keys` by `columns` of k or v, from `key` and `column` on. It comes to BLOCK * CHUNK in all.
#define SHARE (BLOCK * CHUNK / 4 / GROUP)
INLINE void load_share(
    float4 *share, int dtype, Source data, const Strides *strides, long origin, int columns, int key, int end,
    int column, int width
) {
    const int own_key = key + (int)get_local_id(0) / (columns / 4),
              own = column + (int)get_local_id(0) % (columns / 4) * 4;
    const long offset = origin + own_key * strides->row + own * strides->column;
    UNROLL_ON_GPU for (int i = 0; i < SHARE; i++) {
        const int ahead = i * (4 * GROUP / columns), count = own_key + ahead < end ? width - own : 0;
        share[i] = load_four(dtype, data, offset + ahead * strides->row, strides->column, count);
    }
}

// n floats, which are aligned as a vector of up to four is.
INLINE void read_floats(int n, float *to, local const float *from) {
    UNROLL for (int i = 0; i < n; i += 4) {
        const Pack pack = load_local(F32, n < 4 ? n : 4, (local const uchar *)from, i);
        UNROLL for (int j = 0; j < 4; j++) {
            if (j < n) to[i + j] = as_float(pack.words[j]);
        }
    }
}

#if IS_HOPPER
typedef HopperFactor Factor;
#define FACTOR(x) hopper_factor(WEIGHT_TYPE, x)
#define ADD_STEP(sum, a, b) sum = hopper_add(WEIGHT_TYPE, STEP, a, b, sum)
#else
typedef float Factor;
#define FACTOR(x) (x)
#define ADD_STEP(sum, a, b) sum = fma(a[3], b[3], fma(a[2], b[2], fma(a[1], b[1], fma(a[0], b[0], sum))))
#endif

// An emulated step is long, so the loops around it stay rolled.
#if IS_HOPPER
#define EACH_SUM ROLLED
#else
#define EACH_SUM UNROLL_ON_GPU
#endif

INLINE void read_factors(Factor *factors, local const float *from) {
    float values[STEP];
    read_floats(STEP, values, from);
    UNROLL for (int i = 0; i < STEP; i++) factors[i] = FACTOR(values[i]);
}

// One step of the scores. The pointers are to the item's first row and first key.
INLINE void add_to_scores(float scores[OWN_ROWS][OWN_KEYS], local const float *queries, local const float *keys) {
    Factor right[OWN_KEYS][STEP], left[STEP];
    EACH_SUM for (int j = 0; j < OWN_KEYS; j++) read_factors(right[j], keys + j * ACROSS * PITCH);
    EACH_SUM for (int r = 0; r < OWN_ROWS; r++) {
        read_factors(left, queries + r * DOWN * PITCH);
        EACH_SUM for (int j = 0; j < OWN_KEYS; j++) ADD_STEP(scores[r][j], left, right[j]);
    }
}

// One step of the sums, of which the last is that of the ones.
INLINE void add_to_sums(float sums[OWN_ROWS][OWN_COLUMNS + 1], local const float *weights, local const float *values) {
    Factor right[OWN_COLUMNS + 1][STEP], left[STEP];
    EACH_SUM for (int j = 0; j < STEP; j++) {
        float row[OWN_COLUMNS];
        UNROLL for (int c = 0; c < OWN_COLUMNS; c += RUN) read_floats(RUN, row + c, values + j * WIDTH + c * ACROSS);
        UNROLL for (int c = 0; c <= OWN_COLUMNS; c++) right[c][j] = FACTOR(c < OWN_COLUMNS ? row[c] : 1.0f);
    }
    EACH_SUM for (int r = 0; r < OWN_ROWS; r++) {
        read_factors(left, weights + r * DOWN * WEIGHTS_PITCH);
        EACH_SUM for (int c = 0; c <= OWN_COLUMNS; c++) ADD_STEP(sums[r][c], left, right[c]);
    }
}

kernel GROUP_OF(GROUP) void attention_tiled(ATTENTION_BUFFERS, SPECIALIZABLE(AttentionArgs, args)) {
    SPECIALIZE(AttentionArgs, args);
    local float rows[ROWS * (PITCH > WEIGHTS_PITCH ? PITCH : WEIGHTS_PITCH)]
        __attribute__((aligned(16)));  // q, then weights
    local float staged[BLOCK * PITCH] __attribute__((aligned(16)));  // k, then v
    local float greatest[ROWS * ACROSS] __attribute__((aligned(16)));
    local Query queries[ROWS];
    local int hides_values;  // whether one that is not finite has entered as 0
    Keys walk;
    const Tile tile = own_tile(&args, lengths, query_lengths, ROWS, WIDTH, &walk);
    if (IS_GPU && SPLIT && walk.first >= walk.end) return;
    const int item = get_local_id(0), across = item % ACROSS, down = item / ACROSS;
    const uint column = tile.column + across * RUN;
    if (item < ROWS) queries[item] = query_at(&args, &tile, item);
    if (item == 0) hides_values = 0;

    float sums[OWN_ROWS][OWN_COLUMNS + 1], totals[OWN_ROWS][OWN_COLUMNS + 1], levels[OWN_ROWS], total_levels[OWN_ROWS];
    UNROLL_ON_GPU for (int r = 0; r < OWN_ROWS; r++) {
        levels[r] = total_levels[r] = LEAST_LEVEL;
        UNROLL_ON_GPU for (int c = 0; c <= OWN_COLUMNS; c++) sums[r][c] = totals[r][c] = 0.0f;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    // Each share is loaded while the one before it is in use.
    float4 share[SHARE];
    load_share(share, K_TYPE, k, &args.k, tile.k, CHUNK, walk.first, walk.end, 0, args.depth);
    // Loops around barriers run at least once, which spares a CPU's compiler a copy of all that follows them.
    int block = walk.first;
    ROLLED do {
        float scores[OWN_ROWS][OWN_KEYS];
        UNROLL_ON_GPU for (int i = 0; i < OWN_ROWS * OWN_KEYS; i++) scores[i / OWN_KEYS][i % OWN_KEYS] = 0.0f;
        int d = 0;
        ROLLED do {
            UNROLL_ON_GPU for (int i = item; i < ROWS * CHUNK / 4; i += GROUP) {
                const Query query = queries[i / (CHUNK / 4)];
                const int own = d + i % (CHUNK / 4) * 4, count = query.t < tile.queries ? args.depth - own : 0;
                const long offset = row_offset(&args.q, tile.batch, query.head, query.t) + own * args.q.column;
                ((local float4 *)rows)[i + i / (CHUNK / 4)] = load_four(Q_TYPE, q, offset, args.q.column, count);
            }
            UNROLL_ON_GPU for (int i = 0; i < SHARE;
                               i++)((local float4 *)staged)[item + i * GROUP + (item + i * GROUP) / (CHUNK / 4)] =
                share[i];
            barrier(CLK_LOCAL_MEM_FENCE);
            if (d + CHUNK < args.depth)
                load_share(share, K_TYPE, k, &args.k, tile.k, CHUNK, block, walk.end, d + CHUNK, args.depth);
            else load_share(share, V_TYPE, v, &args.v, tile.v, WIDTH, block, walk.end, tile.column, args.width);
            ROLLED for (int first = 0; first < min(CHUNK, (int)args.depth - d); first += 16) {
                UNROLL_ON_GPU for (int i = 0; i < 16; i += STEP)
                    add_to_scores(scores, rows + down * PITCH + first + i, staged + across * PITCH + first + i);
            }
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        while ((d += CHUNK) < args.depth);

        UNROLL_ON_GPU for (int r = 0; r < OWN_ROWS; r++) {
            const Query query = queries[down + r * DOWN];
            float own = UNSEEN;
            UNROLL_ON_GPU for (int j = 0; j < OWN_KEYS; j++) {
                scores[r][j] =
                    score_of(scores[r][j], args.scale, mask_at(&args, mask, &query, block + across + j * ACROSS));
                own = fmax(own, fmin(scores[r][j], INFINITY));  // NaN becomes +inf
            }
            greatest[r * GROUP + item] = own;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL_ON_GPU for (int r = 0; r < OWN_ROWS; r++) {
            float4 most = UNSEEN;
            UNROLL_ON_GPU for (int i = 0; i < ACROSS / 4; i++) most =
                fmax(most, ((local const float4 *)greatest)[(down + r * DOWN) * ACROSS / 4 + i]);
            const float level = level_for(fmax(fmax(most.x, most.y), fmax(most.z, most.w)), levels[r]);
            const float factor = rise_factor(levels[r], level);
            levels[r] = level;
            UNROLL_ON_GPU for (int c = 0; c <= OWN_COLUMNS; c++) sums[r][c] *= factor;
            UNROLL_ON_GPU for (int j = 0; j < OWN_KEYS; j++) {
                const float weight = weight_of(level, scores[r][j]);
                rows[(down + r * DOWN) * WEIGHTS_PITCH + across + j * ACROSS] =
                    IS_HOPPER ? post_round_to(weight, WEIGHT_TYPE) : weight;
            }
        }

        ROLLED for (int key = 0; key < BLOCK; key += V_KEYS) {
            UNROLL_ON_GPU for (int i = 0; i < SHARE; i++) {
                const int4 is_finite = fabs(share[i]) < INFINITY;
                ((local float4 *)staged)[item + i * GROUP] = as_float4(as_int4(share[i]) & is_finite);
                if (!all(is_finite)) atomic_or(&hides_values, 1);
            }
            barrier(CLK_LOCAL_MEM_FENCE);
            if (key + V_KEYS < BLOCK)
                load_share(
                    share, V_TYPE, v, &args.v, tile.v, WIDTH, block + key + V_KEYS, walk.end, tile.column, args.width
                );
            else load_share(share, K_TYPE, k, &args.k, tile.k, CHUNK, block + BLOCK, walk.end, 0, args.depth);
            ROLLED for (int first = 0; first < V_KEYS; first += 16) {
                UNROLL_ON_GPU for (int j = 0; j < 16; j += STEP) add_to_sums(
                    sums, rows + down * WEIGHTS_PITCH + key + first + j, staged + (first + j) * WIDTH + across * RUN
                );
            }
            barrier(CLK_LOCAL_MEM_FENCE);
        }

        if ((block + BLOCK) % SPAN && block + BLOCK < walk.end) continue;
        UNROLL_ON_GPU for (int r = 0; r < OWN_ROWS; r++) {
            if (hides_values) {
                const Query query = queries[down + r * DOWN];
                const Keys span = {block / SPAN * SPAN, block + BLOCK};
                const uint found =
                    columns_not_finite(&args, &tile, v, mask, &query, span, column, OWN_COLUMNS, RUN, RUN * ACROSS);
                UNROLL_ON_GPU for (int c = 0; c < OWN_COLUMNS; c++) sums[r][c] = found >> c & 1 ? NAN : sums[r][c];
            }
#if SPLIT
            if (tile.row + down + r * DOWN < args.rows && walk.first < walk.end) {
                global float *partial = partial_at(&args, &tile, y, tile.row + down + r * DOWN, block / SPAN);
                UNROLL_ON_GPU for (int c = 0; c < OWN_COLUMNS; c++) {
                    const uint own = column + c / RUN * RUN * ACROSS + c % RUN;
                    if (own < args.width) partial[own] = sums[r][c];
                }
                if (column == 0)
                    vstore2((float2)(sums[r][OWN_COLUMNS], levels[r]), 0, partial + partial_weights(&args));
            }
#else
            const Fold fold = fold_levels(&total_levels[r], levels[r]);
            UNROLL_ON_GPU for (int c = 0; c <= OWN_COLUMNS; c++) totals[r][c] = folded(fold, totals[r][c], sums[r][c]);
#endif
            levels[r] = LEAST_LEVEL;
            UNROLL_ON_GPU for (int c = 0; c <= OWN_COLUMNS; c++) sums[r][c] = 0.0f;
        }
    }
    while ((block += BLOCK) < walk.end);

#if !SPLIT
    UNROLL_ON_GPU for (int r = 0; r < OWN_ROWS; r++) {
        if (tile.row + down + r * DOWN >= args.rows) continue;
        const Query query = queries[down + r * DOWN];
        const Post parameters = post_load(post, query.head);
        const long offset = row_offset(&args.y, tile.batch, query.head, query.t);
        const float reciprocal = reciprocal_of(totals[r][OWN_COLUMNS]);
        UNROLL_ON_GPU for (int c = 0; c < OWN_COLUMNS; c++) {
            const uint own = column + c / RUN * RUN * ACROSS + c % RUN;
            const ulong bits = post_finish(DST, normalized(totals[r][c], reciprocal), parameters);
            if (own < args.width) store_bits(DST, y, offset + own * args.y.column, bits);
        }
    }
#endif
}
