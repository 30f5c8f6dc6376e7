// Radix selection and a bitonic sort, each done by a whole work-group. Every work-item must make the same calls.
#include "topk.h"

#define BINS GROUP  // a work-item owns a bin
// Most keys of real data share a few bins. With this many histograms, at most two neighbours meet in one word.
#define COPIES 16
#define BIN_WORDS ((BINS + 1) * COPIES)  // a last bin takes the keys that do not count, which saves a branch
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

typedef struct __attribute__((aligned(16))) {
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
    UNROLL for (uint i = 0; i < SIDE; i++) sum += exchange->items[side * SIDE + i] * (i < lane);
    if (lane == SIDE - 1) exchange->sides[side] = sum + value;
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (uint i = 0; i < SIDE; i++) sum += exchange->sides[i] * (i < side);
    return sum;
}

// The sum over all work-items in the last `sum_before`.
INLINE Count last_total(local const Exchange *exchange) {
    Count sum = 0;
    UNROLL for (uint i = 0; i < SIDE; i++) sum += exchange->sides[i];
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
    if (item < COPIES) bins[BINS * COPIES + item] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    Pack next = load_elements(&field->line, first_of(field, min(start + item, stop - 1)));
    for (Count p = start + item; p < stop; p += GROUP) {
        const Pack pack = next;
        if (p + GROUP < stop) next = load_elements(&field->line, first_of(field, p + GROUP));
        UNROLL for (int i = 0; i < PACK; i++) {
            const Key digit = min((key_in(&field->line, &pack, i) - cut.low) >> shift, (Key)BINS);
            atomic_inc(bins + (uint)digit * COPIES + item % COPIES);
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

// In a tile, work-items take neighbouring runs of up to 32 elements, so that winners come out by index.
#define RUN_PACKS (32 / PACK)
#define TILE_PACKS (GROUP * RUN_PACKS)

// One bit for each element of a work-item's run.
typedef struct {
    Count start;  // the run's first pack
    uint above, tied;
} Marks;

INLINE Marks mark_tile(const Field *field, Count tile, Count stop, Cut cut) {
    const uint packs = min(stop - tile, (Count)TILE_PACKS), each = (packs + GROUP - 1) / GROUP;
    const uint first = min((uint)get_local_id(0) * each, packs);
    uint above = 0, reached = 0;
    for (uint p = min(first + each, packs); p > first; p--) {
        const Pack pack = load_elements(&field->line, first_of(field, tile + p - 1));
        above <<= PACK, reached <<= PACK;
        UNROLL for (int i = 0; i < PACK; i++) {
            const Key key = key_in(&field->line, &pack, i);
            if (key > cut.high) above |= 1u << i;
            if (key >= cut.low) reached |= 1u << i;
        }
    }
    const Marks marks = {tile + first, above, reached & ~above};
    return marks;
}

// A work-item's winners, and the place of its first one.
typedef struct {
    Count start, place;
    uint bits;
} Winners;

// `seen` tallies all that precedes the tile, and moves past it.
INLINE Winners
winners_in_tile(const Field *field, Count tile, Count stop, Cut cut, Tally *seen, local Exchange *exchange) {
    const Marks marks = mark_tile(field, tile, stop, cut);
    const uint before = sum_before(popcount(marks.above) << 16 | popcount(marks.tied), exchange);
    const Count ties_taken = min(seen->tied + (before & 0xFFFF), cut.ties);
    uint losers = marks.tied;
    for (Count left = cut.ties - ties_taken; left > 0 && losers; left--) losers &= losers - 1;
    const Winners winners = {
        marks.start, seen->above + (before >> 16) + ties_taken, marks.above | (marks.tied ^ losers)
    };
    const uint total = last_total(exchange);
    seen->above += total >> 16, seen->tied += total & 0xFFFF;
    return winners;
}

// Takes the first of them, and returns its index.
INLINE Count take_winner(const Field *field, Winners *winners) {
    const uint bit = 31 - clz(winners->bits & -winners->bits);
    winners->bits &= winners->bits - 1;
    return first_of(field, winners->start + bit / PACK) + bit % PACK;
}

INLINE void put_in_order(Entry *first, Entry *second) {
    const Entry held = *first;
    *first = better(held, *second);
    *second = worse(held, *second);
}

// Best first. `size` is a power of two from 4. Barriers stand before and after.
// A step takes four entries through two stages, at distances 2 gap and gap. Where only the stage at distance 1 is left,
// the one at distance 2 runs again, which changes nothing.
INLINE void sort_entries(local Entry *entries, uint size) {
    uint run = 4, gap = 1;
    barrier(CLK_LOCAL_MEM_FENCE);
    do {
        const bool mirrors = 4 * gap == run;  // the first step of a merge reads the second half backwards
        for (uint quad = get_local_id(0); quad < size / 4; quad += GROUP) {
            const uint first = 4 * quad - 3 * (quad & (gap - 1));
            const uint third = mirrors ? (first + gap) ^ (run - 1) : first + 2 * gap;
            Entry a = entries[first], b = entries[first + gap];
            Entry c = entries[mirrors ? third + gap : third], d = entries[mirrors ? third : third + gap];
            if (run == 4) put_in_order(&a, &b), put_in_order(&d, &c);
            put_in_order(&a, &c), put_in_order(&b, &d);
            put_in_order(&a, &b), put_in_order(&c, &d);
            entries[first] = a, entries[first + gap] = b, entries[third] = c, entries[third + gap] = d;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        if (gap == 1) run *= 2, gap = run / 4;
        else gap = max(gap / 4, 1u);
    } while (run <= size);
}
