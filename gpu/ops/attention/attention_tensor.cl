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
//   HAS_PRODUCER one more warpgroup makes the copies, so that the others run at their own pace, from tile to tile.
//                It leaves them CONSUMER_REGISTERS, and keeps PRODUCER_REGISTERS. Only for sm_90, and without a mask.
#include "attention_stages.h"
#include "dependent_launch.h"

#define SCORES (BLOCK / 2)  // of an item. Score or sum i is in row i / 2 % 2, and in COLUMN_OF(i).
#define SUMS (WIDTH / 2 + 4)
#define WEIGHT_SUM(r) (WIDTH / 2 + 2 * (r))
#define COLUMN_OF(i) ((i) / 4 * 8 + (i) % 2)  // counted from the item's first

typedef struct {
    uint sums[SUMS], weights[SCORES / 2];
    float totals[SUMS], levels[2], total_levels[2];
#if HAS_PRODUCER
    RingPlace at;
#else
    struct {
        uint slot;
    } at;
#endif
    bool hides_values;
} State;

INLINE uint own_row(int r) { return (uint)get_local_id(0) / WARP * 16 + (uint)get_local_id(0) % WARP / 4 + 8 * r; }

INLINE uint first_column(void) { return (uint)get_local_id(0) % 4 * 2; }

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
    if (!WGMMA) {
        UNROLL_ON_GPU for (int i = 0; i < SUMS; i++) state->sums[i] = 0;
    }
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
    const uint keys = state->at.slot * STAGE_BYTES, values = keys + K_PANELS * PANEL_BYTES;
    const bool may_hide = has_values && may_hide_values(job, round);
#if HAS_PRODUCER
    wait_until_full(job->ring, state->at);
    fence_async_proxy();
    if (may_hide) state->hides_values |= job->cleaned[state->at.slot] != 0;
#else
    wait_copies(STAGES - 2);
    if (may_hide && clean_values(job->tiles + values)) atomic_xchg(job->cleaned + round % 2, round);
    fence_async_proxy();
    barrier(CLK_LOCAL_MEM_FENCE);
    if (may_hide) state->hides_values |= job->cleaned[round % 2] == round;
#endif

    uint scores[SCORES];
    pin_registers(SUMS, state->sums);
    pin_registers(SCORES / 2, state->weights);
    wgmma_fence();
    if (has_keys) {
        multiply_keys(
            scores, job->tiles, job->queries_start + warp_uniform(get_local_id(0) / WARPGROUP) * 64 * 128, keys
        );
        wgmma_commit();
    }
    if (has_values) {
        const bool adds = round > 1 && block % SPAN != BLOCK;  // the values are not the first of a span
        UNROLL_ON_GPU for (int step = 0; step < BLOCK / 16; step++) multiply_values(
            state->sums, state->weights + 4 * step, job->tiles, values, step, ONES_START, step || adds, job->exchange
        );
        wgmma_commit();
    }
#if !HAS_PRODUCER
    fetch_stage(job, round + STAGES - 1, state->at.slot ? state->at.slot - 1 : STAGES - 1);
    commit_copies();
    state->at.slot = state->at.slot + 1 == STAGES ? 0 : state->at.slot + 1;
#endif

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
#if HAS_PRODUCER
    release_slot(job->ring, state->at.slot);
    advance(&state->at);
#endif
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

INLINE void run_tile(TileContext *job, State *state, PostTable post) {
    state->hides_values = false;
    UNROLL_ON_GPU for (int i = 0; i < SUMS; i++) state->sums[i] = 0, state->totals[i] = 0.0f;
    UNROLL_ON_GPU for (int i = 0; i < SCORES / 2; i++) state->weights[i] = 0;
    UNROLL for (int r = 0; r < 2; r++) {
        state->levels[r] = state->total_levels[r] = LEAST_LEVEL;
        job->queries[r] = query_at(job->args, &job->tile, own_row(r));
    }
#if PTX
    run_round(true, false, job, state, 0);
    ROLLED for (int round = 1; round < job->blocks; round++) run_round(true, true, job, state, round);
    run_round(false, true, job, state, job->blocks);
#else
    int round = 0;
    ROLLED do run_round(true, true, job, state, round);
    while (++round <= job->blocks);
#endif
    if (!SPLIT) store_results(job, state, post);
}

