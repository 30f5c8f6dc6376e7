// What the kernels of attention share: which keys a query sees, and the scalar steps of the rule in
// opspec/ops/attention.py, whose numbers the comments cite.
//
// The queries that read one head of k and v are its rows: row = t * (H / G) + the head's place in its group.
// A work-group takes a tile of ROWS rows by WIDTH columns of v. With SPLIT, several work-groups share a tile's spans of
// keys, and write each span's sums as a partial result; attention_fold.cl then folds those in order.
//
// attention.py gives the macros of post.h, and these:
//   Q_TYPE, K_TYPE, V_TYPE, DST   dtypes
//   MASK_TYPE                     a dtype, or NO_MASK
//   WEIGHT_TYPE                   what weights are rounded to: F32 for "fma", else the operands' dtype
#include "addressing.h"
#include "post.h"
#include "vendor.h"

#define BLOCK 64
#define SPAN 256
#define HEADROOM 8.0f
#define LEAST_LEVEL (-FLT_MAX)
#define UNSEEN (-INFINITY)
#define NO_MASK (-1)

// [batch, head, row, column]. Only the first two axes can be blocked.
typedef struct {
    Axis batch, head;
    long base, row, column;
    int has_pairs, unused;  // whether a row's elements can move in aligned pairs
} Strides;

// A number for each sequence. Without a buffer it is `most`.
typedef struct {
    long base;
    int most, is_i64;
} Counts;

typedef struct {
    Strides q, k, v, mask, y;
    Counts lengths, query_lengths;
    Divisor group, key_heads, row_tiles, column_tiles, splits, abreast;
    uint rows, depth, width, spans, tiles, unused;
    uint reach, is_causal, aligns_at_end;
    float scale;
} AttentionArgs;

#define ATTENTION_BUFFERS \
    Source q, Source k, Source v, Source mask, Source lengths, Source query_lengths, PostTable post, Target y

// The keys from `first` to before `end`.
typedef struct {
    int first, end;
} Keys;

typedef struct {
    uint batch, key_head, row, column;
    int length, queries;  // of the sequence
    Keys any, all;  // those that some row may see, and those that every row may
    long k, v;  // the offsets of the head
} Tile;

typedef struct {
    uint head, t;
    Keys keys;
    long mask;  // the offset of its row
} Query;

INLINE long row_offset(const Strides *strides, uint batch, uint head, uint row) {
    return strides->base + axis_offset(strides->batch, batch) + axis_offset(strides->head, head) + row * strides->row;
}

// Its low and high word. Nothing here uses them, so that two such loads wait together.
INLINE int2 load_count(Counts counts, Source data, uint batch) {
    global const int *words = (global const int *)data + ((counts.base + batch) << counts.is_i64);
    return (int2)(data ? words[0] : counts.most, data && counts.is_i64 ? words[1] : 0);
}

INLINE int clamped_count(Counts counts, int2 words) {
    return clamp(counts.is_i64 ? as_long(words) : words.x, 0L, (long)counts.most);
}

INLINE Keys keys_of(const AttentionArgs *args, const Tile *tile, int t) {
    const int next = t + 1 + (args->aligns_at_end ? tile->length - tile->queries : 0);
    const int end = t < 0 || t >= tile->queries ? 0 : args->is_causal ? clamp(next, 0, tile->length) : tile->length;
    const Keys keys = {clamp((long)next - args->reach, 0L, (long)end), end};
    return keys;
}

// Tiles come for `abreast` heads at a time, and there from the last rows, which see the most keys under `causal`.
INLINE Tile
tile_at(const AttentionArgs *args, Source lengths, Source query_lengths, uint number, uint rows, uint width) {
    Tile tile;
    tile.column = take_digit(&number, args->column_tiles) * width;
    const uint head = take_digit(&number, args->abreast);
    tile.row = (args->row_tiles.value - 1 - take_digit(&number, args->row_tiles)) * rows;
    number = number * args->abreast.value + head;
    tile.key_head = take_digit(&number, args->key_heads);
    tile.batch = number;
    const int2 length = load_count(args->lengths, lengths, tile.batch);
    const int2 queries = load_count(args->query_lengths, query_lengths, tile.batch);
    tile.length = clamped_count(args->lengths, length), tile.queries = clamped_count(args->query_lengths, queries);
    const Keys top = keys_of(args, &tile, quotient(tile.row, args->group));
    const Keys bottom = keys_of(args, &tile, min((int)quotient(tile.row + rows - 1, args->group), tile.queries - 1));
    tile.any.first = top.first, tile.any.end = quotient(tile.row, args->group) < tile.queries ? bottom.end : 0;
    tile.all.first = bottom.first, tile.all.end = top.end;
    tile.k = row_offset(&args->k, tile.batch, tile.key_head, 0);
    tile.v = row_offset(&args->v, tile.batch, tile.key_head, 0);
    return tile;
}

// A tile, and the keys that its work-group walks over: from the start of a block, and with SPLIT in whole spans.
INLINE Tile numbered_tile(
    const AttentionArgs *args, Source lengths, Source query_lengths, uint number, uint rows, uint width, Keys *walk
) {
    const int split = take_digit(&number, args->splits);
    const Tile tile = tile_at(args, lengths, query_lengths, number, rows, width);
    const int first_span = tile.any.first / SPAN, spans = (tile.any.end + SPAN - 1) / SPAN - first_span;
    const int share = quotient(spans + args->splits.value - 1, args->splits);
    walk->first = max(tile.any.first / BLOCK * BLOCK, (first_span + min(split * share, spans)) * SPAN);
    walk->end = min(tile.any.end, (first_span + min((split + 1) * share, spans)) * SPAN);
    return tile;
}

