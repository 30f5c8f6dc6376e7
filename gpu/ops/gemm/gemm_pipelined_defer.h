// The epilogue of gemm_pipelined.cl where it DEFERS: the sums are rounded to 16 bits at once, and stay in half as many
// registers. Post-ops, residual and stores follow piece by piece, while the tensor cores work on the next tile.
//
// A warp's results are CHUNKS of 2 KB, side by side, or with compressed weights one below the other. They go through
// local memory, which holds STAGED of them. From there a lane takes 8 neighbouring columns in each of four passes.
// ROUNDED_CHAIN is POST_CHAIN without its first step, which is that rounding.
#include "gemm_pipelined_stage.h"

#define CHUNK_COLUMNS (CODE_BITS ? 32 : 64)
#define CHUNK_ROWS (CODE_BITS ? 32 : 16)
#define CHUNKS ((SUMS + 31) / 32)
#define PASS_ROWS (CHUNK_ROWS / 4)
#define ROW_LANES (CHUNK_COLUMNS / 8)
#define PIECE (CONSUMERS > 2 ? 1 : 2)  // passes
#define PIECES (CHUNKS * 4 / PIECE)

// What a lane has yet to store. All but the words follow its next pass.
typedef struct {
    uint words[16 * CHUNKS];  // the first STAGED chunks' are in local memory, and free here
    global uchar *y;
    global const uchar *residual;
    int rows, columns;  // that the tile has from the lane's on
    uint column, passes;  // its column; the passes that are left
    Pack addends[PIECE];
    Post posts[8];
} Results;

// Keeps both the writes and the reads off each other's banks.
INLINE uint staged(uint offset) { return CODE_BITS ? offset ^ (offset >> 2 & 0x60) : swizzled(offset); }

// PTX ISA: stmatrix.
INLINE void put_chunk(local uchar *staging, const uint *words, int count) {
    const uint lane = get_local_id(0) % WARP;
    UNROLL for (int i = 0; i < 16 && i < count; i += CODE_BITS ? 2 : 4) {
#if CODE_BITS
        const uint row = i / 4 * 8 + lane % 4 * 2 + i / 2 % 2;
        *(local uint2 *)(staging + staged(row * 64 + lane / 4 * 8)) = (uint2)(words[i], words[i + 1]);
#elif PTX
        __asm__ volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                         :
                         : "r"(shared_address(staging) + (staged(lane % 16 * 128 + lane / 16 * 16) ^ 8 * i)),
                           "r"(words[i]), "r"(words[i + 1]), "r"(words[i + 2]), "r"(words[i + 3])
                         : "memory");
#else
        for (int m = i; m < i + 4; m++)
            *(local uint *)(staging + staged((lane / 4 + m % 2 * 8) * 128 + m / 2 * 16 + lane % 4 * 4)) = words[m];
#endif
    }
}

INLINE uint rounded_sums(uint lower, uint upper, uint bias) {
    // As in finish_set_bias, a sum of -0 becomes +0.
    const float first = to_float(BIAS_TYPE, bias & 0xFFFF) + 0.0f, second = to_float(BIAS_TYPE, bias >> 16) + 0.0f;
    return rounded_pair(DST, as_float(lower) + first, as_float(upper) + second);
}

INLINE void round_sums(
    int count, bool has_bias, uint *words, local uchar *staging, const uint *sums, Source bias, int columns
) {
    const uint lane = get_local_id(0) % WARP;
    UNROLL for (int i = 0; i < count; i++) {
        const int column = CODE_BITS ? lane / 4 * 4 + i % 2 * 2 : lane % 4 * 2 + i / 2 * 8;
        const uint pair = has_bias && column < columns ? load_bits(I32, bias, column / 2) : 0;
        const int first = CODE_BITS ? i % 2 * (SUMS / 2) + i / 4 * 4 + i / 2 % 2 : 2 * i;
        words[i] = rounded_sums(sums[first], sums[first + (CODE_BITS ? 2 : 1)], pair);
        if (i < 16 * STAGED && (i % 16 == 15 || i + 1 == count))
            put_chunk(staging + i / 16 * CHUNK_BYTES, words + i / 16 * 16, i % 16 + 1);
    }
}

// The residual of a pass, counted from the next.
INLINE Pack load_addends(const Results *own, int pass, const GemmArgs *args) {
    const int row = (CODE_BITS ? pass : pass % 4) * PASS_ROWS, column = CODE_BITS ? 0 : pass / 4 * CHUNK_COLUMNS;
    if (!HAS_RESIDUAL || row >= own->rows || column >= own->columns) return zero_pack();
    return load_aligned(RESIDUAL, 8, own->residual, row * args->residual.row + column);
}

INLINE void load_posts(Post *posts, PostTable post, uint column, const GemmArgs *args) {
    UNROLL for (int i = 0; i < 8; i++) posts[i] = post_load(post, (long)min(column, args->columns - 8) + i);
}

// A piece's loads start when the one before ends, since they queue behind the producer's.
INLINE void start_piece(Results *own, const GemmArgs *args, PostTable post) {
    load_posts(own->posts, post, own->column, args);
    UNROLL for (int pass = 0; pass < PIECE; pass++) own->addends[pass] = load_addends(own, pass, args);
}

