// Matmul and grouped GEMM of 16-bit floats on the tensor cores of sm_90. wgmma takes both operands from local memory,
// and floats are read where they lie. Work-groups are persistent: each takes tile after tile, by gemm_schedule.h.
//
//        activations            weights              accumulators
//      +-------------+     +---------------+     +-----------------+
//      | HEIGHT rows |  x  | WIDTH columns |  =  | consumer 0      |  STRIPS of 64 rows each
//      +- PANELS*64 -+     +---------------+     | consumer 1      |
//            of k                                +----- WIDTH -----+
//
// That much of k is a stage. A producer warpgroup fills a ring buffer of STAGES as fast as slots come free, and so is
// well into the next tile while the consumer warpgroups store the last:
//
//      producer, to local memory   | 0 | 1 | 2 | 3 |   4   | ... | last  |  0' |  1' |  2' |
//      consumers, by wgmma             |   0   |   1   | ...     ...     | last  | epilogue |  0'  | ...
//
// With PINGPONG, two consumers take whole tiles in turn, and one stores while the other multiplies.
// gemm_pipelined.py defines these macros, beside those of gemm.h:
//
//      HEIGHT, WIDTH, PANELS, STAGES   the tile and the ring buffer
//      CONSUMERS, STRIPS, PINGPONG     how the rows are shared out
//      CHUNK                           the columns that the epilogue takes at a time
//      TRANSPOSED                      whether the weights' columns are neighbours in memory, and not their k
//      MAPS                            whether the producer uses tensor maps, and not cp.async
//      CLUSTER                         with MAPS, the work-groups that share their weights
//      STAGE_GROUPS, ZERO_POINTS       for compressed weights, as in gemm_tensor.cl; so is `qparams`
//      WGMMA_SHAPE, WGMMA_ARGUMENTS, WGMMA_SUMS   the instruction's text and its operands, for this WIDTH
//      PTX, IS_GPU                     see vendor.h and numeric.h
#include "gemm_pipelined_store.h"
#include "gemm_schedule.h"
#if MAPS
#include "gemm_pipelined_maps.h"
#define LOADER_OF(tile) loader_of(maps, &args, tile)
#else
#include "gemm_pipelined_copies.h"
#define LOADER_OF(tile) loader_of(a, weights, &args, &qparams, tile)
#endif

#define CONSUMER_ITEMS (CONSUMERS * WARPGROUP)
#define RING_BYTES (STAGES * STAGE_BYTES)
#define ALL_STAGING_BYTES (CONSUMER_ITEMS / WARP * STAGING_BYTES)
#define OVERRUN_BYTES (STRIP_ROWS * LINE_BYTES)  // see multiply_step
#define LOCAL_BYTES (RING_BYTES + (ALL_STAGING_BYTES > OVERRUN_BYTES ? ALL_STAGING_BYTES : OVERRUN_BYTES))

// Three warpgroups start with 168 registers for each item. The producer gives up those that it does not need.
#define TRADES_REGISTERS (CONSUMERS == 2 && SUMS > 64)
#define CONSUMER_REGISTERS ((3 * 168 - PRODUCER_REGISTERS) / 2)

INLINE void zero_spare_rows(const GemmArgs *args, const Tile *tile, Target y) {
    ROLLED for (uint i = get_local_id(0); i < tile->rows * WIDTH; i += CONSUMER_ITEMS) {
        const uint column = tile->column + i % WIDTH;
        if (column < args->columns) store_bits(DST, y, matrix_offset(&args->y, tile, tile->row + i / WIDTH, column), 0);
    }
    if (PTX) warp_barrier();
}

#if PTX
// Fills the ring with the stages of one tile.
INLINE void produce(
    local uchar *ring, local RingBarriers *barriers, RingPlace *at, Loader loader, const GemmArgs *args
) {
    ROLLED for (uint stage = 0; stage < stages_of(args); stage++, advance(at)) {
        local Mbarrier *full = barriers->full + at->slot;
        wait_until_empty(barriers, *at);
#if MAPS
        fill_slot(ring + at->slot * STAGE_BYTES, full, &loader, stage);
#else
        load_stage(ring, at->slot * STAGE_BYTES, &loader, args, stage);
        warp_barrier();
        arrive_after_copies(full);
        if (CODE_BITS) warp_arrive(full);
#endif
    }
}

// The main loop. A slot goes back once the next stage's steps are under way and its own have ended.
INLINE void consume(
    int strips, uint *sums, local uchar *ring, local RingBarriers *barriers, RingPlace *at, local Mbarrier *others_turn,
    uint first_row, const GemmArgs *args, const Tile *tile
) {
    uint stage = 0, last_slot = 0;
    pin_registers(strips * STRIP_SUMS, sums);
    ROLLED do {
        wait_until_full(barriers, *at);
        if (!MAPS) fence_async_proxy();
        wgmma_fence();
        multiply_stage(strips, sums, ring, at->slot * STAGE_BYTES, first_row, args, tile);
        wgmma_commit();
        wgmma_wait(1);
        if (stage) release_slot(barriers, last_slot);
        last_slot = at->slot;
        advance(at);
    }
    while (++stage < stages_of(args));
    if (PINGPONG) warp_arrive(others_turn);
    wgmma_wait(0);
    pin_registers(strips * STRIP_SUMS, sums);
    release_slot(barriers, last_slot);
}

// For a consumer that has no rows in a tile.
INLINE void pass_stages_on(local RingBarriers *barriers, RingPlace *at, const GemmArgs *args) {
    ROLLED for (uint stage = 0; stage < stages_of(args); stage++, advance(at)) {
        wait_until_full(barriers, *at);
        warp_barrier();
        release_slot(barriers, at->slot);
    }
}

