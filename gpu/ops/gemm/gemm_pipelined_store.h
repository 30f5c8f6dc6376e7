// How gemm_pipelined.cl stores its sums. Each warp stages its 16 rows of a strip in local memory, CHUNK columns at a
// time, so that a lane gets four neighbouring columns and the warp writes whole runs of a row.
#include "gemm_pipelined_multiply.h"
#include "gemm_store.h"

#ifndef PREFETCH_BYTES
#define PREFETCH_BYTES 128
#endif
#define CHUNKS (WIDTH / CHUNK)  // of a strip
#define CHUNK_LANES (CHUNK / 4)  // that share a row
#define ROWS_AT_ONCE (WARP / CHUNK_LANES)
#define PASSES (16 / ROWS_AT_ONCE)
#define RUN_COLUMNS (CODE_BITS ? 2 : 8)  // from one of a lane's pairs of columns to the next
#define STAGING_BYTES (16 * CHUNK * 4)  // for each warp

// Makes the tile's first row the first of the bias, the residual and the output.
INLINE GemmArgs move_origin(const GemmArgs *args, Tile *tile) {
    GemmArgs moved = *args;
    moved.bias.base = matrix_offset(&args->bias, tile, tile->row, 0);
    moved.residual.base = matrix_offset(&args->residual, tile, tile->row, 0);
    moved.y.base = matrix_offset(&args->y, tile, tile->row, 0);
    moved.y.column = moved.residual.column = 1;  // which the launcher requires
    PIN(moved.bias.base);
    PIN(moved.y.base);
    UNROLL for (int axis = 0; axis < BATCH_RANK; axis++) tile->batch[axis] = 0;
    tile->row = 0;
    return moved;
}

#if PTX
// Before a tile's products, so that its epilogue need not wait for memory. A consumer calls it for its rows.
INLINE void prefetch_addends(const GemmArgs *args, const Tile *tile, uint first_row, Source bias, Source residual) {
    const uint item = get_local_id(0) % WARPGROUP, last = min(tile->column + WIDTH, args->columns) - 1;
    if (bias && !BIAS_BY_ROW && item < WIDTH / 8) {
        const long at = matrix_offset(&args->bias, tile, 0, min(tile->column + 8 * item, last));
        __asm__ volatile("prefetch.global.L1 [%0];" : : "l"(bias + at * SIZE_OF(BIAS_TYPE)));
    }
    const uint row = first_row + item;
    if (HAS_RESIDUAL && PREFETCH_BYTES > 1 && item < STRIPS * STRIP_ROWS && row < tile->rows) {
        ROLLED for (uint column = tile->column; column <= last; column += PREFETCH_BYTES / SIZE_OF(RESIDUAL)) {
            prefetch_to_l2(residual + matrix_offset(&args->residual, tile, row, column) * SIZE_OF(RESIDUAL));
        }
    }
    warp_barrier();
}
#endif

// In bytes. Flipping bits of the column by the row keeps both the writes and the reads off each other's banks.
INLINE uint staged(uint row, uint column) {
    return 4 * (row * CHUNK + (column ^ ((CODE_BITS ? row % 2 * 4 : row % 4 * 8) & (CHUNK - 1))));
}

// As an instruction, since compilers would merge the stores of all chunks into one that selects its registers.
INLINE void put_two(local uchar *to, uint first, uint second) {
#if PTX
    __asm__ volatile("st.shared.v2.b32 [%0], {%1, %2};" ::"r"(shared_address(to)), "r"(first), "r"(second) : "memory");
#else
    *(local uint2 *)to = (uint2)(first, second);
#endif
}

// A chunk of the sums, of which those of later strips follow on.
INLINE void put_chunk(local uchar *staging, const uint *sums, uint chunk) {
    const uint lane = get_local_id(0) % WARP, own = staged(lane / 4, column_in_line(lane % 4 * 2));
    local uchar *runs[4];  // of the lane's pairs, by the bits of the column that the row may flip
    UNROLL for (int run = 0; run < 4; run++) {
        runs[run] = staging + (own ^ run * 4 * RUN_COLUMNS);
        PIN(runs[run]);
    }
    UNROLL for (int each = 0; each < STRIPS * CHUNKS; each++) {
        if (!(1 << chunk >> each & 1)) continue;  // from an equality, compilers make an index into `sums`
        UNROLL for (int i = 0; i < CHUNK / 2; i++) {
            const int column = column_in_line(i / 4 * 8 + i % 2), next = CODE_BITS ? 4 : 1;
            if (column % 2) continue;
            local uchar *to = runs[column % 32 / RUN_COLUMNS] + 4 * (i / 2 % 2 * 8 * CHUNK + column / 32 * 32);
            put_two(to, sums[each * CHUNK / 2 + i], sums[each * CHUNK / 2 + i + next]);
        }
    }
}

