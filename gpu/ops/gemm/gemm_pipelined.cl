// Matmul and grouped GEMM of 16-bit floats on the tensor cores of sm_90. Activations and float weights are read where
// they lie. Work-groups are persistent: each takes tile after tile, by gemm_schedule.h.
//
//        activations            weights              accumulators
//      +-------------+     +---------------+     +-----------------+
//      | HEIGHT rows |  x  | WIDTH columns |  =  | consumer 0      |  64 rows each, or with
//      +- PANELS*64 -+     +---------------+     | consumer 1      |  compressed weights 128 columns
//            of k                                +----- WIDTH -----+
//
// That much of k is a stage. A producer warp fills a ring buffer of STAGES as fast as slots come free, and tells the
// consumer warpgroups where each tile goes. Where the kernel DEFERS, they store a tile during the next one's products:
//
//      producer, to local memory   | 0 | 1 | 2 | 3 |   4   | ... | last |  0' |  1' |  2' |  3' |
//      consumers, by wgmma             |   0   |   1   | ...     ...    | last |   0'  |   1'  | ...
//      consumers, to global memory                                               |piece| |piece|
//
// gemm_pipelined.py defines these macros, beside those of gemm.h:
//
//      HEIGHT, WIDTH, PANELS, STAGES   the tile and the ring buffer
//      CONSUMERS                       the warpgroups that multiply
//      TRANSPOSED                      whether the weights' columns are neighbours in memory, and not their k
//      STAGED                          the chunks of local memory that a warp has for its epilogue
//      DEFERS                          with HAS_CHAIN and ROUNDED_CHAIN, see gemm_pipelined_defer.h
//      STAGE_GROUPS, ZERO_POINTS       for compressed weights, as in gemm_tensor.cl; so is `qparams`
//      WGMMA_SHAPE, WGMMA_ARGUMENTS, WGMMA_SUMS, WGMMA_ADDS   the instruction's text and its operands, for this WIDTH
//      PTX, IS_GPU                     see vendor.h and numeric.h
#include "dependent_launch.h"
#include "gemm_pipelined_load.h"
#include "gemm_schedule.h"
#if CODE_BITS
#include "gemm_pipelined_codes.h"
#else
#include "gemm_pipelined_floats.h"
#endif
#if DEFERS
#include "gemm_pipelined_defer.h"
#else
#include "gemm_pipelined_store.h"
#endif

#define RING_BYTES (STAGES * STAGE_BYTES)
#define LOCAL_BYTES (RING_BYTES + CONSUMER_ITEMS / WARP * STAGING_BYTES)
#define PREFETCH_STEP (128 / SIZE_OF(RESIDUAL))  // the elements of a cache line
#define PLACES (STAGES + 2)  // the producer is at most STAGES tiles ahead

// All warpgroups start with the same number of registers. The producer gives up those that it does not need.
#define TRADES_REGISTERS (CONSUMERS > 2 || (CONSUMERS == 2 && SUMS > 64))
#define PRODUCER_REGISTERS (CONSUMERS > 2 ? 32 : 40)
#define CONSUMER_REGISTERS (CONSUMERS > 2 ? 160 : 232)

#define PARAMETERS GEMM_BUFFERS, global TensorMap *maps, SPECIALIZABLE(GemmArgs, args), SPECIALIZABLE(Matrix, qparams)

INLINE void zero_spare_rows(const GemmArgs *args, const Tile *tile, Target y, uint item, uint items) {
    const long origin = matrix_offset(&args->y, tile, tile->row, 0);
    ROLLED for (uint i = item; i < tile->rows * WIDTH; i += items) {
        const uint column = tile->column + i % WIDTH;
        if (column < args->columns) store_bits(DST, y, origin + i / WIDTH * args->y.row + column, 0);
    }
    if (PTX) warp_barrier();
}

#if PTX
typedef struct {
    RingBarriers barriers;
    Place places[PLACES];  // each arrives with its tile's first stage
} Signals;

INLINE void produce(
    local uchar *ring, local Signals *signals, global TensorMap *maps, Source a, Source weights, Source offsets,
    const GemmArgs *args, const Matrix *qparams
) {
    RingPlace at = {0, 0};
    Schedule schedule = first_of_schedule();
    Tile tile;
    uint number = 0;
    if (offsets) wait_for_earlier_kernels();
    ROLLED while (next_tile(&tile, &schedule, args, offsets)) {
        if (tile.is_spare) break;
        const Loader loader = loader_of(maps, a, weights, args, qparams, &tile);
        const Place place = place_of(args, &tile);
        wait_for_earlier_kernels();
        if (is_elected()) {
            RingPlace own = at;
            ROLLED for (uint stage = 0; stage < stages_of(args); stage++, advance(&own)) {
                wait_until_empty(&signals->barriers, own);
                if (stage == 0) signals->places[number] = place;
                load_stage(
                    ring + own.slot * STAGE_BYTES, signals->barriers.full + own.slot, &loader, args, qparams, stage
                );
            }
        }
        warp_barrier();
        skip_slots(&at, stages_of(args));
        number = number + 1 == PLACES ? 0 : number + 1;
    }
    let_next_kernel_start();
    wait_until_empty(&signals->barriers, at);
    if (is_elected()) {
        signals->places[number].rows = -1;
        arrive_expecting(signals->barriers.full + at.slot, 0);
    }
}

