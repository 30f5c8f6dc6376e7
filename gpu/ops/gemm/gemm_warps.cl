// Matmul and grouped GEMM of 16-bit floats by mma.sync, for GPUs without wgmma. Both operands are read where they lie.
//
// Reading local memory is what limits these tensor cores, so a warp takes a square: SIDE by SIDE of the work-group's
// HEIGHT by WIDTH outputs. cp.async fills a ring of STAGES, each with ROW_BYTES of k for every row and column, and a
// warp loads the fragments of the next k-step while it multiplies those of this one.
// gemm_warps.py defines HEIGHT, WIDTH and STAGES.
#include "gemm_store.h"

#define MMA_A A_TYPE
#define MMA_B A_TYPE
#include "async_copy.h"
#include "mma_sm80.h"

#define SIDE 64
#define STRIPS (SIDE / 16)  // of 16 rows, or of 16 columns
#define ITEMS (HEIGHT / SIDE * (WIDTH / SIDE) * WARP)
#define ROW_BYTES 64
#define CHUNKS (ROW_BYTES / 16)
#define STEPS (ROW_BYTES / 32)
#define LOADERS (ITEMS / CHUNKS)  // the rows that are copied at once: whole strips
#define STAGE_BYTES ((HEIGHT + WIDTH) * ROW_BYTES)

// The same chunk of eight neighbouring rows lies in eight different groups of banks.
INLINE uint chunk_at(uint row, uint chunk) { return row * ROW_BYTES + (chunk ^ row / (8 / CHUNKS) % CHUNKS) * 16; }

// The columns of a strip are so ordered in local memory that a lane gets the sums of four neighbours.
INLINE uint column_in(uint place) { return place / 16 * 16 + place % 8 / 2 * 4 + place / 8 % 2 * 2 + place % 2; }

// `from` is at the item's chunk of its first row. From there on, `rows` rows and `bytes` bytes of each exist.
INLINE void copy_rows(local uchar *to, int length, Source from, uint row_step, int rows, int bytes) {
    to += chunk_at(get_local_id(0) / CHUNKS, get_local_id(0) % CHUNKS);
    UNROLL for (int row = 0; row < length; row += LOADERS) {
        copy_async(to + row * ROW_BYTES, from + row * row_step, row < rows ? clamp(bytes, 0, 16) : 0);
    }
}

typedef struct {
    uint rows[STRIPS][4], columns[STRIPS][4];
} Fragments;

INLINE void load_fragments(Fragments *to, local const uchar *stage, int step, Exchange exchange) {
    const uint lane = get_local_id(0) % WARP, warp = get_local_id(0) / WARP;
    const uint row = chunk_at(warp / (WIDTH / SIDE) * SIDE + lane % 16, lane / 16) ^ 32 * step;
    const uint column = chunk_at(warp % (WIDTH / SIDE) * SIDE + lane / 16 * 8 + lane % 8, lane / 8 % 2) ^ 32 * step;
    UNROLL for (int i = 0; i < STRIPS; i++) {
        ldmatrix_x4(to->rows[i], stage, row + 16 * i * ROW_BYTES, exchange);
        ldmatrix_x4(to->columns[i], stage, column + (HEIGHT + 16 * i) * ROW_BYTES, exchange);
    }
}

kernel GROUP_OF(ITEMS) void gemm_warps(GEMM_BUFFERS, SPECIALIZABLE(GemmArgs, args)) {
    SPECIALIZE(GemmArgs, args);
    local uchar ring[STAGES * STAGE_BYTES] __attribute__((aligned(128)));
    local uint exchange[EXCHANGE_WORDS(ITEMS)];
    const Tile tile = find_tile(&args, offsets, HEIGHT, WIDTH, ITEMS, (local uint *)ring);
    if (tile.is_spare) zero_tile(&args, &tile, WIDTH, y);
    const uint item = get_local_id(0), lane = item % WARP, rows = tile.is_spare ? 0 : tile.rows;
    const int own_bytes = item % CHUNKS * 16, row_bytes = rows ? 2 * args.depth : 0;
    const uint loaded_row = item / CHUNKS, loaded_column = tile.column + column_in(loaded_row);
    a += 2 * matrix_offset(&args.a, &tile, tile.row + loaded_row, 0) + own_bytes;
    weights += 2 * matrix_offset(&args.weights, &tile, loaded_column, 0) + own_bytes;
#define LOAD_STAGE(slot, at)                                                                                           \
    copy_rows(ring + (slot), HEIGHT, a + (at), 2 * args.a.row, rows - loaded_row, row_bytes - own_bytes - (at));       \
    copy_rows(                                                                                                         \
        ring + (slot) + HEIGHT * ROW_BYTES, WIDTH, weights + (at), 2 * args.weights.row, args.columns - loaded_column, \
        row_bytes - own_bytes - (at)                                                                                   \
    );                                                                                                                 \
    commit_copies()
    UNROLL for (int stage = 0; stage < STAGES; stage++) { LOAD_STAGE(stage * STAGE_BYTES, stage * ROW_BYTES); }
    uint sums[STRIPS][2 * STRIPS][4];
    UNROLL for (int i = 0; i < 8 * STRIPS * STRIPS; i++) sums[i / (8 * STRIPS)][i / 4 % (2 * STRIPS)][i % 4] = 0;
    wait_copies(STAGES - 1);
    barrier(CLK_LOCAL_MEM_FENCE);

    Fragments fragments[2];
    load_fragments(fragments, ring, 0, exchange);
    int slot = 0, at = 0;
    ROLLED do {
        UNROLL for (int step = 0; step < STEPS; step++) {
            const int used = slot;
            if (step == STEPS - 1) {  // this stage's last fragments are in registers, so its slot is free
                wait_copies(STAGES - 2);
                barrier(CLK_LOCAL_MEM_FENCE);
                slot = slot == (STAGES - 1) * STAGE_BYTES ? 0 : slot + STAGE_BYTES;
            }
            load_fragments(fragments + (step + 1) % 2, ring + slot, (step + 1) % STEPS, exchange);
            if (step == STEPS - 1) {
                LOAD_STAGE(used, at + STAGES * ROW_BYTES);
            }
            const Fragments *own = fragments + step % 2;
            UNROLL for (int n = 0; n < 2 * STRIPS * STRIPS; n++) {
                const int j = n / STRIPS, i = j % 2 ? STRIPS - 1 - n % STRIPS : n % STRIPS;
                mma_sync(sums[i][j], own->rows[i], own->columns[j / 2] + j % 2 * 2, exchange);
            }
        }
    }
    while ((at += ROW_BYTES) < row_bytes);
    wait_copies(0);

    const uint first_row = item / WARP / (WIDTH / SIDE) * SIDE + lane / 4;
    const uint first_column = tile.column + item / WARP % (WIDTH / SIDE) * SIDE + lane % 4 * 4;
    UNROLL for (int strip = 0; strip < STRIPS; strip++) {
        Columns own = columns_at(4, &args, &tile, first_column + 16 * strip, bias, post);
        UNROLL for (int i = 0; i < 2 * STRIPS; i++) {
            const uint row = first_row + 8 * i;
            if (row >= rows) continue;
            uint four[4];
            UNROLL for (int j = 0; j < 4; j++) four[j] = sums[i / 2][2 * strip + j / 2][i % 2 * 2 + j % 2];
            store_columns(4, &own, &args, row, four, load_residual(4, &own, &args, &tile, row, residual), bias, y);
        }
    }
}