INLINE Pack finish_four(const Columns *own, Pack sums, Pack addends) {
    Pack pack = zero_pack();
#if PTX && (DST == F16 || DST == BF16)
    float values[4];
    UNROLL for (int i = 0; i < 4; i++) {
        values[i] = finish_unrounded(as_float(sums.words[i]), own->finishes[i], pack_get(RESIDUAL, &addends, i));
    }
    UNROLL for (int i = 0; i < 2; i++) pack.words[i] = rounded_pair(DST, values[2 * i], values[2 * i + 1]);
#else
    UNROLL for (int i = 0; i < 4; i++) {
        pack_put(DST, &pack, i, finish_sum(as_float(sums.words[i]), own->finishes[i], pack_get(RESIDUAL, &addends, i)));
    }
#endif
    pin_registers(SIZE_OF(DST), pack.words);  // or all this moves into the branch that stores it
    return pack;
}

// The loop stays rolled, so that the program holds the post-ops just once for each of a chunk's values.
INLINE void store_sums(
    const uint *sums, local uchar *staging, uint first_row, const GemmArgs *args, const Tile *tile, Source bias,
    Source residual, Target y, PostTable post
) {
    const uint lane = get_local_id(0) % WARP, warp = warp_uniform(get_local_id(0) / WARP);
    const uint own_row = lane / CHUNK_LANES, own_column = lane % CHUNK_LANES * 4;
    const long steps = args->y.base | args->y.row | (HAS_RESIDUAL ? args->residual.base | args->residual.row : 0);
    const bool is_regular = !BIAS_BY_ROW && (steps | args->columns) % 4 == 0;
    staging += warp * STAGING_BYTES;
    PIN(staging);
    ROLLED for (uint chunk = 0; chunk < STRIPS * CHUNKS; chunk++) {
        const uint warp_row = first_row + (STRIPS > 1 ? chunk / CHUNKS * STRIP_ROWS : 0) + warp % 4 * 16;
        if (PTX && warp_row >= tile->rows) break;
        Columns own = columns_at(4, args, tile, tile->column + chunk % CHUNKS * CHUNK + own_column, bias, post);
        const uint row = warp_row + own_row;
        const int rows = own.count ? tile->rows - row : 0;
        put_chunk(staging, sums, chunk);
        warp_barrier();
        if (is_regular) {
            Pack addends[PASSES], fours[PASSES];
            global const uchar *from = residual + (own.residual_at + row * args->residual.row) * SIZE_OF(RESIDUAL);
            UNROLL for (int pass = 0; pass < PASSES; pass++) {
                if (HAS_RESIDUAL) PIN(from);
                addends[pass] = zero_pack();
                if (HAS_RESIDUAL && pass * ROWS_AT_ONCE < rows) addends[pass] = load_aligned(RESIDUAL, 4, from, 0);
                from += ROWS_AT_ONCE * SIZE_OF(RESIDUAL) * args->residual.row;
                const int down = pass * ROWS_AT_ONCE;
                fours[pass] =
                    load_local(U8, 16, staging, staged(own_row + down % 4, own_column) + down / 4 * 16 * CHUNK);
            }
            global uchar *to = y + (own.y_at + row * args->y.row) * SIZE_OF(DST);
            UNROLL for (int pass = 0; pass < PASSES; pass++, to += ROWS_AT_ONCE * SIZE_OF(DST) * args->y.row) {
                const Pack results = finish_four(&own, fours[pass], addends[pass]);
                PIN(to);
                if (pass * ROWS_AT_ONCE < rows) store_aligned(DST, 4, to, 0, results);
            }
        } else {
            ROLLED for (int down = 0; down < min(rows, 16); down += ROWS_AT_ONCE) {
                const Pack four = load_local(U8, 16, staging, staged(own_row + down, own_column));
                const Pack addends = load_residual(4, &own, args, tile, row + down, residual);
                store_columns(4, &own, args, row + down, four.words, addends, bias, y);
            }
        }
        warp_barrier();
    }
}