kernel GROUP_OF(CONSUMER_ITEMS + WARPGROUP) void gemm_pipelined(
    GEMM_BUFFERS, global uchar *maps, SPECIALIZABLE(GemmArgs, args), SPECIALIZABLE(Matrix, qparams)
) {
    SPECIALIZE(GemmArgs, args);
    SPECIALIZE(Matrix, qparams);
    local uchar ring[LOCAL_BYTES] __attribute__((aligned(1024)));
    local RingBarriers barriers;
    local Mbarrier turns[2];  // a consumer's phase ends when the other has started the last steps of a tile
    const uint warpgroup = warp_uniform(get_local_id(0) / WARPGROUP);
#if MAPS
    if (CLUSTER > 1) __asm__ volatile("\n//cluster %0\n" : : "n"(CLUSTER));  // gpu/drivers/ptx.py reads this
    if (is_loading_warp()) make_maps(maps, ring + RING_BYTES, &args, a, weights);
#endif
    if (PINGPONG && get_local_id(0) == 0) UNROLL for (int i = 0; i < 2; i++) init_mbarrier(turns + i, WARPGROUP / WARP);
    init_ring(&barriers, PRODUCER_ARRIVALS, (PINGPONG ? WARPGROUP : CONSUMER_ITEMS) / WARP);
    RingPlace at = {0, 0};
    Schedule schedule = first_of_schedule();
    Tile tile;

    if (warpgroup == CONSUMERS) {
        if (TRADES_REGISTERS)
            __asm__ volatile(SM_90A "setmaxnreg.dec.sync.aligned.u32 %0;\n" ::"n"(PRODUCER_REGISTERS));
#if MAPS
        if (is_loading_warp()) {
            acquire_tensor_maps(2, own_maps(maps));
            ROLLED while (next_tile(&tile, &schedule, &args, offsets)) {
                if (!tile.is_spare) produce(ring, &barriers, &at, LOADER_OF(&tile), &args);
            }
        }
#else
        ROLLED while (next_tile(&tile, &schedule, &args, offsets)) {
            if (!tile.is_spare) produce(ring, &barriers, &at, LOADER_OF(&tile), &args);
        }
        commit_copies(), wait_copies(0);
#endif
    } else {
        if (TRADES_REGISTERS)
            __asm__ volatile(SM_90A "setmaxnreg.inc.sync.aligned.u32 %0;\n" ::"n"(CONSUMER_REGISTERS));
        const uint first_row = PINGPONG || CONSUMERS == 1 ? 0 : warpgroup * STRIPS * STRIP_ROWS;
        uint turn = warpgroup;  // even for a tile of its own
        ROLLED while (next_tile(&tile, &schedule, &args, offsets)) {
            if (tile.is_spare) {
                zero_spare_rows(&args, &tile, y);
            } else if (PINGPONG && turn++ % 2) {
                skip_slots(&at, stages_of(&args));
            } else if (!PINGPONG && first_row >= tile.rows) {
                pass_stages_on(&barriers, &at, &args);
            } else {
                const GemmArgs own = move_origin(&args, &tile);
                prefetch_addends(&own, &tile, first_row, bias, residual);
                uint sums[SUMS];
                UNROLL for (int i = 0; i < SUMS; i++) sums[i] = 0;
                if (PINGPONG) wait_phase(turns + warpgroup, turn / 2 % 2 ^ 1);
                local Mbarrier *other = turns + (warpgroup ^ 1);
                if (STRIPS > 1 && first_row + STRIP_ROWS >= tile.rows)
                    consume(1, sums, ring, &barriers, &at, other, first_row, &own, &tile);
                else consume(STRIPS, sums, ring, &barriers, &at, other, first_row, &own, &tile);
                store_sums(sums, ring + RING_BYTES, first_row, &own, &tile, bias, residual, y, post);
            }
        }
    }
    if (CLUSTER > 1) cluster_barrier();  // another work-group may still signal to this one
}
#else
// The consumers load a stage and multiply it in turn.
kernel GROUP_OF(CONSUMER_ITEMS) void gemm_pipelined(
    GEMM_BUFFERS, global uchar *maps, SPECIALIZABLE(GemmArgs, args), SPECIALIZABLE(Matrix, qparams)
) {
    SPECIALIZE(GemmArgs, args);
    SPECIALIZE(Matrix, qparams);
    local uchar ring[LOCAL_BYTES] __attribute__((aligned(1024)));
    const uint first_row = get_local_id(0) / WARPGROUP * STRIPS * STRIP_ROWS;
#if MAPS
    make_maps(maps, ring, &args, a, weights);
#endif
    Schedule schedule = first_of_schedule();
    Tile tile;
    ROLLED while (next_tile(&tile, &schedule, &args, offsets)) {
        if (tile.is_spare) {
            zero_spare_rows(&args, &tile, y);
            continue;
        }
        Loader loader = LOADER_OF(&tile);
        const GemmArgs own = move_origin(&args, &tile);
        uint sums[SUMS], stage = 0;
        for (int i = 0; i < SUMS; i++) sums[i] = 0;
        ROLLED do {
#if MAPS
            fill_slot(ring, 0, &loader, stage);
#else
            if (get_local_id(0) < WARPGROUP) load_stage(ring, 0, &loader, &args, stage);
#endif
            barrier(CLK_LOCAL_MEM_FENCE);
            multiply_stage(STRIPS, sums, ring, 0, first_row, &args, &tile);
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        while (++stage < stages_of(&args));
        store_sums(sums, ring + RING_BYTES, first_row, &own, &tile, bias, residual, y, post);
    }
}
#endif
