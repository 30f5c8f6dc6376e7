// Packs weights and their quantization parameters as gemm_fragments.h describes. Beyond N and K both are zeros.
#include "gemm_fragments.h"

// Takes the block and the matrix off a flat index.
INLINE Tile block_of(const GemmArgs *args, uint index) {
    Tile tile;
    tile.column = take_digit(&index, args->column_tiles) * BLOCK;
    UNROLL for (int axis = BATCH_RANK - 1; axis >= 0; axis--) tile.batch[axis] = take_digit(&index, args->batch[axis]);
    return tile;
}

// A work-group makes one stage of one block.
kernel GROUP_OF(GROUP) void gemm_fragments(Source weights, global uint *to, GemmArgs args, Divisor stages) {
    uint index = get_group_id(0);
    const uint stage = take_digit(&index, stages), per_word = 32 / ELEMENT_BITS;
    const Tile tile = block_of(&args, index);
    const long origin = matrix_offset(&args.weights, &tile, 0, 0);
    for (uint place = get_local_id(0); place < BLOCK_BYTES / 4; place += GROUP) {
        const uint lane = place / 4 % 32, first = (place / 128 * 4 + place % 4) * PACK_FACTOR;
        uint word = 0;
        UNROLL for (uint i = 0; i < PACK_FACTOR * per_word; i++) {
            const uint operand = first + i / per_word;
            const uint column = tile.column + lane / 4 * 4 + operand / 4 % 2 * 2 + operand % 2;
            const uint word_in_row = operand / 8 * 8 + operand / 2 % 2 * 4 + lane % 4;
            const uint k = stage * STAGE_DEPTH + word_in_row * per_word + i % per_word;
            if (column >= args.columns || k >= args.depth) continue;
            const long at = column * args.weights.row + (CODE_BITS == 4 ? k / 2 : k) * args.weights.column;
            const uint bits = load_bits(W_TYPE, weights, origin + at);
            const uint element = PACK_FACTOR > 1 ? unsigned_code(CODE_BITS == 4 ? bits >> k % 2 * 4 : bits) : bits;
            word |= element << (i % per_word * ELEMENT_BITS + i / per_word * CODE_BITS);
        }
        to[get_group_id(0) * (long)(BLOCK_BYTES / 4) + place] = word;
    }
}

#if CODE_BITS
// The way back, for a prepared tensor that has given up its own memory. An item takes a byte at a time.
kernel GROUP_OF(GROUP) void gemm_codes(global const uint *from, Target weights, GemmArgs args, Divisor stages) {
    uint index = get_group_id(0);
    const uint stage = take_digit(&index, stages), per_word = 32 / ELEMENT_BITS, per_byte = 8 / CODE_BITS;
    const Tile tile = block_of(&args, index);
    from += get_group_id(0) * (long)(BLOCK_BYTES / 4);
    for (uint first = get_local_id(0) * per_byte; first < BLOCK * STAGE_DEPTH; first += GROUP * per_byte) {
        const uint column = first / STAGE_DEPTH, k = stage * STAGE_DEPTH + first % STAGE_DEPTH;
        if (tile.column + column >= args.columns || k >= args.depth) continue;
        uint byte = 0;
        UNROLL for (uint i = 0; i < per_byte; i++) {
            const uint word_in_row = (first % STAGE_DEPTH + i) / per_word, lane = column / 4 * 4 + word_in_row % 4;
            const uint operand = word_in_row / 8 * 8 + column / 2 % 2 * 4 + word_in_row / 4 % 2 * 2 + column % 2;
            const uint word = from[operand / PACK_FACTOR / 4 * 128 + lane * 4 + operand / PACK_FACTOR % 4];
            const uint element = word >> ((k + i) % per_word * ELEMENT_BITS + operand % PACK_FACTOR * CODE_BITS);
            byte |= (PACK_FACTOR > 1 ? unsigned_code(element) : element & 0xFF) << i * CODE_BITS;
        }
        weights[matrix_offset(&args.weights, &tile, tile.column + column, k / per_byte)] = byte;
    }
}
#endif

#if DEQUANTIZES
kernel GROUP_OF(GROUP) void gemm_qparams(
    Source scales, Source zeros, Target to, GemmArgs args, Divisor groups, long start, long count
) {
    if (get_global_id(0) >= count) return;
    uint index = get_global_id(0) / BLOCK;
    const uint group = take_digit(&index, groups);
    const Tile tile = block_of(&args, index);
    const uint column = tile.column + get_global_id(0) % BLOCK;
    uint qparams = 0;
    if (column < args.columns) {
        const QParams given = load_qparams(&args, qparams_row(&args, &tile, column), group, scales, zeros);
        qparams = given.scale | magic_zero_point(unsigned_code(given.zero)) << 16;
    }
    store_bits(ZERO_POINTS ? I32 : F16, to + start, get_global_id(0), qparams);
}
#endif
