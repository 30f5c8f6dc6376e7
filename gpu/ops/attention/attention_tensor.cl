// Attention on tensor cores. Each warpgroup takes 64 rows, and an item has two of them, eight apart. Round i works on
// two blocks of keys at once, so that the scalar work on one hides the products of the other:
//
//     copies    | stage i + STAGES - 1 ------------------------------------>      a stage is k[i] and v[i - 1]
//     tensor    | q . k[i] | weights[i - 1] . v[i - 1] |
//     scalar    |          | scores, level, weights[i] | end the span, or lower the sums if the level rose |
//
// Prefill keeps the totals in registers. For decoding, SPLIT spreads the spans over the device.
//
// Rows of q, k and v are contiguous, and aligned to 16 bytes. attention.h has the other macros.
//   DEPTH        D, rounded up to a multiple of 16
//   STAGES       slots in the ring
//   FILLS_PANELS D is DEPTH, and that and Dv fill their panels
#include "async_copy.h"
#include "attention_mma.h"

#define ITEMS (2 * ROWS)
#define K_PANELS ((DEPTH + PANEL - 1) / PANEL)
#define V_PANELS (WIDTH / PANEL)
#define STAGE_BYTES ((K_PANELS + V_PANELS) * PANEL_BYTES)
#define QUERIES_START (STAGES * STAGE_BYTES)
#define ONES_START (QUERIES_START + K_PANELS * ROWS * 128)
#define COPIED_ROWS (ITEMS / 8)  // at once: eight items share a row of a panel
#define SCORES (BLOCK / 2)  // of an item. Score or sum i is in row i / 2 % 2, and in COLUMN_OF(i).
#define SUMS (WIDTH / 2 + 4)
#define WEIGHT_SUM(r) (WIDTH / 2 + 2 * (r))
#define COLUMN_OF(i) ((i) / 4 * 8 + (i) % 2)  // counted from the item's first

typedef struct {
    const AttentionArgs *args;
    Tile tile;
    Keys walk;
    int blocks;
    Query queries[2];
    global const uchar *v, *mask, *next_k, *next_v;  // the last two: the item's first bytes of the next stage
    global uchar *y;
    local uchar *tiles;
    local int *cleaned;  // by the parity of a round: the last in which a value that is not finite was set to 0
    Exchange exchange;
} TileContext;

typedef struct {
    uint sums[SUMS], weights[SCORES / 2];
    float totals[SUMS], levels[2], total_levels[2];
    uint slot;
    bool hides_values;
} State;

INLINE uint own_row(int r) { return (uint)get_local_id(0) / WARP * 16 + (uint)get_local_id(0) % WARP / 4 + 8 * r; }

INLINE uint first_column(void) { return (uint)get_local_id(0) % 4 * 2; }

INLINE bool all_rows_see(const TileContext *job, int block) {
    return block >= job->tile.all.first && block + BLOCK <= job->tile.all.end;
}

// How many of the item's 16 bytes of a panel's row exist.
INLINE uint bytes_in(int panel, int columns) {
    return 2 * clamp(columns - panel * PANEL - (int)get_local_id(0) % 8 * 8, 0, 8);
}

// A block of k or v, of whose keys `keys` exist. The rest are zeros.
INLINE void fetch_block(int panels, local uchar *to, global const uchar *from, long row_bytes, int keys, int columns) {
    const int item = get_local_id(0);
    to += swizzled(item * 16);
#define COPY_EACH(bytes)                                                                               \
    UNROLL_ON_GPU for (int i = 0; i < BLOCK / COPIED_ROWS * panels; i++) {                             \
        const int row = i / panels * COPIED_ROWS, panel = i % panels;                                  \
        copy_async(to + panel * PANEL_BYTES + row * 128, from + row * row_bytes + panel * 128, bytes); \
    }
    if (PTX && FILLS_PANELS && keys >= BLOCK) {
        COPY_EACH(16)
    } else {
        COPY_EACH(row + item / 8 < keys ? bytes_in(panel, columns) : 0)
    }
}

