// One pass along the innermost axis. A work-group stages a span of LINES lines in local memory, column by column, so
// that an item, which makes one output of each line, gets a tap of all of them with one load and one weight.
#include "blend.h"

// An item stages a block of 8 columns. The gap after each block puts the blocks in different banks.
INLINE uint slot_of(uint column) { return (column + column / 8) * LINES; }

// Tile t is `tile_outputs` outputs, whose taps lie in the columns from spans[t].x to before spans[t].y. A sheet
// is as many lines as lie evenly apart in both tensors.
kernel GROUP_OF(ITEMS) void blend_lines(
    Source x, Target y, PostTable post, Firsts first, Weights weights, uint taps, uint outputs,
    global const int2 *restrict spans, Divisor tiles, uint tile_outputs, Walk from, Walk to, Axis to_output,
    Divisor chunks, uint sheet_lines, int size
) {
    local uint4 staged[(8 * ITEMS + ITEMS) * LINES * SIZE_OF(SRC) / 16];
    local uchar *columns = (local uchar *)staged;
    uint sheet = get_group_id(0);
    const uint tile = take_digit(&sheet, tiles), skipped = take_digit(&sheet, chunks) * LINES, item = get_local_id(0);
    const uint first_line = sheet * sheet_lines + skipped, lines = sheet_lines - skipped;
    const int2 span = spans[tile];

    const int column = span.x + 8 * item;
    if (column < span.y) {
        Pack block[LINES];
        long start = walk_offset(from, first_line) + column;
        UNROLL for (int line = 0; line < LINES; line++) {
            block[line] = load_pack(SRC, 8, x, start, size - column);
            if (line + 1 < lines) start += from.step;
        }
        UNROLL for (int i = 0; i < 8; i++) {
            Pack turned = zero_pack();
            UNROLL for (int line = 0; line < LINES; line++) {
                pack_put(SRC, &turned, line, pack_get(SRC, &block[line], i));
            }
            store_local(SRC, LINES, columns, slot_of(8 * item) + i * LINES, turned);
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    const uint o = tile * tile_outputs + item;
    if (item >= tile_outputs || o >= outputs) return;
    Value sums[LINES];
    UNROLL for (int line = 0; line < LINES; line++) sums[line] = NO_TAPS;
    const uint first_column = first[o] - span.x;
    _Pragma("unroll 4") for (uint k = 0; k < taps; k++) {
        const Pack tap = load_local(SRC, LINES, columns, slot_of(first_column + k));
        const Value weight = weights[k * outputs + o];
        UNROLL for (int line = 0; line < LINES; line++) {
            sums[line] = add_tap(sums[line], weight, value_of(pack_get(SRC, &tap, line)));
        }
    }
    const long target = walk_offset(to, first_line) + axis_offset(to_output, o);
    UNROLL for (int line = 0; line < LINES; line++) {
        if (line < lines) store_bits(DST, y, target + line * to.step, finish_sum(sums[line], post, 0));
    }
}
