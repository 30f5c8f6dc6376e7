// The epilogue of gemm_pipelined.cl for any output and any chain. A lane stores four neighbouring columns at a time.
// With compressed weights it has those already, or two of them. Otherwise each warp stages the f32 sums of its 16 rows
// in local memory, CHUNK columns at a time.
#include "gemm_pipelined_stage.h"
#include "gemm_store.h"

// The arguments, with the tile's first row as the first of the bias, the residual and the output.
INLINE GemmArgs moved_to(const Place *place, const GemmArgs *args) {
    GemmArgs moved = *args;
    moved.y.base = place->y, moved.residual.base = place->residual, moved.bias.base = place->bias;
    moved.y.column = moved.residual.column = 1;  // which the launcher requires
    return moved;
}

#if CODE_BITS
#define ROW_BATCH       \
    (HEIGHT == 8    ? 2 \
     : HEIGHT == 32 ? 8 \
                    : 4)  // the rows of the residual that a lane loads before it waits for the first

INLINE uint own_row(int j) { return j / 2 * 8 + get_local_id(0) % 4 * 2 + j % 2; }

INLINE void store_tile(
    int height, const uint *sums, local uchar *staging, const Place *place, const GemmArgs *given, Source bias,
    Source residual, Target y, PostTable post
) {
    const GemmArgs args = moved_to(place, given);
    const Tile tile = {{0}, 0, place->rows, place->column};
    const uint column = warp_column() / BLOCK * BLOCK + get_local_id(0) % WARP / 4 * 4 + 2 * first_strip();
    Columns own = columns_at(2 * STRIPS, &args, &tile, tile.column + column, bias, post);
    UNROLL for (int first = 0; first < height / 4; first += ROW_BATCH) {
        Pack addends[ROW_BATCH];
        UNROLL for (int j = 0; j < ROW_BATCH; j++) addends[j] =
            load_residual(2 * STRIPS, &own, &args, &tile, own_row(first + j), residual);
        UNROLL for (int j = first; j < first + ROW_BATCH; j++) {
            uint four[4];
            UNROLL for (int i = 0; i < 2 * STRIPS; i++) four[i] =
                sums[i / 2 * (HEIGHT / 2) + j / 2 * 4 + i % 2 * 2 + j % 2];
            if (own_row(j) < tile.rows)
                store_columns(2 * STRIPS, &own, &args, own_row(j), four, addends[j - first], bias, y);
        }
    }
    if (PTX) warp_barrier();
}
#else
#define CHUNK (WIDTH % 32 ? 16 : 32)
#define CHUNKS (WIDTH / CHUNK)
#define CHUNK_LANES (CHUNK / 4)  // that share a row
#define ROWS_AT_ONCE (WARP / CHUNK_LANES)
#define PASSES (16 / ROWS_AT_ONCE)
#define AHEAD (CHUNKS < 3 ? CHUNKS : 3)  // the chunks of the residual that are on their way

// In bytes. Flipping bits of the column by the row keeps both the writes and the reads off each other's banks.
INLINE uint staged(uint row, uint column) { return 4 * (row * CHUNK + (column ^ (row % 4 * 8 & (CHUNK - 1)))); }

// As an instruction, since compilers would merge the stores of all chunks into one that selects its registers.
INLINE void put_two(local uchar *to, uint first, uint second) {
#if PTX
    __asm__ volatile("st.shared.v2.b32 [%0], {%1, %2};" ::"r"(shared_address(to)), "r"(first), "r"(second) : "memory");
#else
    *(local uint2 *)to = (uint2)(first, second);
#endif
}

