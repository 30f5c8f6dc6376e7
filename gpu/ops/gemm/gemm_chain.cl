// Up to 8 rows of floats times compressed weights, on tensor cores. A sum is one chain of steps, so the time is that of
// one warp's instructions. A work-group takes a block of columns, and each of two consumer warps does nothing but
// dequantize and multiply its strip of 16. A third warp fills a ring buffer:
//
//      producer, to local memory     | 0 .. SLOTS - 2 | SLOTS - 1 | SLOTS | ...
//      consumers, by mma.sync            |     0      |     1     |   2   | ... | epilogue
//
// A slot holds a chunk of CHUNK_STAGES stages: codes, then scales and zero points, then the rows of activations.
// gemm_tensor.cl has the other macros and the arguments.
#include "async_copy.h"
#include "dependent_launch.h"
#include "gemm_dequantize.h"
#include "gemm_store.h"

#define MMA_A A_TYPE
#define MMA_B A_TYPE
#include "mma_sm80.h"

#define STRIPS 2
#define ITEMS ((STRIPS + 1) * WARP)
#define CHUNK_DEPTH (CHUNK_STAGES * STAGE_DEPTH)
#define CHUNK_PAIRS (CHUNK_DEPTH / 32u)
#define GROUP_BYTES (BLOCK * QPARAMS_BYTES)
#define CODES_BYTES (CHUNK_STAGES * BLOCK_BYTES)
#define GROUPS_BYTES (CHUNK_STAGES * STAGE_GROUPS * GROUP_BYTES)
#define ROWS_START (CODES_BYTES + GROUPS_BYTES)
#define ROW_PITCH (2 * CHUNK_DEPTH + 16)  // each row starts in other banks
#define SLOT_BYTES (ROWS_START + 8 * ROW_PITCH)

// The tile's first bytes.
typedef struct {
    global const uchar *rows, *codes, *qparams;
    uint row_count;
} Loader;

INLINE local uchar *slot_of(local uchar *ring, uint chunk) { return ring + chunk % SLOTS * SLOT_BYTES; }

// Past the end of k, the ring gets zeros.
INLINE void load_weights(local uchar *ring, uint chunk, const Loader *from, const GemmArgs *args) {
    const uint own = get_local_id(0) % WARP * 16, start = chunk * CHUNK_DEPTH;
    local uchar *to = slot_of(ring, chunk) + own;
    UNROLL for (int at = 0; at < GROUPS_BYTES; at += 512) {
        const uint k = start + (at + own) / GROUP_BYTES * (STAGE_DEPTH / STAGE_GROUPS);
        global const uchar *group = from->qparams + (ulong)quotient(k, args->group_size) * GROUP_BYTES;
        if (at + 512 <= GROUPS_BYTES || at + own < GROUPS_BYTES)
            copy_async(to + CODES_BYTES + at, group + own % GROUP_BYTES, k < args->depth ? 16 : 0);
    }
    global const uchar *codes = from->codes + (ulong)chunk * CODES_BYTES + own;
    UNROLL for (int at = 0; at < CODES_BYTES; at += 512)
        copy_async(to + at, codes + at, start + at / BLOCK_BYTES * STAGE_DEPTH < args->depth ? 16 : 0);
}

// A lane copies 8 elements of each row, so a chunk is at most 256 deep.
INLINE void load_rows(local uchar *ring, uint chunk, const Loader *from, const GemmArgs *args) {
    const uint own = get_local_id(0) % WARP * 8, k = chunk * CHUNK_DEPTH + own;
    if (CHUNK_DEPTH < 8 * WARP && own >= CHUNK_DEPTH) return;
    local uchar *to = slot_of(ring, chunk) + ROWS_START + 2 * own;
    global const uchar *first = from->rows + 2ul * k;
    ROLLED for (uint row = 0; row < from->row_count; row++, to += ROW_PITCH, first += 2 * args->a.row)
        copy_async(to, first, 2 * clamp((int)(args->depth - k), 0, 8));
}