// Stages must be fetched in order.
INLINE void fetch_stage(TileContext *job, int stage, uint slot) {
    const AttentionArgs *args = job->args;
    local uchar *to = job->tiles + slot * STAGE_BYTES;
    const int keys = job->walk.end - job->walk.first - stage * BLOCK;
    if (stage < job->blocks) fetch_block(K_PANELS, to, job->next_k, 2 * args->k.row, keys, args->depth);
    if (stage <= job->blocks && (stage > 0 || !PTX))
        fetch_block(
            V_PANELS, to + K_PANELS * PANEL_BYTES, job->next_v, 2 * args->v.row, stage ? keys + BLOCK : 0,
            args->width - job->tile.column
        );
    job->next_k += 2 * BLOCK * args->k.row, job->next_v += 2 * BLOCK * args->v.row;
}

INLINE void fetch_queries(const TileContext *job, Source q) {
    const uint item = get_local_id(0);
    UNROLL_ON_GPU for (int row = 0; row < ROWS; row += COPIED_ROWS) {
        const Query query = query_at(job->args, &job->tile, row + item / 8);
        global const uchar *from =
            q + 2 * row_offset(&job->args->q, job->tile.batch, query.head, query.t) + item % 8 * 16;
        UNROLL_ON_GPU for (int panel = 0; panel < K_PANELS; panel++) {
            const uint bytes = FILLS_PANELS ? 16 : bytes_in(panel, job->args->depth);
            local uchar *to = job->tiles + QUERIES_START + (panel * ROWS + row) * 128 + swizzled(item * 16);
            copy_async(to, from + panel * 128, query.t < job->tile.queries ? bytes : 0);
        }
    }
}

// Sets the values that are not finite to 0, among those that the item copied. Returns whether there were any.
INLINE bool clean_values(local uchar *values) {
    const uint field = V_TYPE == F16 ? 0x7C007C00u : 0x7F807F80u, unit = field & ~(field << 1);
    local uint4 *own = (local uint4 *)(values + swizzled(get_local_id(0) * 16));
    uint4 carries = 0;
    UNROLL_ON_GPU for (int i = 0; i < V_PANELS * PANEL_BYTES / 16; i += ITEMS) carries |= (own[i] & field) + unit;
    if (!((carries.x | carries.y | carries.z | carries.w) & 0x80008000u)) return false;
    ROLLED for (int i = 0; i < V_PANELS * PANEL_BYTES / 16; i += ITEMS) own[i] &=
        ~((((own[i] & field) + unit) >> 15 & 0x10001u) * 0xFFFFu);
    return true;
}

// From products to scores.
INLINE void find_scores(const TileContext *job, uint *scores, int block) {
    const AttentionArgs *args = job->args;
    const int key = block + first_column();
#define SET_SCORE(i, mask) scores[i] = as_uint(score_of(as_float(scores[i]), args->scale, mask))
    if (MASK_TYPE == NO_MASK && all_rows_see(job, block)) {
        UNROLL_ON_GPU for (int i = 0; i < SCORES; i++) SET_SCORE(i, 0.0f);
    } else if (MASK_TYPE != NO_MASK && args->mask.has_pairs && all_rows_see(job, block)) {
        UNROLL_ON_GPU for (int i = 0; i < SCORES; i += 2) {
            const Pack pair = load_aligned(MASK_TYPE, 2, job->mask, job->queries[i / 2 % 2].mask + key + COLUMN_OF(i));
            UNROLL for (int j = 0; j < 2; j++) SET_SCORE(i + j, mask_value(pack_get(MASK_TYPE, &pair, j)));
        }
    } else if (MASK_TYPE == NO_MASK) {
        UNROLL_ON_GPU for (int i = 0; i < SCORES; i++) {
            const float score = score_of(as_float(scores[i]), args->scale, 0.0f);
            scores[i] = as_uint(is_among(key + COLUMN_OF(i), job->queries[i / 2 % 2].keys) ? score : UNSEEN);
        }
    } else {
        UNROLL_ON_GPU for (int i = 0; i < SCORES; i++)
            SET_SCORE(i, mask_at(args, job->mask, &job->queries[i / 2 % 2], key + COLUMN_OF(i)));
    }
}

