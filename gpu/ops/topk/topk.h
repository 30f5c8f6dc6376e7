// What every TopK kernel shares: where rows lie, and keys that are greater for a better element.
// Compiled in: DTYPE, and INDEX_BITS, the width of the positions that an Entry holds.
#include "addressing.h"

#define KEY_BITS (8 * SIZE_OF(DTYPE))
#define PACK (KEY_BITS == 64 ? 4 : 8)

#if KEY_BITS == 64
typedef ulong Key;
#else
typedef uint Key;
#endif

#if INDEX_BITS > 32
typedef ulong Count;
#else
typedef uint Count;
#endif

#define SIGN ((Key)1 << (KEY_BITS - 1))
#define GREATEST_KEY (SIGN - 1 + SIGN)
#define INFINITE_BITS (DTYPE == F16 ? 0x7C00u : DTYPE == BF16 ? 0x7F80u : 0x7F800000u)

// The rows of one tensor. `across` holds every axis but the one along a row.
typedef struct {
    Placement across;
    Index shape;
    Axis along;
    long length;
    Divisor inner;  // of a dense tensor: the rows that lie side by side
    uint is_dense, unused;
} Rows;

typedef struct {
    uint largest, by_value, has_wide_indices, unused;
} Order;

INLINE long row_origin(const Rows *rows, ulong row) {
    if (rows->is_dense) {
        const uint outer = quotient((uint)row, rows->inner);
        return row + outer * (rows->length - 1) * rows->inner.value;
    }
    const Index index = unflatten(row, &rows->shape);
    return offset_of(&rows->across, &index);
}

// One row in memory.
typedef struct {
    global const uchar *data;
    long origin;
    Axis along;
    Count length;
    Key flip;  // reverses the order of keys where the smallest elements win
} Line;

INLINE Line line_of(global const uchar *data, const Rows *rows, ulong row, Order order) {
    const Line line = {data, row_origin(rows, row), rows->along, (Count)rows->length, order.largest ? 0 : GREATEST_KEY};
    return line;
}

// Floats count up from -inf. Both zeros share a key. So do all NaNs: the negative ones wrap round to the top.
#define NAN_KEY (2 * INFINITE_BITS + 1)

INLINE Key key_of(Key bits, Key flip) {
    if (!IS_FLOAT(DTYPE)) return bits ^ (DTYPE == U8 ? 0 : SIGN) ^ flip;
    return min(bits >= SIGN ? INFINITE_BITS + SIGN - bits : INFINITE_BITS + bits, (Key)NAN_KEY) ^ flip;
}

// An element that has this key, or the nearest key that any element has.
INLINE Key bits_with(Key key, Key flip) {
    if (!IS_FLOAT(DTYPE)) return key ^ (DTYPE == U8 ? 0 : SIGN) ^ flip;
    const Key rising = min(key ^ flip, (Key)NAN_KEY);
    return rising >= INFINITE_BITS ? rising - INFINITE_BITS : INFINITE_BITS + SIGN - rising;
}

INLINE Key element_at(const Line *line, Count index) {
    return (Key)load_bits(DTYPE, line->data, line->origin + axis_offset(line->along, index));
}

INLINE Key key_at(const Line *line, Count index) { return key_of(element_at(line, index), line->flip); }

// PACK elements from `first` on. Past the row's end stands the worst value. It loses every tie by its index, so no
// kernel needs to know where a row ends.
INLINE Pack load_elements(const Line *line, Count first) {
    if (line->along.block_mask == 0 && line->along.stride == 1 && first + PACK <= line->length)
        return load_whole(DTYPE, PACK, line->data, line->origin + line->along.lower + first);
    const Key worst = bits_with(0, line->flip);
    Pack pack = zero_pack();
    UNROLL for (int i = 0; i < PACK; i++) {
        pack_put(DTYPE, &pack, i, first + i < line->length ? element_at(line, first + i) : worst);
    }
    return pack;
}

INLINE Key key_in(const Line *line, const Pack *pack, int i) {
    return key_of((Key)pack_get(DTYPE, pack, i), line->flip);
}

// A key above an inverted position: the entries of a row all differ, and the greater one comes first.
#define LAST_POSITION ((Count)((1ul << INDEX_BITS) - 1))
#if KEY_BITS + INDEX_BITS > 64
typedef ulong2 Entry;
INLINE Entry entry_of(Key key, Count position) { return (ulong2)((ulong)(LAST_POSITION - position), (ulong)key); }
INLINE Count position_of(Entry entry) { return LAST_POSITION - (Count)entry.x; }
INLINE bool beats(Entry a, Entry b) { return a.y > b.y || (a.y == b.y && a.x > b.x); }
INLINE Entry better(Entry a, Entry b) { return beats(a, b) ? a : b; }
INLINE Entry worse(Entry a, Entry b) { return beats(a, b) ? b : a; }
#else
#if KEY_BITS + INDEX_BITS > 32
typedef ulong Entry;
#else
typedef uint Entry;
#endif
INLINE Entry entry_of(Key key, Count position) { return (Entry)key << INDEX_BITS | (LAST_POSITION - position); }
INLINE Count position_of(Entry entry) { return (Count)~entry & LAST_POSITION; }
INLINE bool beats(Entry a, Entry b) { return a > b; }
INLINE Entry better(Entry a, Entry b) { return max(a, b); }
INLINE Entry worse(Entry a, Entry b) { return min(a, b); }
#endif
#define NO_ENTRY ((Entry)0)

INLINE void store_winner(Target values, Target indices, long offset, const Line *line, Count index, Order order) {
    store_bits(DTYPE, values, offset, element_at(line, index));
    if (order.has_wide_indices) store_bits(I64, indices, offset, index);
    else store_bits(I32, indices, offset, index);
}
