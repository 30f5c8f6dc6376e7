// Lays weights out for conv_mma.cl and conv_im2col.cl: one correction for each column, and then for each set of
// columns, slice and tap the 32 bytes of each column, as an unswizzled_descriptor.
#include "addressing.h"
#include "packed_math.h"

#define CHUNK (16 / SIZE_OF(SRC))

typedef struct {
    long offset;  // of its feature in the weights
    int first_tap, zero_point;  // first_tap is negative for a column of zeros
} Column;

typedef struct {
    uint first_input, first_step, taps, weights;
} ColumnSet;

typedef struct {
    Axis input;
    uint all_columns, columns, inputs, slices, pieces, counts_all_inputs, is_unsigned, run, unused;
    int zero_point;
} PackingArgs;

// The place of a column among its set's sums. Four items share 8 places, and each is to get a run of columns.
INLINE uint place_of(uint column, uint run) {
    const uint i = column % run;
    return column / (4 * run) * 4 * run + i / 2 * 8 + column / run % 4 * 2 + i % 2;
}

// In chunks of 16 bytes. A step is one tap of one slice.
INLINE ulong chunk_at(const PackingArgs *args, ColumnSet set, uint column, uint step, uint second_half) {
    const uint place = place_of(column % args->columns, args->run);
    const ulong start = args->all_columns / 4 + (ulong)(set.weights + step) * 2 * args->columns;
    return start + place / 8 * 16 + second_half * 8 + place % 8;
}

// A weight less its zero point may need nine bits. It is then a sum of pieces, and each piece gets a tap of its own.
INLINE uint piece_of(int weight, uint piece, const PackingArgs *args) {
    for (uint i = 0; i < piece; i++) weight -= clamp(weight, -128, 127);
    return (args->is_unsigned ? weight : clamp(weight, -128, 127)) & 0xFF;
}

kernel GROUP_OF(GROUP) void conv_mma_weights(
    Source weights, Target packed, global const Column *columns, global const ColumnSet *sets,
    global const long *tap_offsets, PackingArgs args
) {
    const uint second_half = get_global_id(0) % 2, number = get_global_id(0) / 2 % args.all_columns;
    const uint step = get_global_id(0) / 2 / args.all_columns;
    const Column column = columns[number];
    const ColumnSet set = sets[number / args.columns];
    if (step >= args.slices * set.taps) return;
    const uint tap = step % set.taps, first = (step / set.taps * 2 + second_half) * CHUNK;
    Pack pack = zero_pack();
    for (int i = CHUNK - 1; i >= 0; i--) {
        uint bits = 0;
        if (column.first_tap >= 0 && first + i < args.inputs) {
            const long input = axis_offset(args.input, (args.counts_all_inputs ? set.first_input : 0) + first + i);
            bits = load_bits(SRC, weights, column.offset + input + tap_offsets[column.first_tap + tap / args.pieces]);
            if (!IS_FLOAT(SRC)) bits = piece_of(to_integer(SRC, bits) - column.zero_point, tap % args.pieces, &args);
        }
        pack_push(SRC, CHUNK, &pack, bits);
    }
    store_aligned(U8, 16, packed, 16 * chunk_at(&args, set, number, step, second_half), pack);
}

// The tensor cores multiply x as it is stored, so its zero point times the sum of the weights must come off.
kernel GROUP_OF(GROUP) void conv_mma_corrections(global uint *packed, global const ColumnSet *sets, PackingArgs args) {
    const uint number = get_global_id(0);
    if (number >= args.all_columns) return;
    const ColumnSet set = sets[number / args.columns];
    uint sum = 0;
    for (uint chunk = 0; chunk < 2 * args.slices * set.taps; chunk++) {
        global const uint *words = packed + 4 * chunk_at(&args, set, number, chunk / 2, chunk % 2);
        for (int w = 0; w < 4; w++) sum = dp4a(args.is_unsigned ? U8 : I8, words[w], U8, 0x01010101, sum);
    }
    packed[number] = sum * -args.zero_point;
}