// From scores to weights, still in f32. `levels` rise as they must.
INLINE void find_weights(uint *scores, float *levels, Exchange exchange) {
    float chains[4];
    UNROLL_ON_GPU for (int i = 0; i < SCORES; i++) chains[i % 4] =
        i < 4 ? as_float(scores[i]) : greater_or_nan(chains[i % 4], as_float(scores[i]));
    float greatest[2];
    UNROLL for (int r = 0; r < 2; r++) greatest[r] =
        fmin(greater_or_nan(chains[2 * r], chains[2 * r + 1]), INFINITY);  // NaN becomes +inf
    greatest_of_quad(greatest, exchange);
    UNROLL for (int r = 0; r < 2; r++) levels[r] = level_for(greatest[r], levels[r]);
    UNROLL_ON_GPU for (int i = 0; i < SCORES; i++) scores[i] =
        as_uint(weight_of(levels[i / 2 % 2], as_float(scores[i])));
}

// Folds the sums of the span that holds this key, or with SPLIT stores them.
INLINE void end_span(const TileContext *job, State *state, int key) {
    const AttentionArgs *args = job->args;
    const uint column = job->tile.column + first_column();
    UNROLL_ON_GPU for (int r = 0; r < 2; r++) {
#define OWN(c) ((c) / 2 * 4 + 2 * r + (c) % 2)  // the row's sum number c
        if (state->hides_values) {
            const Keys span = {key / SPAN * SPAN, key / SPAN * SPAN + SPAN};
            const uint found = columns_not_finite(
                args, &job->tile, job->v, job->mask, &job->queries[r], span, column, WIDTH / 4, 2, 8
            );
            UNROLL_ON_GPU for (int c = 0; c < WIDTH / 4; c++) state->sums[OWN(c)] |= found >> c & 1 ? NAN_32 : 0;
        }
        const float weights = state->levels[r] < INFINITY ? as_float(state->sums[WEIGHT_SUM(r)]) : NAN;
#if SPLIT
        const uint row = job->tile.row + own_row(r);
        if (row >= args->rows || job->walk.first >= job->walk.end) continue;
        global float *partial = partial_at(args, &job->tile, job->y, row, key / SPAN);
        UNROLL_ON_GPU for (int c = 0; c < WIDTH / 4; c += 2) {
            if (FILLS_PANELS || column + 4 * c < args->width)
                *(global uint2 *)(partial + column + 4 * c) = (uint2)(state->sums[OWN(c)], state->sums[OWN(c + 1)]);
        }
        if (column == 0) *(global float2 *)(partial + partial_weights(args)) = (float2)(weights, state->levels[r]);
#else
        const Fold fold = fold_levels(&state->total_levels[r], state->levels[r]);
        UNROLL_ON_GPU for (int c = 0; c < WIDTH / 4; c++) state->totals[OWN(c)] =
            folded(fold, state->totals[OWN(c)], as_float(state->sums[OWN(c)]));
        state->totals[WEIGHT_SUM(r)] = folded(fold, state->totals[WEIGHT_SUM(r)], weights);
#endif
    }
    UNROLL_ON_GPU for (int i = 0; i < SUMS; i++) state->sums[i] = 0;
    state->hides_values = false;
}

// wgmma_wait(0). The remark keeps a compiler from merging two of these.
#if WGMMA
#define AWAIT_SUMS(state, remark)                                                              \
    __asm__ volatile(SM_90A "wgmma.wait_group.sync.aligned 0;  // " remark "\n" ::: "memory"); \
    pin_registers(SUMS, state->sums), pin_registers(SCORES / 2, state->weights)
#else
#define AWAIT_SUMS(state, remark)
#endif

