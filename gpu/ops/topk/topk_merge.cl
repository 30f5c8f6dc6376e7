// Any k: the winners go to a list in global memory, by index. Runs of it are sorted in local memory, and then merged.
#include "topk_select.h"

typedef struct {
    Count start, stop;
} Span;

// Lists the winners in a span of packs. `seen` tallies all that precedes it.
INLINE void list_winners(
    const Field *field, Span span, Cut cut, Tally seen, global Entry *list, local Exchange *exchange
) {
    do {
        Winners winners = winners_in_tile(field, span.start, span.stop, cut, &seen, exchange);
        while (winners.bits) {
            const Count index = take_winner(field, &winners);
            list[winners.place++] = entry_of(key_at(&field->line, index), index);
        }
    } while ((span.start += TILE_PACKS) < span.stop);
}

// One work-group lists a row's winners.
kernel GROUP_OF(GROUP) void topk_list_row(Source x, global Entry *lists, Rows rows, Order order, ulong k) {
    local uint bins[BIN_WORDS];
    local Exchange exchange;
    const ulong row = get_group_id(0);
    const Field field = whole_row(line_of(x, &rows, row, order));
    const Cut cut = find_cut(&field, k, bins, &exchange);
    const Span all = {0, field.packs};
    const Tally nothing = {0, 0};
    list_winners(&field, all, cut, nothing, lists + row * k, &exchange);
}

// Or up to GROUP work-groups do, each on a part of the row: they count and narrow for each digit, tally, and list.
typedef struct {
    ulong k, packs;  // of a part
    uint count, unused;
} Parts;

INLINE Span part_span(const Field *field, Parts parts) {
    const Count start = get_group_id(0) % parts.count * parts.packs;
    const Span span = {start, min((Count)(start + parts.packs), field->packs)};
    return span;
}

INLINE Cut cut_before(int shift, global const Cut *cuts, ulong row, Parts parts) {
    if (shift == KEY_BITS - 8) return first_cut(parts.k);
    return cuts[row];
}

kernel GROUP_OF(GROUP) void topk_count(
    Source x, global const Cut *cuts, global uint *counts, Rows rows, Order order, Parts parts, int shift
) {
    local uint bins[BIN_WORDS];
    const ulong row = get_group_id(0) / parts.count;
    const Field field = whole_row(line_of(x, &rows, row, order));
    const Span part = part_span(&field, parts);
    const Cut cut = cut_before(shift, cuts, row, parts);
    counts[get_global_id(0)] = count_digits(&field, part.start, part.stop, cut, shift, bins);
}

kernel GROUP_OF(GROUP) void topk_narrow(
    global const Cut *cuts, global const uint *counts, global Cut *next_cuts, Parts parts, int shift
) {
    local Exchange exchange;
    const ulong row = get_group_id(0);
    Count count = 0;
    for (uint part = 0; part < parts.count; part++)
        count += counts[(row * parts.count + part) * BINS + get_local_id(0)];
    const Cut cut = narrowed(cut_before(shift, cuts, row, parts), count, shift, &exchange);
    if (get_local_id(0) == 0) next_cuts[row] = cut;
}

INLINE Tally sum_over_group(Tally own, local Exchange *exchange) {
    Tally total;
    sum_before(own.above, exchange);
    total.above = last_total(exchange);
    sum_before(own.tied, exchange);
    total.tied = last_total(exchange);
    return total;
}

kernel GROUP_OF(GROUP) void topk_tally(
    Source x, global const Cut *cuts, global Tally *tallies, Rows rows, Order order, Parts parts
) {
    local Exchange exchange;
    const ulong row = get_group_id(0) / parts.count;
    const Field field = whole_row(line_of(x, &rows, row, order));
    const Span part = part_span(&field, parts);
    Tally own = {0, 0};
    for (Count tile = part.start; tile < part.stop; tile += TILE_PACKS) {
        const Marks marks = mark_tile(&field, tile, part.stop, cuts[row]);
        own.above += popcount(marks.above), own.tied += popcount(marks.tied);
    }
    const Tally total = sum_over_group(own, &exchange);
    if (get_local_id(0) == 0) tallies[get_group_id(0)] = total;
}

kernel GROUP_OF(GROUP) void topk_list_part(
    Source x, global const Cut *cuts, global const Tally *tallies, global Entry *lists, Rows rows, Order order,
    Parts parts
) {
    local Exchange exchange;
    const ulong row = get_group_id(0) / parts.count;
    const Field field = whole_row(line_of(x, &rows, row, order));
    Tally earlier = {0, 0};
    if (get_local_id(0) < get_group_id(0) % parts.count) earlier = tallies[row * parts.count + get_local_id(0)];
    const Tally seen = sum_over_group(earlier, &exchange);
    list_winners(&field, part_span(&field, parts), cuts[row], seen, lists + row * parts.k, &exchange);
}

kernel GROUP_OF(GROUP) void topk_sort_runs(global Entry *lists, ulong k, uint run) {
    local Entry entries[LONGEST_RUN];
    const ulong runs = (k + run - 1) / run, row = get_group_id(0) / runs, first = get_group_id(0) % runs * run;
    global Entry *list = lists + row * k;
    for (uint i = get_local_id(0); i < run; i += GROUP) entries[i] = first + i < k ? list[first + i] : NO_ENTRY;
    sort_entries(entries, run);
    for (uint i = get_local_id(0); i < run && first + i < k; i += GROUP) list[first + i] = entries[i];
}

// Where an entry belongs once the sorted runs of 2^run_shift entries are merged into runs of 2^merged_shift.
INLINE ulong merged_place(global const Entry *list, ulong k, ulong place, uint run_shift, uint merged_shift) {
    const Entry entry = list[place];
    const ulong first = place >> merged_shift << merged_shift, stop = min(k, first + (1ul << merged_shift));
    ulong merged = first;
    for (ulong start = first; start < stop; start += 1ul << run_shift) {
        Count low = 0, high = min(stop - start, 1ul << run_shift);
        if (start >> run_shift == place >> run_shift) low = high = place - start;
        while (low < high) {
            const Count middle = low + (high - low) / 2;
            if (beats(list[start + middle], entry)) low = middle + 1;
            else high = middle;
        }
        merged += low;
    }
    return merged;
}

kernel GROUP_OF(GROUP) void topk_merge(
    global const Entry *lists, global Entry *merged, ulong k, ulong total, uint run_shift, uint merged_shift
) {
    const ulong flat = get_global_id(0), first = flat / k * k;
    if (flat < total)
        merged[first + merged_place(lists + first, k, flat - first, run_shift, merged_shift)] = lists[flat];
}

// The last merge writes the outputs.
kernel GROUP_OF(GROUP) void topk_finish(
    Source x, Target values, Target indices, global const Entry *lists, Rows rows, Rows results, Order order,
    ulong total, uint run_shift, uint merged_shift
) {
    const ulong flat = get_global_id(0), k = results.length, row = flat / k;
    if (flat >= total) return;
    const ulong place = merged_place(lists + row * k, k, flat - row * k, run_shift, merged_shift);
    const Line line = line_of(x, &rows, row, order);
    const long offset = row_origin(&results, row) + axis_offset(results.along, place);
    store_winner(values, indices, offset, &line, position_of(lists[flat]), order);
}