INLINE void put_chunk(local uchar *staging, const uint *sums, uint chunk) {
    const uint lane = get_local_id(0) % WARP, own = staged(lane / 4, lane % 4 * 2);
    UNROLL for (int each = 0; each < CHUNKS; each++) {
        if (!(1 << chunk >> each & 1)) continue;  // from an equality, compilers make an index into `sums`
        UNROLL for (int i = 0; i < CHUNK / 2; i += 2) {
            local uchar *to = staging + (own ^ i / 4 * 32) + 4 * (i / 2 % 2 * 8 * CHUNK);
            put_two(to, sums[each * CHUNK / 2 + i], sums[each * CHUNK / 2 + i + 1]);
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

// A lane's part of a chunk of the residual. `rows` and `columns` are those that the tile has from `from` on.
INLINE void load_addends(Pack *addends, global const uchar *from, uint chunk, int rows, int columns, long row_step) {
    from += chunk * CHUNK * SIZE_OF(RESIDUAL);
    UNROLL for (int pass = 0; pass < PASSES; pass++, from += ROWS_AT_ONCE * SIZE_OF(RESIDUAL) * row_step) {
        if (HAS_RESIDUAL) PIN(from);
        const bool is_inside = HAS_RESIDUAL && pass * ROWS_AT_ONCE < rows && (int)chunk * CHUNK < columns;
        addends[pass] = is_inside ? load_aligned(RESIDUAL, 4, from, 0) : zero_pack();
    }
}

// The loop stays rolled, so that the program holds the post-ops just once for each of a chunk's values.
INLINE void store_tile(
    int height, const uint *sums, local uchar *staging, const Place *place, const GemmArgs *given, Source bias,
    Source residual, Target y, PostTable post
) {
    const GemmArgs moved = moved_to(place, given), *args = &moved;
    const Tile tile = {{0}, 0, place->rows, place->column};
    const uint lane = get_local_id(0) % WARP, warp_row = warp_uniform(get_local_id(0) / WARP) * 16;
    if (PTX && warp_row >= tile.rows) return;
    const uint own_row = lane / CHUNK_LANES, own_column = lane % CHUNK_LANES * 4, row = warp_row + own_row;
    const long steps = args->y.base | args->y.row | (HAS_RESIDUAL ? args->residual.base | args->residual.row : 0);
    const bool is_regular = !BIAS_BY_ROW && (steps | args->columns) % 4 == 0;
    global const uchar *from =
        residual + matrix_offset(&args->residual, &tile, row, tile.column + own_column) * SIZE_OF(RESIDUAL);
    const int columns = is_regular ? min((int)(args->columns - tile.column), WIDTH) - own_column : 0;
    Pack addends[AHEAD][PASSES];
    UNROLL for (int i = 0; i < AHEAD; i++)
        load_addends(addends[i], from, i, tile.rows - row, columns, args->residual.row);
    ROLLED for (uint first = 0; first < CHUNKS; first += HAS_RESIDUAL ? AHEAD : 1) {
        UNROLL for (int i = 0; i < (HAS_RESIDUAL ? AHEAD : 1); i++) {
            const uint chunk = first + i;
            if (PTX && chunk >= CHUNKS) break;
            Columns own = columns_at(4, args, &tile, tile.column + chunk * CHUNK + own_column, bias, post);
            const int rows = own.count && chunk < CHUNKS ? tile.rows - row : 0;
            put_chunk(staging, sums, chunk);
            warp_barrier();
            if (is_regular) {
                global uchar *to = y + (own.y_at + row * args->y.row) * SIZE_OF(DST);
                Pack fours[PASSES];
                UNROLL for (int pass = 0; pass < PASSES; pass++) fours[pass] =
                    load_local(U8, 16, staging, staged(own_row + pass * ROWS_AT_ONCE, own_column));
                UNROLL for (int pass = 0; pass < PASSES; pass++, to += ROWS_AT_ONCE * SIZE_OF(DST) * args->y.row) {
                    const Pack results = finish_four(&own, fours[pass], addends[i][pass]);
                    PIN(to);
                    if (pass * ROWS_AT_ONCE < rows) store_aligned(DST, 4, to, 0, results);
                }
                load_addends(addends[i], from, chunk + AHEAD, tile.rows - row, columns, args->residual.row);
            } else {
                ROLLED for (int down = 0; down < min(rows, 16); down += ROWS_AT_ONCE) {
                    const Pack four = load_local(U8, 16, staging, staged(own_row + down, own_column));
                    const Pack addend = load_residual(4, &own, args, &tile, row + down, residual);
                    store_columns(4, &own, args, row + down, four.words, addend, bias, y);
                }
            }
            warp_barrier();
        }
    }
}
#endif