// The first round has no values, and the last no keys. Saying so only saves work.
INLINE void run_round(bool has_keys, bool has_values, TileContext *job, State *state, int round) {
    const int block = job->walk.first + round * BLOCK;
    const uint keys = state->slot * STAGE_BYTES, values = keys + K_PANELS * PANEL_BYTES;
    const bool may_hide = has_values && (MASK_TYPE != NO_MASK || !all_rows_see(job, block - BLOCK));
    wait_copies(STAGES - 2);
    if (may_hide && clean_values(job->tiles + values)) atomic_xchg(job->cleaned + round % 2, round);
    fence_async_proxy();
    barrier(CLK_LOCAL_MEM_FENCE);
    if (may_hide) state->hides_values |= job->cleaned[round % 2] == round;

    uint scores[SCORES];
    pin_registers(SUMS, state->sums);
    pin_registers(SCORES / 2, state->weights);
    wgmma_fence();
    if (has_keys) {
        multiply_keys(scores, job->tiles, QUERIES_START + warp_uniform(get_local_id(0) / WARPGROUP) * 64 * 128, keys);
        wgmma_commit();
    }
    if (has_values) {
        UNROLL_ON_GPU for (int step = 0; step < BLOCK / 16; step++) multiply_values(
            state->sums, state->weights + 4 * step, job->tiles, values, step, ONES_START, job->exchange
        );
        wgmma_commit();
    }
    fetch_stage(job, round + STAGES - 1, state->slot ? state->slot - 1 : STAGES - 1);
    commit_copies();
    state->slot = state->slot + 1 == STAGES ? 0 : state->slot + 1;

    const bool starts_span = !has_keys || block % SPAN == 0 || (!PTX && round == job->blocks);
    float levels[2];
    UNROLL for (int r = 0; r < 2; r++) levels[r] = starts_span ? LEAST_LEVEL : state->levels[r];
    if (has_keys) {
        wgmma_wait(has_values);
        pin_registers(SCORES, scores);
        find_scores(job, scores, block);
        find_weights(scores, levels, job->exchange);
        pin_registers(SCORES, scores);
    }
    // With one wait before the branch, NVIDIA's assembler would move it ahead of the scalar work.
    const bool has_sums = has_values && (PTX || round > 0);
    if (has_sums && starts_span) {
        AWAIT_SUMS(state, "at the end of a span");
        end_span(job, state, block - 1);
    } else if (has_sums) {
        AWAIT_SUMS(state, "inside a span");
        if (levels[0] != state->levels[0] || levels[1] != state->levels[1]) {
            const float factors[2] = {drop(levels[0] - state->levels[0]), drop(levels[1] - state->levels[1])};
            UNROLL_ON_GPU for (int i = 0; i < SUMS; i++) state->sums[i] =
                as_uint(as_float(state->sums[i]) * factors[i / 2 % 2]);
        }
    }
    if (!has_keys) return;
    UNROLL for (int r = 0; r < 2; r++) state->levels[r] = levels[r];
    UNROLL_ON_GPU for (int i = 0; i < SCORES / 2; i++) state->weights[i] =
        rounded_pair(V_TYPE, as_float(scores[2 * i]), as_float(scores[2 * i + 1]));
}

INLINE Pack finished_pair(const float *results, Post parameters) {
    const ulong bits[2] = {post_finish(DST, results[0], parameters), post_finish(DST, results[1], parameters)};
    Pack pair = pack_of(DST, 2, bits);
    if (DST == F16 || DST == BF16)  // the same in one instruction
        pair.words[0] = rounded_pair(DST, POST_CHAIN(results[0], parameters), POST_CHAIN(results[1], parameters));
    return pair;
}

