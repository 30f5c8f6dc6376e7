// A work-group selects and sorts the winners of a row in local memory.
//
// A long row first gets a pyramid: level l + 1 holds the best element of each chunk of level l, and level 0 is the row.
// Every winner of a level lies in the k chunks that win on the level above, ties included, since each of those chunks
// holds an element that beats all of any other chunk. So the work-group reads the top, and k chunks of each level
// below.
#include "topk_select.h"

// A row's levels lie one after another, the top first, each rounded up to whole packs.
typedef struct {
    uint levels, chunk_shift, pitch, unused;
} Pyramid;

INLINE uint level_length(uint length, Pyramid pyramid, uint level) {
    return ((length - 1) >> level * pyramid.chunk_shift) + 1;
}

INLINE Line level_of(Line row_line, global const uchar *maxima, Pyramid pyramid, uint row, uint level) {
    if (level == 0) return row_line;
    long origin = (long)row * pyramid.pitch;
    for (uint above = pyramid.levels; above > level; above--)
        origin += (level_length(row_line.length, pyramid, above) + PACK - 1) / PACK * PACK;
    const Line line = {maxima, origin, {0, 1, 0, 0, 0}, level_length(row_line.length, pyramid, level), row_line.flip};
    return line;
}

// A work-item finds the best of one chunk. Neighbours take neighbouring chunks, or rows where those are closer.
kernel GROUP_OF(GROUP) void topk_maxima(
    Source x, global uchar *maxima, Rows rows, Order order, Pyramid pyramid, uint level, uint items, Divisor fastest,
    uint rows_are_fastest
) {
    uint slow = get_global_id(0);
    if (slow >= items) return;
    const uint fast = take_digit(&slow, fastest);
    const uint row = rows_are_fastest ? fast : slow, chunk = rows_are_fastest ? slow : fast;
    const Line row_line = line_of(x, &rows, row, order), below = level_of(row_line, maxima, pyramid, row, level - 1);
    Key best = 0;
    for (uint first = chunk << pyramid.chunk_shift; first < (chunk + 1) << pyramid.chunk_shift; first += 2 * PACK) {
        const Pack a = load_elements(&below, first), b = load_elements(&below, first + PACK);
        UNROLL for (int i = 0; i < PACK; i++) best = max(best, max(key_in(&below, &a, i), key_in(&below, &b, i)));
    }
    const long origin = level_of(row_line, maxima, pyramid, row, level).origin;
    store_bits(DTYPE, maxima, origin + chunk, bits_with(best, below.flip));
}

kernel GROUP_OF(GROUP) void topk_radix(
    Source x, Target values, Target indices, Source maxima, Rows rows, Rows results, Order order, Pyramid pyramid,
    uint sort_size
) {
    local union {
        uint bins[BIN_WORDS], winners[MOST_K];
        Entry entries[MOST_K];
    } shared;
    local uint chosen[MOST_K];
    local Exchange exchange;
    const uint item = get_local_id(0), row = get_group_id(0), k = results.length;
    const Line row_line = line_of(x, &rows, row, order);

    uint level = pyramid.levels;
    do {
        Field field = whole_row(level_of(row_line, maxima, pyramid, row, level));
        if (level < pyramid.levels) {
            field.packs = (k << pyramid.chunk_shift) / PACK;
            field.chunks = chosen;
            field.chunk_shift = pyramid.chunk_shift;
        }
        const Cut cut = find_cut(&field, k, shared.bins, &exchange);
        Tally seen = {0, 0};
        uint tile = 0;
        do {
            Winners winners = winners_in_tile(&field, tile, field.packs, cut, &seen, &exchange);
            while (winners.bits) shared.winners[winners.place++] = take_winner(&field, &winners);
        } while ((tile += TILE_PACKS) < field.packs);
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint i = item; i < k; i += GROUP) chosen[i] = shared.winners[i];
        barrier(CLK_LOCAL_MEM_FENCE);
    } while (level-- > 0);

    for (uint i = item; i < sort_size; i += GROUP)
        shared.entries[i] = i < k ? entry_of(key_at(&row_line, chosen[i]), i) : NO_ENTRY;
    sort_entries(shared.entries, sort_size);
    const long origin = row_origin(&results, row);
    for (uint i = item; i < k; i += GROUP) {
        const uint index = chosen[order.by_value ? position_of(shared.entries[i]) : i];
        store_winner(values, indices, origin + axis_offset(results.along, i), &row_line, index, order);
    }
}
