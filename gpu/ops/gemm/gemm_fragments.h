// Weights in the order in which tensor cores take them from registers.
//
// A warp owns a block of 32 columns, as two strips of 16. A stage is the four steps that use 128 bytes of each row of
// activations. For each step and strip a lane needs the four operand words of mma_sync, where row g + 8h of strip s is
// column 4g + 2s + h of the block: that leaves each lane four neighbouring outputs. A stored word holds the codes of
// SHRINK operand words, side by side within each element, and then as unsigned codes.
// The buffer is [matrix][block][stage][vector][lane] vectors of
// 16 bytes, and with EXPANDS then the codings, [matrix][block][group][column].
#include "gemm_tiles.h"

#define BLOCK 32
#define ELEMENT_BITS (8 * SIZE_OF(A_TYPE))
#define STAGE_DEPTH (1024 / ELEMENT_BITS)
#define EXPANDS (CODE_BITS && IS_FLOAT(A_TYPE))
#define SHRINK (ELEMENT_BITS / (CODE_BITS ? CODE_BITS : ELEMENT_BITS))
#define VECTORS (8 / SHRINK)
#define BLOCK_BYTES (VECTORS * 32 * 16)  // of one stage

// A coding is a group's scale and, with ZERO_POINTS, above it what `expand` subtracts from its codes.
#define CODING_BYTES (ZERO_POINTS ? 4 : 2)

// The float whose last digit has the value 1. It has room for any code but the 8-bit ones in BF16.
#define CODE_CARRIER (A_TYPE == F16 ? 0x6400u : 0x4300u)
#define CODE_OUTGROWS (A_TYPE == BF16 && CODE_BITS == 8)

INLINE uint subtrahend(uint zero) { return CODE_OUTGROWS ? from_float(BF16, zero - 128.0f) : CODE_CARRIER | zero; }
