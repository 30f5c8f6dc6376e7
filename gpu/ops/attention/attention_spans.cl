// Attention by "fma" for a few queries, on any device. Waiting is what costs here, so a work-group asks for a whole
// span of k and v at once, and holds it in registers until it passes through local memory:
//
//     k, CHUNK vectors of each key at a time  -->  scores   an item has one key, for all ROWS
//     scores  -->  the levels of the span's four blocks  -->  weights, in local
//     v, a block at a time  -->  sums   an item has one column, for OWN_ROWS
//
// A vector is 16 bytes, and the rows of k and v are whole aligned vectors. attention.h has the macros.
#include "attention.h"

#define BLOCKS (SPAN / BLOCK)
#define CHUNK 4
#define CHUNKS 4  // that are asked for at once
#define PITCH (CHUNK + 1)  // the odd vector spreads the keys over the banks
#define K_RUN (16 / SIZE_OF(K_TYPE))  // the elements of a vector
#define V_RUN (16 / SIZE_OF(V_TYPE))
#define STRETCH (CHUNKS * CHUNK * K_RUN)  // of D
#define V_VECTORS (WIDTH / V_RUN)  // of a key
#define V_LOADS (BLOCK * V_VECTORS / GROUP)  // of an item, for a block
#define DOWN (GROUP / WIDTH)
#define OWN_ROWS ((ROWS + DOWN - 1) / DOWN)
#define PARTS 4  // of a block, whose greatest scores are found side by side
#define NOT_SEEN (-1.0f)  // in place of a weight

INLINE uint4 load_vector(Source from, bool exists) { return exists ? *(global const uint4 *)from : (uint4)0; }

INLINE float greatest_of_four(float4 x) { return fmax(fmax(x.x, x.y), fmax(x.z, x.w)); }

INLINE void add_to_scores(float *scores, local const float *queries, uint4 vector) {
    const Pack pack = {{vector.x, vector.y, vector.z, vector.w}};
    UNROLL_ON_GPU for (int r = 0; r < ROWS; r++) {
        UNROLL for (int d = 0; d < K_RUN; d += 4) {
            const float4 q = *(local const float4 *)(queries + r * STRETCH + d);
#define K(i) to_float(K_TYPE, pack_get(K_TYPE, &pack, d + i))
            scores[r] = fma(q.w, K(3), fma(q.z, K(2), fma(q.y, K(1), fma(q.x, K(0), scores[r]))));
        }
    }
}

// Skipping a value that is not seen gives the sum that a 0 would, but for the sign of a zero.
INLINE void add_to_sums(float *sum, float *ones, float weight, float value) {
    if (!(weight < 0.0f)) *sum = fma(weight, value, *sum), *ones += weight;
}