INLINE void store_results(const TileContext *job, State *state, PostTable post) {
    const AttentionArgs *args = job->args;
    const uint column = job->tile.column + first_column();
    UNROLL_ON_GPU for (int r = 0; r < 2; r++) {
        if (job->tile.row + own_row(r) >= args->rows) continue;
        const Query query = query_at(args, &job->tile, own_row(r));
        if (query.keys.first == query.keys.end) {  // a row past its sequence's last is not masked in every block
            UNROLL_ON_GPU for (int c = 0; c <= WIDTH / 4; c++) state->totals[OWN(c)] = 0.0f;
        }
        const Post parameters = post_load(post, query.head);
        const long offset = row_offset(&args->y, job->tile.batch, query.head, query.t) + column * args->y.column;
        const float reciprocal = reciprocal_of(state->totals[WEIGHT_SUM(r)]);
        float results[WIDTH / 4];
        UNROLL_ON_GPU for (int c = 0; c < WIDTH / 4; c++) results[c] = normalized(state->totals[OWN(c)], reciprocal);
        if (args->y.has_pairs) {
            UNROLL_ON_GPU for (int c = 0; c < WIDTH / 4; c += 2) {
                if (FILLS_PANELS || column + 4 * c < args->width)
                    store_aligned(DST, 2, job->y, offset + 4 * c, finished_pair(results + c, parameters));
            }
            continue;
        }
        UNROLL_ON_GPU for (int c = 0; c < WIDTH / 4; c++) {
            const uint own = c / 2 * 8 + c % 2;
            if (column + own < args->width)
                store_bits(DST, job->y, offset + own * args->y.column, post_finish(DST, results[c], parameters));
        }
    }
}

kernel GROUP_OF(ITEMS) void attention_tensor(ATTENTION_BUFFERS, SPECIALIZABLE(AttentionArgs, args)) {
    SPECIALIZE(AttentionArgs, args);
    local uchar tiles[ONES_START + ONES_BYTES + 8] __attribute__((aligned(1024)));
    local uint exchange[EXCHANGE_WORDS(ITEMS)];
    const uint item = get_local_id(0);
    TileContext job;
    job.args = &args, job.v = v, job.mask = mask, job.y = y, job.tiles = tiles, job.exchange = PTX ? 0 : exchange;
    job.cleaned = (local int *)(tiles + ONES_START + ONES_BYTES);
    job.tile = own_tile(&args, lengths, query_lengths, ROWS, WIDTH, &job.walk);
    if (PTX && SPLIT && job.walk.first >= job.walk.end) return;
    job.blocks = max((job.walk.end - job.walk.first + BLOCK - 1) / BLOCK, 1);
    const long key = job.walk.first + item / 8;
    job.next_k = k + 2 * (job.tile.k + key * args.k.row) + item % 8 * 16;
    job.next_v = v + 2 * (job.tile.v + (key - BLOCK) * args.v.row + job.tile.column) + item % 8 * 16;
    UNROLL_ON_GPU for (int stage = 0; stage < STAGES - 1; stage++) {
        fetch_stage(&job, stage, stage);
        if (stage == 0) fetch_queries(&job, q);
        commit_copies();
    }
    if (item < ONES_BYTES / 4) ((local uint *)(tiles + ONES_START))[item] = from_float(V_TYPE, 1.0f) * 0x10001u;
    if (item < 2) job.cleaned[item] = -1;

    State state;
    state.slot = 0, state.hides_values = false;
    UNROLL_ON_GPU for (int i = 0; i < SUMS; i++) state.sums[i] = 0, state.totals[i] = 0.0f;
    UNROLL_ON_GPU for (int i = 0; i < SCORES / 2; i++) state.weights[i] = 0;
    UNROLL for (int r = 0; r < 2; r++) {
        state.levels[r] = state.total_levels[r] = LEAST_LEVEL;
        job.queries[r] = query_at(&args, &job.tile, own_row(r));
    }
#if PTX
    run_round(true, false, &job, &state, 0);
    ROLLED for (int round = 1; round < job.blocks; round++) run_round(true, true, &job, &state, round);
    run_round(false, true, &job, &state, job.blocks);
#else
    int round = 0;
    ROLLED do run_round(true, true, &job, &state, round);
    while (++round <= job.blocks);
#endif
    if (!SPLIT) store_results(&job, &state, post);
}
