// Dense tensors whose slices are whole words: x is [outer, size, words] and y [outer, picks, words].
#include "addressing.h"

kernel GROUP_OF(GROUP) void gather_rows(
    global const WORD *restrict x, Source indices, global WORD *restrict y, Divisor words, Divisor picks, long size,
    uint count
) {
    uint outer = get_global_id(0);
    if (outer >= count) return;
    const uint word = take_digit(&outer, words), pick = take_digit(&outer, picks);
    const long index = to_integer(INDEX, load_bits(INDEX, indices, pick));
    const long row = outer * size + clamp(index < 0 ? index + size : index, 0L, size - 1);
    y[get_global_id(0)] = x[row * words.value + word];
}
