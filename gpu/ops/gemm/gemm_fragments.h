// Weights packed as fragments: in the order in which tensor cores take them from registers.
//
// A warp owns a block of 32 columns, as two strips of 16. A stage is the four k-steps that use 128 bytes of each row of
// activations. For each k-step and strip a lane needs the four words of an A fragment of mma_sync, where row g + 8h of
// strip s is column 4g + 2s + h of the block: that leaves each lane four neighbouring outputs. A stored word holds the
// codes of PACK_FACTOR fragment words, side by side within each element, and then as unsigned codes.
//
// The buffer is [matrix][block][stage][vector][lane] vectors of 16 bytes. For a kernel that DEQUANTIZES, the
// quantization parameters follow, as [matrix][block][group][column].
#include "gemm_tiles.h"

#define BLOCK 32
#define ELEMENT_BITS (8 * SIZE_OF(A_TYPE))
#define STAGE_DEPTH (1024 / ELEMENT_BITS)
#define DEQUANTIZES (CODE_BITS && IS_FLOAT(A_TYPE))
#define PACK_FACTOR (ELEMENT_BITS / (CODE_BITS ? CODE_BITS : ELEMENT_BITS))
#define VECTORS (8 / PACK_FACTOR)
#define BLOCK_BYTES (VECTORS * 32 * 16)  // of one stage

// A group's scale and, with ZERO_POINTS, its magic_zero_point in the upper half.
#define QPARAMS_BYTES (ZERO_POINTS ? 4 : 2)

// The float whose last digit has the value 1, so that MAGIC | code is the float MAGIC + code, with no conversion.
// It has room for any code but the 8-bit ones in BF16.
#define MAGIC (A_TYPE == F16 ? 0x6400u : 0x4300u)
#define EXCEEDS_MAGIC (A_TYPE == BF16 && CODE_BITS == 8)

// What `dequantize` subtracts from such a float.
INLINE uint magic_zero_point(uint zero) { return EXCEEDS_MAGIC ? from_float(BF16, zero - 128.0f) : MAGIC | zero; }
