// Fills the ring of conv_im2col.cl. Two neighbouring items take the halves of a row's slice, for each step of a stage.
// A padded position gets x's zero point. Past the last feature the weights are zero, and a float x must be too.
#include "async_copy.h"
#include "conv_im2col.h"

#define WEIGHT_BYTES (STEPS * STEP_BYTES)  // of a stage
#define ROW_STEP_BYTES (32 * TILE_ROWS)
#define ROWS_BYTES (STEPS * ROW_STEP_BYTES)
#define ROWS_AT (STAGES * WEIGHT_BYTES)

// Where loading has got to. A stage is all taps of a span of slices, or one part of the taps of a single slice.
typedef struct {
    uint tile, span, part, slot;
    uint last_skipped;  // its half's
    Row row;
} Loader;

INLINE Loader first_of_loader(uint tile, const Im2colArgs *args) {
    const uint item = get_local_id(0), last_skipped = item % 2 ? args->last_skipped[1] : args->last_skipped[0];
    const Loader loader = {tile, 0, 0, 0, last_skipped, row_at(tile * TILE_ROWS + item / 2, args)};
    return loader;
}

INLINE uint next_slot(uint slot) { return slot + 1 < STAGES ? slot + 1 : 0; }

// `mask` has a row's taps that fall outside x, and from the highest bit down the steps that lack its features.
INLINE bool is_padding(uint mask, int step, const Im2colArgs *args) {
    return mask & (IS_FLAT ? 1u << (31 - step) : args->step_masks[step]);
}

INLINE void copy_step(local uchar *to, global const uchar *from, bool is_padded, Source padding) {
    if (PADS_WITH_CODES) from = is_padded ? padding : from;
#if PTX && PADS_WITH_CODES
    // Through L1, or all multiprocessors would queue for the one line of `padding`.
    __asm__ volatile("cp.async.ca.shared.global [%0], [%1], 16;" : : "r"(shared_address(to)), "l"(from) : "memory");
#elif PTX
    __asm__ volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, p; }"
                     :
                     : "r"(shared_address(to)), "l"(from), "r"((uint)is_padded)
                     : "memory");
#else
    copy_async(to, from, is_padded && !PADS_WITH_CODES ? 0 : 16);
#endif
}

// Element by element, from any format.
INLINE void gather_steps(local uchar *to, global const uchar *from, uint mask, const Im2colArgs *args) {
    const uint padding = INTEGER_SUM ? args->zero_points & 0xFF : 0;
    uint loaded[STEPS][4];
    UNROLL for (int step = 0; step < STEPS; step++) {
        UNROLL for (int i = 0; i < 4; i++) {
            const bool is_wanted = !is_padding(mask, step, args) && i < args->inputs;
            loaded[step][i] =
                is_wanted ? load_bits(MMA_A, from + args->step_bytes[step], args->feature_offsets[i]) : padding;
        }
    }
    UNROLL for (int step = 0; step < STEPS; step++) {
        Pack pack = zero_pack();
        UNROLL for (int i = 0; i < 4; i++) pack_put(MMA_A, &pack, i, loaded[step][i]);
        store_local(U8, 16, to, step * ROW_STEP_BYTES, pack);
    }
}

INLINE void advance_loader(Loader *loader, const Im2colArgs *args) {
    loader->slot = next_slot(loader->slot);
    if (!IS_FLAT && ++loader->part < args->parts) return;
    loader->part = 0;
    if (++loader->span < args->spans) return;
    loader->span = 0, loader->tile += args->workers;
    loader->row = row_at(loader->tile * TILE_ROWS + get_local_id(0) / 2, args);
}

INLINE void load_weights(
    const Loader *loader, local uchar *memory, local Mbarrier *mbarriers, Source weights, const Im2colArgs *args
) {
    Source from = weights + (ulong)(loader->span * args->parts + loader->part) * WEIGHT_BYTES;
    if (loader->tile < args->tiles)
        copy_bulk(memory + loader->slot * WEIGHT_BYTES, from, WEIGHT_BYTES, mbarriers + loader->slot);
}

INLINE void load_rows(Loader *loader, local uchar *memory, Source x, Source padding, const Im2colArgs *args) {
    const uint item = get_local_id(0);
    if (loader->tile < args->tiles) {
        const int stage_offset = loader->span * args->span_step + args->part_offsets[loader->part];
        global const uchar *from =
            x + (long)(loader->row.x + (int)item % 2 * args->half_step + stage_offset) * SIZE_OF(MMA_A);
#if PTX
        __asm__ volatile("" : "+l"(from));  // or each copy works it out again from its parts
#endif
        uint mask = loader->span + 1 == args->spans ? loader->last_skipped : 0;
        if (!IS_FLAT) mask |= loader->row.outside & args->part_taps[loader->part] ? ~0u : loader->row.outside;
        local uchar *to = memory + ROWS_AT + loader->slot * ROWS_BYTES + swizzled_32(16 * item);
        if (HAS_FEW_FEATURES) gather_steps(to, from, mask, args);
        UNROLL for (int step = 0; step < (HAS_FEW_FEATURES ? 0 : STEPS); step++)
            copy_step(to + step * ROW_STEP_BYTES, from + args->step_bytes[step], is_padding(mask, step, args), padding);
        advance_loader(loader, args);
    }
    commit_copies();
}