kernel GROUP_OF(GROUP) void attention_spans(ATTENTION_BUFFERS, SPECIALIZABLE(AttentionArgs, args)) {
    SPECIALIZE(AttentionArgs, args);
    local uint4 staged[SPAN * PITCH];  // k, then v
    local float rows[ROWS * SPAN] __attribute__((aligned(16)));  // q, then scores, then weights
    local float4 greatest[ROWS * BLOCKS];
    Keys walk;
    const Tile tile = own_tile(&args, lengths, query_lengths, ROWS, WIDTH, &walk);
    if (IS_GPU && walk.first >= walk.end) return;
    walk.end = max(walk.first, walk.end);
    const int item = get_local_id(0), column = item % WIDTH, down = item / WIDTH;

    int span = walk.first / SPAN * SPAN;
    ROLLED do {
        float scores[ROWS];
        UNROLL_ON_GPU for (int r = 0; r < ROWS; r++) scores[r] = 0.0f;
        uint4 values[BLOCKS * V_LOADS];
        const int value_key = span + item / V_VECTORS, value_column = tile.column + item % V_VECTORS * V_RUN;
        Source next_value = v + (tile.v + value_key * args.v.row + value_column) * SIZE_OF(V_TYPE);
        UNROLL_ON_GPU for (int i = 0; i < BLOCKS * V_LOADS; i++) {
            const bool exists = is_among(value_key + i * (GROUP / V_VECTORS), walk) && value_column < args.width;
            values[i] = load_vector(next_value, exists);
            next_value += args.v.row * (GROUP / V_VECTORS * SIZE_OF(V_TYPE));
        }
        int d = 0;
        ROLLED do {
            float own_queries[(ROWS * STRETCH + GROUP - 1) / GROUP];
            UNROLL_ON_GPU for (int i = 0; i * GROUP < ROWS * STRETCH; i++) {
                const int row = (item + i * GROUP) / STRETCH, own = d + item % STRETCH;
                const Query query = query_at(&args, &tile, row);
                const long offset = row_offset(&args.q, tile.batch, query.head, query.t) + own * args.q.column;
                const bool exists = row < ROWS && query.t < tile.queries && own < args.depth;
                own_queries[i] = to_float(Q_TYPE, exists ? load_bits(Q_TYPE, q, offset) : 0);
            }
            uint4 keys[CHUNKS * CHUNK];
            const int key = span + item / CHUNK, own = d + item % CHUNK * K_RUN;
            Source from = k + (tile.k + key * args.k.row + own) * SIZE_OF(K_TYPE);
            UNROLL_ON_GPU for (int i = 0; i < CHUNK; i++) {
                const int count = is_among(key + i * (GROUP / CHUNK), walk) ? args.depth - own : 0;
                UNROLL_ON_GPU for (int chunk = 0; chunk < CHUNKS; chunk++) {
                    keys[chunk * CHUNK + i] = load_vector(from + chunk * CHUNK * 16, chunk * CHUNK * K_RUN < count);
                }
                from += args.k.row * (GROUP / CHUNK * SIZE_OF(K_TYPE));
            }
            UNROLL_ON_GPU for (int i = 0; i * GROUP < ROWS * STRETCH; i++) rows[item + i * GROUP] = own_queries[i];
            UNROLL_ON_GPU for (int chunk = 0; chunk < CHUNKS; chunk++) {
                UNROLL_ON_GPU for (int i = 0; i < CHUNK; i++) {
                    staged[(item / CHUNK + i * (GROUP / CHUNK)) * PITCH + item % CHUNK] = keys[chunk * CHUNK + i];
                }
                barrier(CLK_LOCAL_MEM_FENCE);
                ROLLED for (int i = 0; i < CHUNK; i++) {
                    add_to_scores(scores, rows + (chunk * CHUNK + i) * K_RUN, staged[item * PITCH + i]);
                }
                barrier(CLK_LOCAL_MEM_FENCE);
            }
        }
        while ((d += STRETCH) < args.depth);

        uint seen = 0;  // a bit for each row
        UNROLL_ON_GPU for (int r = 0; r < ROWS; r++) {
            const Query query = query_at(&args, &tile, r);
            const float addend = mask_at(&args, mask, &query, span + item);
            seen |= (addend != UNSEEN) << r;
            scores[r] = score_of(scores[r], args.scale, addend);
            rows[r * SPAN + item] = fmin(scores[r], INFINITY);  // NaN becomes +inf
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        if (item < ROWS * BLOCKS * PARTS) {
            float4 most = UNSEEN;
            UNROLL for (int i = 0; i < BLOCK / PARTS / 4; i++) {
                most = fmax(most, ((local const float4 *)rows)[item / PARTS * (BLOCK / 4) + i * PARTS + item % PARTS]);
            }
            ((local float *)greatest)[item] = greatest_of_four(most);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL_ON_GPU for (int r = 0; r < ROWS; r++) {
            float level = LEAST_LEVEL;
            UNROLL for (int block = 0; block < BLOCKS; block++) {
                if (block <= item / BLOCK) level = level_for(greatest_of_four(greatest[r * BLOCKS + block]), level);
            }
            rows[r * SPAN + item] = seen >> r & 1 ? weight_of(level, scores[r]) : NOT_SEEN;
        }

        float sums[OWN_ROWS], ones[OWN_ROWS], levels[OWN_ROWS];
        UNROLL_ON_GPU for (int r = 0; r < OWN_ROWS; r++) sums[r] = ones[r] = 0.0f, levels[r] = LEAST_LEVEL;
        UNROLL_ON_GPU for (int block = 0; block < BLOCKS; block++) {
            UNROLL_ON_GPU for (int i = 0; i < V_LOADS; i++) staged[item + i * GROUP] = values[block * V_LOADS + i];
            barrier(CLK_LOCAL_MEM_FENCE);
            if (down < ROWS) {
                UNROLL_ON_GPU for (int r = 0; r < OWN_ROWS; r++) {
                    const float most = greatest_of_four(greatest[(down + r * DOWN) * BLOCKS + block]);
                    const float level = level_for(most, levels[r]), factor = rise_factor(levels[r], level);
                    levels[r] = level, sums[r] *= factor, ones[r] *= factor;
                }
                ROLLED for (int part = 0; part < BLOCK; part += 32) {
                    UNROLL_ON_GPU for (int key = part; key < part + 32; key += 4) {
                        float four[4];
                        UNROLL for (int i = 0; i < 4; i++) {
                            const Pack pack = load_local(V_TYPE, 1, (local uchar *)staged, (key + i) * WIDTH + column);
                            four[i] = to_float(V_TYPE, pack.words[0]);
                        }
                        UNROLL_ON_GPU for (int r = 0; r < OWN_ROWS; r++) {
                            const float4 w =
                                *(local const float4 *)(rows + (down + r * DOWN) * SPAN + block * BLOCK + key);
                            add_to_sums(sums + r, ones + r, w.x, four[0]),
                                add_to_sums(sums + r, ones + r, w.y, four[1]);
                            add_to_sums(sums + r, ones + r, w.z, four[2]),
                                add_to_sums(sums + r, ones + r, w.w, four[3]);
                        }
                    }
                }
            }
            barrier(CLK_LOCAL_MEM_FENCE);
        }

        UNROLL_ON_GPU for (int r = 0; r < OWN_ROWS; r++) {
            const uint row = down + r * DOWN, own = tile.column + column;
            if (row >= ROWS || tile.row + row >= args.rows || own >= args.width || walk.first == walk.end) continue;
            global float *partial = partial_at(&args, &tile, y, tile.row + row, span / SPAN);
            partial[own] = sums[r];
            if (own == 0) vstore2((float2)(ones[r], levels[r]), 0, partial + partial_weights(&args));
        }
    }
    while ((span += SPAN) < walk.end);
}
