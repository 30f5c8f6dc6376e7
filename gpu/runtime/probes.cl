// Small uses of vendor instructions, whose results probes.py compares with recorded bits. Each item leaves RESULTS words.
#include "async_copy.h"
#include "dp4a.h"

#define RESULTS 8
#define PROBE(name) kernel GROUP_OF(WARPGROUP) void name(Source operands, global uint *results)
#define OWN_RESULTS (results + RESULTS * get_local_id(0))

#ifdef MMA_A
#include "mma_sm90.h"

#define ROWS 64
#define COLUMNS 8
#define STEPS 4
#define A_BYTES (STEPS * ROWS * 32)
#define B_BYTES (STEPS * COLUMNS * 32)

// A product whose operands come by both kinds of copy. Beside its sums stand the results of the lesser instructions.
PROBE(tensor_cores) {
    local uchar tiles[A_BYTES + B_BYTES] __attribute__((aligned(1024)));
    local Mbarrier mbarrier;
    local uint exchange[EXCHANGE_WORDS(WARPGROUP)];
    const uint item = get_local_id(0);
    if (item == 0) init_mbarriers(&mbarrier, 1);
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint at = 16 * item; at < A_BYTES; at += 16 * WARPGROUP) copy_async(tiles + at, operands + at, 16);
    copy_bulk(tiles + A_BYTES, operands + A_BYTES, B_BYTES, &mbarrier);
    commit_copies();
    wait_copies(0);
    wait_mbarrier(&mbarrier, 0);
    fence_async_proxy();
    barrier(CLK_LOCAL_MEM_FENCE);

    uint sums[4];  // with an initializer, PoCL 3 gives all items one copy
    UNROLL for (int i = 0; i < 4; i++) sums[i] = 0;
    pin_registers(4, sums);
    wgmma_fence();
    UNROLL_ON_GPU for (int step = 0; step < STEPS; step++) {
        const MatrixDescriptor a = unswizzled_descriptor(tiles, step * ROWS * 32, 128, 256);
        wgmma_ss(COLUMNS, sums, tiles, a, unswizzled_descriptor(tiles, A_BYTES + step * COLUMNS * 32, 128, 256));
    }
    wgmma_commit();
    wgmma_wait(0);
    pin_registers(4, sums);
    // As every epilogue does, this leaves one zero and one NaN.
    UNROLL for (int i = 0; i < 4; i++) OWN_RESULTS[i] =
        IS_FLOAT(MMA_A) ? from_float(F32, as_float(sums[i]) + 0.0f) : sums[i];

    const uint word = load_bits(I32, operands, item), other = shuffle_from(word, 5 * item % WARP, exchange);
    OWN_RESULTS[4] = other;
    OWN_RESULTS[5] = and_xor(word, 0x0FF07FFF, other);
    OWN_RESULTS[6] = IS_FLOAT(MMA_A) ? multiply_pairs(MMA_A, word, broadcast_half(other, true)) : 0;
    OWN_RESULTS[7] = IS_FLOAT(MMA_A) ? subtract_pairs(MMA_A, word, word ^ 0x00150015) : 0;
}

#elif defined(TILE_WORDS)

PROBE(local_memory) {
    local uint tile[TILE_WORDS];
    const uint item = get_local_id(0);
    tile[item] = load_bits(I32, operands, item),
    tile[TILE_WORDS - 1 - item] = load_bits(I32, operands, WARPGROUP + item);
    barrier(CLK_LOCAL_MEM_FENCE);
    OWN_RESULTS[0] = tile[WARPGROUP - 1 - item], OWN_RESULTS[1] = tile[TILE_WORDS - WARPGROUP + item];
}

#else

PROBE(cache_hints) { store_aligned(I32, 4, (Target)OWN_RESULTS, 0, load_evict_last(operands + 16 * get_local_id(0))); }

// Each item adds up the reciprocals' bits for its share of all significands.
PROBE(reciprocal) {
    uint sum = 0;
    for (uint bits = as_uint(1.0f) + get_local_id(0); bits < as_uint(2.0f); bits += WARPGROUP)
        sum += as_uint(refined_reciprocal(true, as_float(bits)));
    OWN_RESULTS[0] = sum;
}

// The second four sums start at an end of i32's range, where some wrap.
PROBE(dot_product) {
    const Pack given = load_aligned(I32, 4, operands, 4 * get_local_id(0));
    UNROLL for (int i = 0; i < RESULTS; i++) {
        const uint start = i < 4 ? given.words[2] : INT_MAX + given.words[3] % 2;
        OWN_RESULTS[i] = dp4a(i % 2 ? U8 : I8, given.words[0], i / 2 % 2 ? U8 : I8, given.words[1], start);
    }
}

#endif
