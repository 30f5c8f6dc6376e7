// Compressed weights for gemm_pipelined.cl. The producer takes the fragments of gemm_fragments.h into registers, a
// stage ahead, and writes them to the ring as 16-bit floats.
#include "gemm_dequantize.h"
#include "gemm_pipelined_stage.h"

#define WARP_BLOCKS (WIDTH / BLOCK / (WARPGROUP / WARP))
#define STAGES_AHEAD 4  // that are fetched into the L2 cache

// A lane's part of one block of columns.
typedef struct {
    global const uchar *codes_from, *qparams_from;
    Pack codes[VECTORS], qparams[STAGE_GROUPS];
} Block;

INLINE void fetch_block(Block *block, const GemmArgs *args, uint stage) {
    global const uchar *from = block->codes_from + (long)stage * BLOCK_BYTES;
    UNROLL for (int v = 0; v < VECTORS; v++) block->codes[v] = load_aligned(U8, 16, from, v * 512);
    UNROLL for (int i = 0; i < STAGE_GROUPS; i++) {
        // Past k the activations are zeros, and the last group's scale would not keep every weight finite.
        const uint k = stage * PANEL + i * (PANEL / STAGE_GROUPS);
        const long at = (long)quotient(k, args->group_size) * BLOCK;
        block->qparams[i] = zero_pack();
        if (!i || k < args->depth)
            block->qparams[i] = load_aligned(ZERO_POINTS ? I32 : F16, 4, block->qparams_from, at);
    }
#if PTX
    const uint k = min((stage + STAGES_AHEAD) * PANEL, args->depth - 1), lane = get_local_id(0) % WARP;
    prefetch_to_l2(block->codes_from + (long)(k / PANEL) * BLOCK_BYTES + lane * (BLOCK_BYTES / WARP - 16));
    prefetch_to_l2(block->qparams_from + (long)quotient(k, args->group_size) * (BLOCK * QPARAMS_BYTES));
#endif
}

INLINE Block block_of(Source weights, const GemmArgs *args, const Matrix *qparams, const Tile *tile, int number) {
    const uint lane = get_local_id(0) % WARP, own = get_local_id(0) % WARPGROUP / WARP * WARP_BLOCKS + number;
    const uint index = min(tile->column + own * BLOCK, args->columns - 1) / BLOCK;
    Block block;
    block.codes_from = weights + matrix_offset(&args->weights, tile, index, 0) + lane * 16;
    block.qparams_from = weights + matrix_offset(qparams, tile, index, 0) + lane / 4 * 4 * QPARAMS_BYTES;
    PIN(block.codes_from);
    PIN(block.qparams_from);
    fetch_block(&block, args, 0);
    return block;
}

// Puts an A fragment of mma_sync into 16 lines from `offset` on. PTX ISA: stmatrix.
INLINE void store_fragment(local uchar *ring, uint offset, int step, const uint *words) {
    const uint lane = get_local_id(0) % WARP;
#if PTX
    const uint own = swizzled(lane % 16 * LINE_BYTES + lane / 16 * 16) ^ step * 32;
    __asm__ volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                     :
                     : "r"(shared_address(ring) + offset + own), "r"(words[0]), "r"(words[1]), "r"(words[2]),
                       "r"(words[3]));
#else
    for (int i = 0; i < 4; i++) {
        const uint own = (lane / 4 + i % 2 * 8) * LINE_BYTES + step * 32 + i / 2 * 16 + lane % 4 * 4;
        *(local uint *)(ring + offset + swizzled(own)) = words[i];
    }
#endif
}

// `offset` is that of the stage's first line of weights.
INLINE void dequantize_blocks(local uchar *ring, uint offset, Block *blocks, const GemmArgs *args, uint stage) {
    offset += warp_uniform(get_local_id(0) % WARPGROUP / WARP) * WARP_BLOCKS * BLOCK * LINE_BYTES;
    UNROLL for (int b = 0; b < WARP_BLOCKS; b++) {
        UNROLL for (int fragment = 0; fragment < 8; fragment++) {
            const int step = fragment / 2, strip = fragment % 2;
            uint words[4];
            UNROLL for (int i = 0; i < 4; i++) {
                const int stored = (4 * fragment + i) / PACK_FACTOR;
                const uint codes = blocks[b].codes[stored / 4].words[stored % 4] >> i % PACK_FACTOR * CODE_BITS;
                words[i] = dequantize(codes, &blocks[b].qparams[step * STAGE_GROUPS / 4], 2 * strip + i % 2);
            }
            store_fragment(ring, offset + (b * BLOCK + strip * 16) * LINE_BYTES, step, words);
        }
        fetch_block(blocks + b, args, min(stage + 1, stages_of(args) - 1));
    }
}
