// How gemm_pipelined.cl lays out a stage in local memory.
//
// A stage is PANELS panels of 64 values of k. A panel has a line of 128 swizzled bytes for each row of the tile, and
// then one for each column. TRANSPOSED weights have a line for each k instead, in squares of 64 columns.
#include "gemm_tiles.h"

#define MMA_A A_TYPE
#define MMA_B A_TYPE
#include "mma_sm90.h"
#include "ring.h"

#if PTX && !WGMMA
#error "this kernel needs wgmma"
#endif

#define PANEL 64
#define LINE_BYTES 128
#define ROWS_BYTES (HEIGHT * LINE_BYTES)
#define SQUARE_BYTES (PANEL * LINE_BYTES)
#define PANEL_BYTES (ROWS_BYTES + WIDTH * LINE_BYTES)
#define STAGE_BYTES (PANELS * PANEL_BYTES)

INLINE uint stages_of(const GemmArgs *args) { return (args->depth - 1) / (PANELS * PANEL) + 1; }

// The column of the tile that a line holds. Compressed weights keep the order of their fragments.
INLINE uint column_in_line(uint line) { return CODE_BITS ? line / 32 * 32 + line % 8 * 4 + line / 8 % 4 : line; }

// The compiler must keep this offset or pointer, and cannot work it out again from its parts. Otherwise it spends many
// instructions or registers on addresses that differ by a constant.
#if PTX
#define PIN(value) __asm__ volatile("" : "+l"(value))
#else
#define PIN(value) (void)0
#endif