// The pieces are spread evenly over the next tile's stages.
INLINE bool is_due(const Results *own, uint stages_left, uint stages) {
    return own->passes && (own->passes - PIECE) * stages >= 4 * CHUNKS * stages_left;
}

// Takes over a tile's sums. The tile before must have been stored.
INLINE void finish_tile(
    int height, Results *own, const uint *sums, local uchar *staging, const Place *place, const GemmArgs *args,
    Source bias, Source residual, Target y, PostTable post
) {
    const uint lane = get_local_id(0) % WARP, first = place->column + warp_column();
    const int columns = min((int)(args->columns - first), WIDTH), count = (CODE_BITS ? height : SUMS) / 2;
    if (bias) round_sums(count, true, own->words, staging, sums, bias + 2 * (place->bias + first), columns);
    else round_sums(count, false, own->words, staging, sums, 0, 0);
    const uint row = warp_row() + lane / ROW_LANES;
    own->column = first + lane % ROW_LANES * 8;
    own->rows = place->rows - row, own->columns = columns - lane % ROW_LANES * 8;
    own->y = y + 2 * (place->y + row * args->y.row + own->column);
    own->residual = residual + SIZE_OF(RESIDUAL) * (place->residual + row * args->residual.row + own->column);
    own->passes = PTX && (int)warp_row() >= place->rows ? 0 : 4 * CHUNKS;
    warp_barrier();
    start_piece(own, args, post);
}

INLINE Pack apply_chain(Pack rounded, const Post *posts, Pack addends) {
    if (!HAS_CHAIN) return rounded;
    float values[8];
    UNROLL for (int i = 0; i < 8; i++) {
        const float x = to_float(DST, pack_get(DST, &rounded, i));
        Post p = posts[i];
        p.residual = to_float(RESIDUAL, pack_get(RESIDUAL, &addends, i));
        values[i] = ROUNDED_CHAIN(x, p);
    }
    UNROLL for (int i = 0; i < 4; i++) rounded.words[i] = rounded_pair(DST, values[2 * i], values[2 * i + 1]);
    pin_registers(4, rounded.words);  // or all this moves into the branch that stores it
    return rounded;
}

// The next `count` passes, of one chunk.
INLINE void store_passes(int count, Results *own, const Pack *addends, local uchar *staging, const GemmArgs *args) {
    const uint first = count == 4 ? 0 : -own->passes % 4, lane = get_local_id(0) % WARP;
    staging += (4 * CHUNKS - own->passes) / 4 % STAGED * CHUNK_BYTES;
    Pack rounded[4];
    UNROLL for (int i = 0; i < count; i++) rounded[i] =
        load_local(U8, 16, staging, staged((first + i) * 512 + lane * 16));
    UNROLL for (int i = 0; i < count; i++) pin_registers(4, rounded[i].words);  // so that the loads overlap
    UNROLL for (int i = 0; i < count; i++) {
        const Pack results = apply_chain(rounded[i], own->posts, addends[i]);
        if (i * PASS_ROWS < own->rows && own->columns > 0)
            store_aligned(DST, 8, own->y, i * PASS_ROWS * args->y.row, results);
    }
    const bool ends_chunk = first + count == 4, turns = ends_chunk && !CODE_BITS;
    const int down = count * PASS_ROWS - turns * CHUNK_ROWS, right = turns * CHUNK_COLUMNS;
    own->y += 2 * (down * args->y.row + right);
    own->residual += SIZE_OF(RESIDUAL) * (down * args->residual.row + right);
    own->rows -= down, own->columns -= right, own->column += right, own->passes -= count;
    if (CHUNKS == STAGED || (PTX && !ends_chunk)) return;
    warp_barrier();
    if (ends_chunk) {
        put_chunk(staging, own->words + 16 * STAGED, SUMS / 2 - 16 * STAGED);
        UNROLL for (int i = 16 * STAGED; i + 16 < SUMS / 2; i++) own->words[i] = own->words[i + 16];
    }
    warp_barrier();
}

INLINE void store_piece(Results *own, local uchar *staging, const GemmArgs *args, PostTable post) {
    store_passes(PIECE, own, own->addends, staging, args);
    start_piece(own, args, post);
}

// A whole tile, when there is no next one to hide the waits behind. Its sums' registers can hold all of the residual.
INLINE void store_at_once(Results *own, local uchar *staging, const GemmArgs *args, PostTable post) {
    Pack addends[4 * CHUNKS];
    UNROLL for (int i = 0; i < 4 * CHUNKS; i++) addends[i] = i < PIECE ? own->addends[i] : load_addends(own, i, args);
    ROLLED for (int chunk = 0; chunk < CHUNKS; chunk++) {
        Post next[8];
        load_posts(next, post, own->column + (CODE_BITS ? 0 : CHUNK_COLUMNS), args);
        store_passes(4, own, addends, staging, args);
        UNROLL for (int i = 0; i < 8; i++) own->posts[i] = next[i];
        UNROLL for (int i = 0; i + 4 < 4 * CHUNKS; i++) addends[i] = addends[i + 4];
    }
}
