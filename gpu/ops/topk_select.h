// Radix selection and a bitonic sort, each done by a whole work-group. Every work-item must make the same calls.
#include "topk.h"

#define BINS GROUP  // a work-item owns a bin
// Most keys of real data share a few bins. With this many histograms, at most two neighbours meet in one word.
#define COPIES 16
#define SIDE 16  // GROUP is SIDE squared

// The winners are the keys above `high`, and the first `ties` of those from `low` to `high`.
typedef struct {
    Key low, high;
    Count ties;
    uint is_final;
} Cut;

typedef struct {
    Count above, tied;
} Tally;

typedef struct {
    Count items[GROUP], sides[SIDE];
    Cut cut;
} Exchange;

// The elements to choose from, in packs: a whole row, or just its listed chunks of 2^chunk_shift elements.
typedef struct {
    Line line;
    Count packs;
    local const uint *chunks;
    uint chunk_shift;  // 0 without a list
} Field;

INLINE Field whole_row(Line line) {
    const Field field = {line, (line.length + PACK - 1) / PACK, 0, 0};
    return field;
}

INLINE Count first_of(const Field *field, Count pack) {
    const Count flat = pack * PACK;
    const uint shift = field->chunk_shift;
    return shift ? ((Count)field->chunks[flat >> shift] << shift) + (flat & ((1u << shift) - 1)) : flat;
}

// The sum of `value` over the work-items before this one.
INLINE Count sum_before(Count value, local Exchange *exchange) {
    const uint item = get_local_id(0), side = item / SIDE, lane = item % SIDE;
    exchange->items[item] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    Count sum = 0;
    UNROLL for (uint i = 0; i < SIDE - 1; i++) sum += i < lane ? exchange->items[side * SIDE + i] : 0;
    if (lane == SIDE - 1) exchange->sides[side] = sum + value;
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (uint i = 0; i < SIDE - 1; i++) sum += i < side ? exchange->sides[i] : 0;
    return sum;
}

INLINE Cut first_cut(Count k) {
    const Cut cut = {0, GREATEST_KEY, k, 0};
    return cut;
}

// Counts the tied keys of some packs by the digit at `shift`. Work-item i gets the count of digit 255 - i.
INLINE uint count_digits(const Field *field, Count start, Count stop, Cut cut, int shift, local uint *bins) {
    const uint item = get_local_id(0);
    UNROLL for (int i = 0; i < COPIES; i++) bins[i * GROUP + item] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (Count p = start + item; p < stop; p += GROUP) {
        const Pack pack = load_elements(&field->line, first_of(field, p));
        UNROLL for (int i = 0; i < PACK; i++) {
            const Key digit = (key_in(&field->line, &pack, i) - cut.low) >> shift;
            if (digit < BINS) atomic_inc(bins + (uint)digit * COPIES + item % COPIES);
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    uint count = 0;
    UNROLL for (int i = 0; i < COPIES; i++) count += bins[(BINS - 1 - item) * COPIES + (item / 2 + i) % COPIES];
    return count;
}

// Moves the cut to the digit that holds the last winner.
INLINE Cut narrowed(Cut cut, Count count, int shift, local Exchange *exchange) {
    const Count better_keys = sum_before(count, exchange);
    if (better_keys < cut.ties && cut.ties <= better_keys + count) {
        const Key low = cut.low + ((Key)(BINS - 1 - get_local_id(0)) << shift);
        const Cut next = {low, low + (((Key)1 << shift) - 1), cut.ties - better_keys, cut.ties == better_keys + count};
        exchange->cut = next;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    return exchange->cut;
}

INLINE Cut find_cut(const Field *field, Count k, local uint *bins, local Exchange *exchange) {
    Cut cut = first_cut(k);
    int shift = KEY_BITS;
    do {
        shift -= 8;
        cut = narrowed(cut, count_digits(field, 0, field->packs, cut, shift, bins), shift, exchange);
    } while (shift > 0 && !cut.is_final);
    return cut;
}

// Work-items take neighbouring runs of packs, so that winners come out by index.
typedef struct {
    Count start, stop;
} Span;

INLINE Span own_span(Count start, Count stop) {
    const Count each = (stop - start + GROUP - 1) / GROUP, first = start + (Count)get_local_id(0) * each;
    const Span span = {min(first, stop), min(first + each, stop)};
    return span;
}

INLINE Tally tally_span(const Field *field, Span span, Cut cut) {
    uint above = 0, reached = 0;
    for (Count p = span.start; p < span.stop; p++) {
        const Pack pack = load_elements(&field->line, first_of(field, p));
        UNROLL for (int i = 0; i < PACK; i++) {
            const Key key = key_in(&field->line, &pack, i);
            above += key > cut.high;
            reached += key >= cut.low;
        }
    }
    const Tally tally = {above, reached - above};
    return tally;
}

INLINE Tally tally_before(Tally own, local Exchange *exchange) {
    Tally before;
    before.above = sum_before(own.above, exchange);
    before.tied = sum_before(own.tied, exchange);
    return before;
}

// Runs `keep` with `place`, `index` and `key` for each winner in a span. `before` tallies all that precedes the span.
#define FOR_EACH_WINNER(field, span, cut, own, before, keep)                                   \
    {                                                                                          \
        Count place = (before).above + min((before).tied, (cut).ties);                         \
        Count ties_left = (cut).ties - min((before).tied, (cut).ties);                         \
        const Count end = place + (own).above + min((own).tied, ties_left);                    \
        for (Count p = (span).start; place < end; p++) {                                       \
            const Count first = first_of(&(field), p);                                         \
            const Pack pack = load_elements(&(field).line, first);                             \
            UNROLL for (int i = 0; i < PACK; i++) {                                            \
                const Key key = key_in(&(field).line, &pack, i);                               \
                if (key > (cut).high || (key >= (cut).low && ties_left)) {                     \
                    const Count index = first + i;                                             \
                    keep;                                                                      \
                    ties_left -= key <= (cut).high;                                            \
                    place++;                                                                   \
                }                                                                              \
            }                                                                                  \
        }                                                                                      \
    }

// Best first. `size` is a power of two from 2. Barriers stand before and after.
INLINE void sort_entries(local Entry *entries, uint size) {
    uint run = 2, gap = 1;
    barrier(CLK_LOCAL_MEM_FENCE);
    do {
        for (uint pair = get_local_id(0); pair < size / 2; pair += GROUP) {
            const uint lower = 2 * pair - (pair & (gap - 1));
            const uint upper = 2 * gap == run ? lower ^ (run - 1) : lower + gap;
            const Entry a = entries[lower], b = entries[upper];
            entries[lower] = better(a, b);
            entries[upper] = worse(a, b);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        if (gap == 1) gap = run, run *= 2;
        else gap /= 2;
    } while (run <= size);
}