INLINE Tile
own_tile(const AttentionArgs *args, Source lengths, Source query_lengths, uint rows, uint width, Keys *walk) {
    return numbered_tile(args, lengths, query_lengths, get_group_id(0), rows, width, walk);
}

// A row past the last has no keys.
INLINE Query query_at(const AttentionArgs *args, const Tile *tile, uint row) {
    Query query;
    query.t = tile->row + row;
    query.head = tile->key_head * args->group.value + take_digit(&query.t, args->group);
    query.keys = keys_of(args, tile, query.t);
    query.mask = row_offset(&args->mask, tile->batch, query.head, min(query.t, args->query_lengths.most - 1u));
    return query;
}

INLINE bool is_among(int key, Keys keys) { return (uint)(key - keys.first) < (uint)(keys.end - keys.first); }

INLINE float mask_value(ulong bits) { return MASK_TYPE == U8 ? (bits ? 0.0f : UNSEEN) : to_float(MASK_TYPE, bits); }

// What is added to a key's score, or UNSEEN.
INLINE float mask_at(const AttentionArgs *args, Source mask, const Query *query, int key) {
    if (!is_among(key, query->keys)) return UNSEEN;
    return MASK_TYPE == NO_MASK ? 0.0f : mask_value(load_bits(MASK_TYPE, mask, query->mask + key * args->mask.column));
}

// 1.
INLINE float score_of(float product, float scale, float mask) {
    if (MASK_TYPE == NO_MASK || MASK_TYPE == U8) return mask == UNSEEN ? UNSEEN : product * scale;
    return mask == UNSEEN ? UNSEEN : fma(product, scale, (mask < -0x1p127f ? -0x1p127f : mask) * 1.4426950408889634f);
}

// 3. A greatest score of +inf stands for NaN too.
INLINE float level_for(float greatest, float level) { return greatest > level ? ceil(greatest) + HEADROOM : level; }

INLINE float drop(float rise) { return as_float(as_uint((ROUNDER + 127.0f) - fmin(rise, 127.0f)) << 23); }

// What the sums are multiplied by when their level rises.
INLINE float rise_factor(float before, float level) { return level < INFINITY ? drop(level - before) : NAN; }

// 4, before the rounding to WEIGHT_TYPE. Distances are in units of 128, so that the clamp comes free with the fma.
// The coefficients make up for that with powers of two, which changes no rounding.
INLINE float weight_of(float level, float score) {
    float below;
#if PTX
    __asm__("fma.rn.sat.f32 %0, %1, 0fBC000000, %2;" : "=f"(below) : "f"(score), "f"(level * 0x1p-7f));
#else
    below = fmin((level - score) * 0x1p-7f, 1.0f);
#endif
    const float shifted = ROUNDER * 0x1p-7f - below, f = (ROUNDER * 0x1p-7f - shifted) - below;
    const float a = WEIGHT_TYPE == F16 ? 0x1p15f : 2.0f;
    float p;
    if (WEIGHT_TYPE == F32) {
        p = fma(fma(0.0001535336f * 0x1p42f * a, f, 0.0013398874f * 0x1p35f * a), f, 0.009618437f * 0x1p28f * a);
        p = fma(fma(fma(p, f, 0.055503324f * 0x1p21f * a), f, 0.24022648f * 0x1p14f * a), f, 0.6931472f * 0x1p7f * a);
    } else p = fma(fma(0.055008948f * 0x1p21f * a, f, 0.24221095f * 0x1p14f * a), f, 0.6932829f * 0x1p7f * a);
    return as_float(as_uint(fma(p, f, a)) + (as_uint(shifted) << 23));
}

// 6. The factors of a span's sums and of the totals so far.
typedef struct {
    float own, earlier;
} Fold;

INLINE Fold fold_levels(float *total_level, float level) {
    const float both = fmax(*total_level, level);
    const Fold fold = {drop(both - level), drop(both - *total_level)};
    *total_level = both;
    return fold;
}

INLINE float folded(Fold fold, float total, float sum) { return fma(sum, fold.own, total * fold.earlier); }

// 7.
INLINE float reciprocal_of(float weights) { return weights == 0.0f ? 0.0f : divide(1.0f, weights); }

INLINE float normalized(float total, float reciprocal) { return total * reciprocal + (total - total); }

// A value that is not finite enters the products as 0, since 0 times it would harm the queries that do not see it.
// This finds what that hid from a query among some keys. Bit i of the result is for the column
// `column + i / run * gap + i % run`.
INLINE uint columns_not_finite(
    const AttentionArgs *args, const Tile *tile, Source v, Source mask, const Query *query, Keys keys, uint column,
    int count, int run, int gap
) {
    const uint end = min(column + count / run * gap, args->width);
    uint found = 0;
    ROLLED for (int key = keys.first; key < keys.end; key++) {
        if (mask_at(args, mask, query, key) == UNSEEN) continue;
        ROLLED for (uint own = column, bit = 1; own < end; own += (own + 1) % run ? 1 : gap - run + 1, bit *= 2) {
            const ulong bits = load_bits(V_TYPE, v, tile->v + key * args->v.row + own * args->v.column);
            if (!isfinite(to_float(V_TYPE, bits))) found |= bit;
        }
    }
    return found;
}

// A partial result is a span's sums for one row, in whole pairs, then the sum of its weights and its level.
INLINE uint partial_weights(const AttentionArgs *args) { return (args->width + 1) / 2 * 2; }

INLINE global float *partial_at(const AttentionArgs *args, const Tile *tile, Target partials, uint row, uint span) {
    const long head = (long)tile->batch * args->key_heads.value + tile->key_head;
    return (global float *)partials + ((head * args->rows + row) * args->spans + span) * (partial_weights(args) + 2);
}
