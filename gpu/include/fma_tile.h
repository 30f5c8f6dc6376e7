// A work-group's tile of a product on fma units: HEIGHT rows by WIDTH columns, of which an item sums ROWS by COLUMNS.
// Both operands pass through local memory as f32 [k][row or column], in BUFFERS stages of DEPTH values of k.
// fma_tile.py defines these macros.
//
// A warp is 8 items down by 4 across. Neighbouring items share their rows, and next neighbours their columns, which
// halves the cost of NVIDIA's reads. An item's rows and columns come in short runs, each of which is one read.
#include "memory.h"

#define ITEMS (HEIGHT / ROWS * (WIDTH / COLUMNS))
#define WARPS_ACROSS (WIDTH / (4 * COLUMNS))
#define ROW_RUN (ROWS % 4 ? 2 : 4)

// From global memory, an operand comes in quads: four values of k. Four items load a step, 16 values, of one row.
#define STEPS (DEPTH / 16)
#define LOADERS (ITEMS / 4)
#define LOADS(length) (((length) + LOADERS - 1) / LOADERS)  // of an item in a step

// In float4. Each quad starts in other banks, since the items that load a step write at the same time.
#define QUAD_PITCH(length) ((length) + 2)
#define STAGE(length) (DEPTH / 4 * QUAD_PITCH(length))

INLINE uint own_row(int i) {
    const uint item = get_local_id(0), lane = item / 2 % 2 + item / 8 % 4 * 2;
    return item / (32 * WARPS_ACROSS) * (8 * ROWS) + (i / ROW_RUN * 8 + lane) * ROW_RUN + i % ROW_RUN;
}

// The first of the run that holds column j.
INLINE uint own_columns(int j) {
    const uint item = get_local_id(0), lane = item % 2 + item / 4 % 2 * 2;
    return item / 32 % WARPS_ACROSS * (4 * COLUMNS) + (j / 4 * 4 + lane) * 4;
}

// May lie past the tile's last.
INLINE uint loaded_row(int load) { return (uint)get_local_id(0) / 4 + load * LOADERS; }

INLINE float4 quad_of(int dtype, Pack pack) {
#define ELEMENT(i) to_float(dtype, pack_get(dtype, &pack, i))
    return (float4)(ELEMENT(0), ELEMENT(1), ELEMENT(2), ELEMENT(3));
}

// In floats. Constant offsets like this one are added to pointers last, where compilers fold them into instructions.
INLINE int start_of_k(int length, int k) { return k / 4 * 4 * QUAD_PITCH(length) + k % 4 * length; }

// The item's quads of a stage, by step and then load.
INLINE void put_quads(local float4 *stage, int length, const float4 *quads) {
    local float *first = (local float *)stage + (uint)get_local_id(0) % 4 * start_of_k(length, 4) + loaded_row(0);
    UNROLL_ON_GPU for (int i = 0; i < STEPS * LOADS(length); i++) {
        const int step = i / LOADS(length), load = i % LOADS(length);
        if ((load + 1) * LOADERS > length && loaded_row(load) >= length) continue;
        local float *to = first + start_of_k(length, 16 * step) + load * LOADERS;
        to[0] = quads[i].x, to[length] = quads[i].y, to[2 * length] = quads[i].z, to[3 * length] = quads[i].w;
    }
}

INLINE void read_run(int n, float *to, local const float *from) {
    const Pack run = load_local(F32, n, (local const uchar *)from, 0);
    UNROLL for (int i = 0; i < n; i++) to[i] = as_float(run.words[i]);
}

INLINE void multiply_stage(float *sums, local const float4 *row_stage, local const float4 *column_stage) {
    local const float *rows = (local const float *)row_stage + own_row(0);
    local const float *columns = (local const float *)column_stage + own_columns(0);
    UNROLL_ON_GPU for (int k = 0; k < DEPTH; k++) {
        float a[ROWS], b[COLUMNS];
        UNROLL for (int i = 0; i < ROWS; i += ROW_RUN) read_run(ROW_RUN, a + i, rows + start_of_k(HEIGHT, k) + 8 * i);
        UNROLL for (int j = 0; j < COLUMNS; j += 4) read_run(4, b + j, columns + start_of_k(WIDTH, k) + 4 * j);
        UNROLL_ON_GPU for (int i = 0; i < ROWS; i++) {
            // To and fro, so that each fma shares a factor with the one before, and reads one register less.
            UNROLL for (int n = 0; n < COLUMNS; n++) {
                const int j = i % 2 ? COLUMNS - 1 - n : n;
                sums[i * COLUMNS + j] = fma(a[i], b[j], sums[i * COLUMNS + j]);
            }
        }
    }
}