// The other warps of the producer's warpgroup.
INLINE void assist(
    global TensorMap *maps, Source weights, Source offsets, Target y, const GemmArgs *args, const Matrix *qparams
) {
    const uint item = get_local_id(0) - CONSUMER_ITEMS - WARP, items = WARPGROUP - WARP;
    Schedule schedule = first_of_schedule();
    Tile tile;
    if (!offsets && next_tile(&tile, &schedule, args, 0) && tile.row == 0) {
        const Loader loader = loader_of(maps, 0, weights, args, qparams, &tile);
        prefetch_weights(&loader, args, item, items);
    }
    wait_for_earlier_kernels();
    if (!offsets || offset_at(offsets, args->offsets, args->offsets.count - 1) >= args->rows) return;
    ROLLED while (next_tile(&tile, &schedule, args, offsets)) {
        if (tile.is_spare) zero_spare_rows(args, &tile, y, item, items);
    }
}

// Early in a tile's products, so that its epilogue need not wait for memory. Each warp calls it for its own part.
INLINE void prefetch_addends(
    local const Place *place, const GemmArgs *args, Source bias, Source residual, PostTable post
) {
    const uint lane = get_local_id(0) % WARP, first = place->column + warp_column(), last = args->columns - 1;
    const uint column = min(first + min(8 * lane, WARP_COLUMNS - 1u), last);
    if (bias && !BIAS_BY_ROW) prefetch_to_l1(bias + (place->bias + column * args->bias.column) * SIZE_OF(BIAS_TYPE));
    if (POST_OWN) prefetch_to_l1((global const uchar *)(post + POST_SHARED + (long)column * POST_OWN));
    const uint rows = HAS_RESIDUAL ? min(place->rows, (int)warp_row() + WARP_ROWS) : 0;
    ROLLED for (uint row = warp_row() + lane / 2; row < rows; row += WARP / 2) {
        global const uchar *from = residual + (place->residual + row * args->residual.row) * SIZE_OF(RESIDUAL);
        ROLLED for (uint at = lane % 2 * PREFETCH_STEP; at < WARP_COLUMNS; at += 2 * PREFETCH_STEP) {
            prefetch_to_l2(from + (long)min(first + at, last) * SIZE_OF(RESIDUAL));
        }
    }
    warp_barrier();
}

#if !DEFERS
typedef struct {
    uint passes;
} Results;
#endif

// A tile's main loop and epilogue, for its first `height` rows. A slot goes back once the next stage's steps are under
// way and its own have ended.
INLINE void run_tile(
    int height, Results *results, local uchar *ring, local uchar *staging, local RingBarriers *barriers, RingPlace *at,
    uint row, local const Place *given, const GemmArgs *args, Source bias, Source residual, Target y, PostTable post
) {
    const uint stages = stages_of(args);
    uint sums[SUMS], stage = 0, last_slot = 0;
    start_sums(sums);
    pin_sums(height, sums);
    ROLLED do {
        wait_until_full(barriers, *at);
        uint panel = 0;
        ROLLED do {
            multiply_panels(height, sums, ring, at->slot * STAGE_BYTES, row, stage, panel, args, 0);
            if (!CODE_BITS) wgmma_wait(1);
            if (stage && !panel) release_slot(barriers, last_slot);
        }
        while (has_panel(stage, panel += PANELS_AT_ONCE, args));
        if (stage == 0) prefetch_addends(given, args, bias, residual, post);
#if DEFERS
        ROLLED while (is_due(results, stages - 1 - stage, stages)) store_piece(results, staging, args, post);
#endif
        last_slot = at->slot;
        advance(at);
    }
    while (++stage < stages);
    wgmma_wait(0);
    pin_sums(height, sums);
    release_slot(barriers, last_slot);
    const Place place = *given;
#if DEFERS
    finish_tile(height, results, sums, staging, &place, args, bias, residual, y, post);
#else
    store_tile(height, sums, staging, &place, args, bias, residual, y, post);
#endif
}

// For a consumer that has no rows in a tile.
INLINE void pass_stages_on(local RingBarriers *barriers, RingPlace *at, const GemmArgs *args) {
    ROLLED for (uint stage = 0; stage < stages_of(args); stage++, advance(at)) {
        wait_until_full(barriers, *at);
        warp_barrier();
        release_slot(barriers, at->slot);
    }
}

