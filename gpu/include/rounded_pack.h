// The end of a chain of post-ops, for several elements at once. vendor.h has the ground rules.
// PTX ISA: cvt.
#include "vendor.h"

// n results of POST_CHAIN, rounded as by `post_finish`.
INLINE Pack rounded_pack(int dtype, int n, const float *values) {
#if PTX >= 80
    if (SIZE_OF(dtype) == 2 && n > 1) {
        Pack pack = zero_pack();
#define ROUND_PAIR(type) \
    __asm__("cvt.rn." type ".f32 %0, %1, %2;" : "=r"(pack.words[w]) : "f"(values[2 * w + 1]), "f"(values[2 * w]))
        UNROLL for (int w = 0; w < n / 2; w++) {
            if (dtype == F16) ROUND_PAIR("f16x2");
            else ROUND_PAIR("bf16x2");
        }
        return pack;
    }
#endif
    ulong each[8];
    UNROLL for (int i = 0; i < n; i++) each[i] =
        POST_ENDS_IN_CODES ? as_uint(values[i]) & 0xFFu : from_float(dtype, values[i]);
    return pack_of(dtype, n, each);
}
