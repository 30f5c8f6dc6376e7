// What the kernels of rotate_and_cache share. SRC and DST are the dtypes of qkv and of the outputs, and HAS_NORM says
// whether `norm` is given.
#include "rms_norm.h"

typedef struct {
    long base, batch, token;
} Tokens;

typedef struct {
    Tokens qkv, rotation;
    long starts_base, counts_base, norm_base, norm_step, capacity;
    Divisor all_heads, tokens;
    uint heads, kv_heads;
    float epsilon;
    uint norm_ahead;
} RotationArgs;

#define AT(dtype, pack, i) to_float(dtype, pack_get(dtype, &pack, i))