INLINE void consume(
    local uchar *ring, local Signals *signals, const GemmArgs *args, Source bias, Source residual, Target y,
    PostTable post
) {
    local uchar *staging = ring + RING_BYTES + warp_uniform(get_local_id(0) / WARP) * STAGING_BYTES;
    local RingBarriers *barriers = &signals->barriers;
    const uint row = first_row();
    RingPlace at = {0, 0};
    Results results;
    results.passes = 0;
    wait_for_earlier_kernels();
    ROLLED for (uint number = 0;; number = number + 1 == PLACES ? 0 : number + 1) {
        wait_until_full(barriers, at);
        const int rows = warp_uniform(signals->places[number].rows);
        if (rows < 0) break;
        if ((int)row >= rows) {
            pass_stages_on(barriers, &at, args);
            continue;
        }
#define RUN_TILE(height)                                                                                             \
    run_tile(                                                                                                        \
        height, &results, ring, staging, barriers, &at, row, signals->places + number, args, bias, residual, y, post \
    )
        // Experts seldom fill their tiles. With a fourth height, ptxas no longer lets the steps overlap.
        if (CODE_BITS && HEIGHT > 64 && rows <= 64) RUN_TILE(64);
        else if (CODE_BITS && HEIGHT > 128 && rows <= 128) RUN_TILE(128);
        else RUN_TILE(HEIGHT);
    }
#if DEFERS
    if (results.passes) store_at_once(&results, staging, args, post);
#endif
}

kernel GROUP_OF(CONSUMER_ITEMS + WARPGROUP) void gemm_pipelined(PARAMETERS) {
    SPECIALIZE(GemmArgs, args);
    SPECIALIZE(Matrix, qparams);
    local uchar ring[LOCAL_BYTES] __attribute__((aligned(1024)));
    local Signals signals;
    const uint warp = warp_uniform(get_local_id(0) / WARP);
    if (warp == CONSUMER_ITEMS / WARP) acquire_tensor_maps(MAPS, maps, ring + RING_BYTES);
    init_ring(&signals.barriers, 1, CONSUMER_ITEMS / WARP);
    if (warp >= CONSUMER_ITEMS / WARP) {
        if (TRADES_REGISTERS)
            __asm__ volatile(SM_90A "setmaxnreg.dec.sync.aligned.u32 %0;\n" ::"n"(PRODUCER_REGISTERS));
        if (warp == CONSUMER_ITEMS / WARP) produce(ring, &signals, maps, a, weights, offsets, &args, &qparams);
        else assist(maps, weights, offsets, y, &args, &qparams);
    } else {
        if (TRADES_REGISTERS)
            __asm__ volatile(SM_90A "setmaxnreg.inc.sync.aligned.u32 %0;\n" ::"n"(CONSUMER_REGISTERS));
        consume(ring, &signals, &args, bias, residual, y, post);
    }
}
#else
// The consumers load a stage and multiply it in turn.
kernel GROUP_OF(CONSUMER_ITEMS) void gemm_pipelined(PARAMETERS) {
    SPECIALIZE(GemmArgs, args);
    SPECIALIZE(Matrix, qparams);
    local uchar ring[LOCAL_BYTES] __attribute__((aligned(1024)));
    local uint exchange[CODE_BITS ? EXCHANGE_WORDS(CONSUMER_ITEMS) : 1];
    local uchar *staging = ring + RING_BYTES + get_local_id(0) / WARP * STAGING_BYTES;
    Schedule schedule = first_of_schedule();
    Tile tile;
    // The emulated products branch on their factors, also in rows that are never loaded.
    ROLLED for (uint i = get_local_id(0); i < WEIGHTS_START / 4; i += CONSUMER_ITEMS)((local uint *)ring)[i] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    ROLLED while (next_tile(&tile, &schedule, &args, offsets)) {
        if (tile.is_spare) {
            zero_spare_rows(&args, &tile, y, get_local_id(0), CONSUMER_ITEMS);
            continue;
        }
        const Loader loader = loader_of(maps, a, weights, &args, &qparams, &tile);
        const Place place = place_of(&args, &tile);
        uint sums[SUMS], stage = 0;
        start_sums(sums);
        ROLLED do {
            if (is_elected()) load_stage(ring, 0, &loader, &args, &qparams, stage);
            barrier(CLK_LOCAL_MEM_FENCE);
            uint panel = 0;
            ROLLED do multiply_panels(HEIGHT, sums, ring, 0, first_row(), stage, panel, &args, exchange);
            while (has_panel(stage, panel += PANELS_AT_ONCE, &args));
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        while (++stage < stages_of(&args));
#if DEFERS
        Results results;
        finish_tile(HEIGHT, &results, sums, staging, &place, &args, bias, residual, y, post);
        if (CONSUMERS == 1) store_at_once(&results, staging, &args, post);
        else ROLLED for (int piece = 0; piece < PIECES; piece++) store_piece(&results, staging, &args, post);
#else
        store_tile(HEIGHT, sums, staging, &place, &args, bias, residual, y, post);
#endif
    }
}
#endif