// Where there are fewer work-groups than tiles, they take them forth and back, which evens out falling lengths.
INLINE uint tile_in_wave(uint wave) {
    const uint groups = get_num_groups(0), own = get_group_id(0);
    return wave * groups + (wave % 2 ? groups - 1 - own : own);
}

#if HAS_PRODUCER
// For a warpgroup whose rows are past the last.
INLINE void skip_tile(const TileContext *job, RingPlace *at) {
    ROLLED for (int round = 0; round <= job->blocks; round++, advance(at)) {
        wait_until_full(job->ring, *at);
        release_slot(job->ring, at->slot);
    }
}
#endif

#define ALL_ITEMS (ITEMS + HAS_PRODUCER * WARPGROUP)

kernel GROUP_OF(ALL_ITEMS) void attention_tensor(ATTENTION_BUFFERS, SPECIALIZABLE(AttentionArgs, args)) {
    SPECIALIZE(AttentionArgs, args);
    local uchar tiles[ONES_START + ONES_BYTES + 16] __attribute__((aligned(1024)));
    local uint exchange[EXCHANGE_WORDS(ITEMS)];
    const uint item = get_local_id(0);
    TileContext job;
    State state;
    job.args = &args, job.v = v, job.mask = mask, job.y = y, job.tiles = tiles, job.exchange = PTX ? 0 : exchange;
    job.cleaned = (local int *)(tiles + ONES_START + ONES_BYTES), job.queries_start = QUERIES_START;
    if (item < ONES_BYTES / 4) ((local uint *)(tiles + ONES_START))[item] = from_float(V_TYPE, 1.0f) * 0x10001u;
#if HAS_PRODUCER
    local RingBarriers ring;
    job.ring = &ring, state.at.slot = state.at.lap = 0;
    init_ring(&ring, WARPGROUP, ITEMS / WARP);
    wait_for_earlier_kernels();
    const uint warpgroup = warp_uniform(item / WARPGROUP);
    if (warpgroup == ITEMS / WARPGROUP) {
        __asm__ volatile(SM_90A "setmaxnreg.dec.sync.aligned.u32 %0;\n" ::"n"(PRODUCER_REGISTERS));
        ROLLED for (uint wave = 0; tile_in_wave(wave) < args.tiles; wave++) {
            job.queries_start = QUERIES_START + wave % 2 * QUERIES_BYTES;
            start_tile(&job, k, lengths, query_lengths, tile_in_wave(wave));
            produce_tile(&job, q, &state.at);
        }
        commit_copies(), wait_copies(0);
        return;
    }
    __asm__ volatile(SM_90A "setmaxnreg.inc.sync.aligned.u32 %0;\n" ::"n"(CONSUMER_REGISTERS));
    ROLLED for (uint wave = 0; tile_in_wave(wave) < args.tiles; wave++) {
        job.queries_start = QUERIES_START + wave % 2 * QUERIES_BYTES;
        start_tile(&job, k, lengths, query_lengths, tile_in_wave(wave));
        if (job.tile.row + 64 * warpgroup < args.rows) run_tile(&job, &state, post);
        else skip_tile(&job, &state.at);
    }
#else
    uint wave = 0;
    ROLLED do {
        if (item < 2) job.cleaned[item] = -1;  // by the parity of a round, the last one
        start_tile(&job, k, lengths, query_lengths, tile_in_wave(wave));
        if (PTX && SPLIT && job.walk.first >= job.walk.end) return;
        UNROLL_ON_GPU for (int stage = 0; stage < STAGES - 1; stage++) {
            fetch_stage(&job, stage, stage);
            if (stage == 0) fetch_queries(&job, q);
            commit_copies();
        }
        state.at.slot = 0;
        run_tile(&job, &state, post);
    }
    while (!PTX && tile_in_wave(++wave) < args.tiles);  // an emulation of the producer's kernel comes here too
#endif
}