// Two k-steps of the lane's strip. `row` is the one that it names to ldmatrix.
INLINE void multiply_pair(uint *sums, local const uchar *slot, uint pair, uint strip, uint row, Exchange exchange) {
    const uint lane = get_local_id(0) % WARP;
    uint activations[4], fragment[4];
    ldmatrix_x4(activations, slot, ROWS_START + row * ROW_PITCH + pair * 64 + lane / 8 * 16, exchange);
    UNROLL for (uint second = 0; second < 2; second++) {
        const uint step = 2 * pair + second, word = step * 8 / PACK_FACTOR;
        const uint own_word = (word / 4 * WARP + lane) * 4 + word % 4 + strip * 4 / PACK_FACTOR;
        const uint column = step * STAGE_GROUPS / 4 * BLOCK + lane / 4 * 4 + 2 * strip;
        const Pack codes = load_local(I32, 4 / PACK_FACTOR, slot, own_word);
        const Pack qparams = load_local(ZERO_POINTS ? I32 : F16, 2, slot + CODES_BYTES, column);
        UNROLL for (int i = 0; i < 4; i++) fragment[i] =
            dequantize(codes.words[i / PACK_FACTOR] >> i % PACK_FACTOR * CODE_BITS, &qparams, i % 2);
        mma_sync(sums, fragment, activations + 2 * second, exchange);
    }
}

kernel GROUP_OF(ITEMS) void gemm_chain(GEMM_BUFFERS, SPECIALIZABLE(GemmArgs, args), SPECIALIZABLE(Matrix, qparams)) {
    SPECIALIZE(GemmArgs, args);
    SPECIALIZE(Matrix, qparams);
    local uchar ring[SLOTS * SLOT_BYTES] __attribute__((aligned(128)));
    local uint exchange[EXCHANGE_WORDS(ITEMS)];
    if (offsets) begin_reading();
    const Tile tile = find_tile(&args, offsets, 8, BLOCK, ITEMS, (local uint *)ring);
    if (tile.is_spare) zero_tile(&args, &tile, BLOCK, y);
    if (PTX && tile.is_spare) return;
    const uint lane = get_local_id(0) % WARP, warp = warp_uniform(get_local_id(0) / WARP);
    const uint pairs = tile.is_spare ? 0 : (args.depth + 31) / 32, chunks = (pairs + CHUNK_PAIRS - 1) / CHUNK_PAIRS;
    const Loader loader = {
        a + 2 * matrix_offset(&args.a, &tile, tile.row, 0),
        weights + matrix_offset(&args.weights, &tile, tile.column / BLOCK, 0),
        weights + matrix_offset(&qparams, &tile, tile.column / BLOCK, 0),
        tile.rows,
    };
    const bool is_producer = warp == STRIPS;
    const uint ahead = is_producer ? min(chunks, SLOTS - 1u) : 0;
    if (!offsets) {  // the weights do not depend on an earlier kernel
        ROLLED for (uint chunk = 0; chunk < ahead; chunk++) load_weights(ring, chunk, &loader, &args);
        begin_reading();
    }

    // Half of the lanes swap strips, which halves the bank conflicts. Lanes past the last row repeat it.
    const uint strip = (warp ^ lane / 8) % 2, row = min(lane % 8, tile.rows - 1);
    Columns own;
    Pack addends[2];
    if (is_producer) {
        ROLLED for (uint chunk = 0; chunk < SLOTS - 1; chunk++) {
            if (chunk < ahead && offsets) load_weights(ring, chunk, &loader, &args);
            if (chunk < ahead) load_rows(ring, chunk, &loader, &args);
            commit_copies();
        }
    } else if (!tile.is_spare) {
        own = columns_at(2, &args, &tile, tile.column + lane / 4 * 4 + 2 * strip, bias, post);
        UNROLL for (int j = 0; j < 2; j++) addends[j] =
            load_residual(2, &own, &args, &tile, lane % 4 * 2 + j, residual);
    }

    uint sums[4] = {0}, chunk = 0;
    ROLLED do {
        if (is_producer) wait_copies(SLOTS - 2);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (is_producer) {
            const uint next = chunk + SLOTS - 1;
            if (next < chunks) load_weights(ring, next, &loader, &args), load_rows(ring, next, &loader, &args);
            commit_copies();
            if (PTX) continue;  // portably, the whole work-group must take each step
        }
        const uint count = min(pairs - chunk * CHUNK_PAIRS, CHUNK_PAIRS);
        local const uchar *slot = slot_of(ring, chunk);
        if (PTX && count == CHUNK_PAIRS) {
            UNROLL for (uint pair = 0; pair < CHUNK_PAIRS; pair++)
                multiply_pair(sums, slot, pair, strip, row, exchange);
        } else {
            ROLLED for (uint pair = 0; pair < count; pair++) multiply_pair(sums, slot, pair, strip, row, exchange);
        }
    }
    while (++chunk < chunks);

    if (is_producer || tile.is_spare) return;
    UNROLL for (int j = 0; j < 2; j++) {
        const uint two[2] = {sums[j], sums[j + 2]};
        if (lane % 4 * 2 + j < tile.rows) store_columns(2, &own, &args, lane % 4 * 2 + j, two, addends[j], bias, y);
    }
}
