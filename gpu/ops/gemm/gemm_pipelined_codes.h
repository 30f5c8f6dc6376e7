// The products of gemm_pipelined.cl with compressed weights. As in gemm_tensor.cl the operands are swapped: a warp
// dequantizes the two strips of a block into registers, and multiplies them by all rows of the tile. In the narrowest
// tile a warp has just one strip, which halves the time of a chain that waits for the dequantizing.
#include "gemm_pipelined_stage.h"

#define IS_LOW (HEIGHT <= 32)  // so that registers are plenty
#define PANELS_AT_ONCE (IS_LOW ? PANELS : 1)
#define STEPS_AT_ONCE \
    (IS_LOW && STRIPS == 1 ? 4 : HEIGHT <= 64 ? 2 : 1)  // which are dequantized while as many multiply
#define GROUP_WORDS (4 * STRIPS * STEPS_AT_ONCE)

INLINE uint first_strip(void) { return STRIPS == 1 ? warp_number() % 2 : 0; }

INLINE void start_sums(uint *sums) { UNROLL for (int i = 0; i < SUMS; i++) sums[i] = 0; }

INLINE void pin_sums(int height, uint *sums) {
    UNROLL for (int strip = 0; strip < STRIPS; strip++) pin_registers(height / 2, sums + strip * (HEIGHT / 2));
}

// A lane's share of a panel. With one strip, that strip's words stand where the first strip's would.
typedef struct {
    uint codes[4 * VECTORS];
    Pack qparams[STAGE_GROUPS];
} Panel;

INLINE Panel load_panel(local const uchar *block, uint stage, uint panel, const GemmArgs *args) {
    const uint lane = get_local_id(0) % WARP, strip = first_strip();
    Panel own;
    UNROLL for (int v = 0; v < VECTORS; v++) {
        const Pack stored = load_local(U8, 16, block, panel * BLOCK_BYTES + v * 512 + lane * 16);
        UNROLL for (int i = 0; i < 4; i++) own.codes[4 * v + i] =
            bitselect(stored.words[i], stored.words[i | 4 / PACK_FACTOR], -strip);
    }
    const uint first_group = quotient(stage * PANELS * PANEL, args->group_size);
    UNROLL for (int i = 0; i < STAGE_GROUPS; i++) {
        const uint k = (stage * PANELS + panel) * PANEL + i * (PANEL / STAGE_GROUPS);
        const uint at = (quotient(k, args->group_size) - first_group) * BLOCK + lane / 4 * 4 + 2 * strip;
        // Past k the activations are zeros, and only a scale of 0 keeps every weight finite.
        const bool is_inside = (i == 0 && PANELS_AT_ONCE == 1) || k < args->depth;
        own.qparams[i] =
            is_inside ? load_local(ZERO_POINTS ? I32 : F16, 2 * STRIPS, block + PANELS * BLOCK_BYTES, at) : zero_pack();
    }
    return own;
}

// Word i of the fragment of a step and a strip.
INLINE uint fragment_word(const Panel *panel, int step, int strip, int i) {
    const uint codes = panel->codes[(8 * step + 4 * strip + i) / PACK_FACTOR] >> i % PACK_FACTOR * CODE_BITS;
    return dequantize(codes, panel->qparams + step * STAGE_GROUPS / 4, 2 * strip + i % 2);
}

// Starts the steps of the next panels, for the first `height` rows. On return, those of earlier calls have ended.
INLINE void multiply_panels(
    int height, uint *sums, local const uchar *ring, uint offset, uint row, uint stage, uint first_panel,
    const GemmArgs *args, Exchange exchange
) {
    local const uchar *block = ring + offset + WEIGHTS_START + warp_column() / BLOCK * BLOCK_ROOM;
    const MatrixDescriptor rows =
        advance_descriptor(swizzled_descriptor(ring, 0), (offset + first_panel * ROWS_BYTES) / 16);
    Panel panels[PANELS_AT_ONCE];
    UNROLL for (int i = 0; i < PANELS_AT_ONCE; i++) panels[i] = load_panel(block, stage, first_panel + i, args);
    uint fragments[2][GROUP_WORDS];
    UNROLL for (int first = 0; first < 4 * PANELS_AT_ONCE; first += STEPS_AT_ONCE) {
        uint *own = fragments[first / STEPS_AT_ONCE % 2];
        wgmma_wait(1);
        UNROLL for (int i = 0; i < GROUP_WORDS; i++) own[i] =
            fragment_word(panels + first / 4, first % 4 + i / (4 * STRIPS), i / 4 % STRIPS, i % 4);
        pin_registers(GROUP_WORDS, own);
        wgmma_fence();
        UNROLL for (int i = 0; i < STRIPS * STEPS_AT_ONCE; i++) {
            const MatrixDescriptor step =
                advance_descriptor(rows, first / 4 * ROWS_BYTES / 16 + 2 * (first % 4 + i / STRIPS));
            wgmma_rs(height, sums + i % STRIPS * (HEIGHT / 2), own + 4 * i, ring, step, exchange);
        }
        wgmma_commit();
    }
}
