// Steps of the hopper rule with one product each, on a tensor core. vendor.h has the ground rules.
//
//     16 positions by 8 features     8 by 8 weights     sums
//     [ x0 x1 ... x7 ]            x  [ w0       ]    +  [ c0 c1 ... c7 ]
//     [ ...          ]               [    ...w7 ]       [ ...          ]
//
// Lane l holds features 2t and 2t + 1 of two positions, where t = l % 4, in the inputs and the sums alike. So to a lane
// this is arithmetic on its own registers, and the zeros off the diagonal change nothing, with one exception: an input
// that is not finite makes NaN of its position's other sums. The portable body spreads it within the pair.
// PTX ISA: the fragments of mma.m16n8k8.
#include "hopper.h"
#include "vendor.h"

#if PTX
typedef uint Diagonal;
#else
typedef float2 Diagonal;
#endif

// `pair` holds two widened weights, and is the same for lanes that are four apart.
INLINE Diagonal load_diagonal(int dtype, global const float *pair) {
#if PTX
    const uint lane = get_local_id(0) % WARP, column = lane / 4;
    const float weight = pair[column % 2];
    const uint selector = column / 2 != lane % 4 ? 0x4444 : column % 2 ? 0x3244 : 0x4432;
    uint bits = as_uint(weight);
    if (dtype == F16) __asm__("cvt.rn.f16x2.f32 %0, %1, %1;" : "=r"(bits) : "f"(weight));
    __asm__("prmt.b32 %0, %0, 0, %1;" : "+r"(bits) : "r"(selector));
    return bits;
#else
    return (float2)(pair[0], pair[1]);
#endif
}

// The whole warp must call this. Each word of inputs has two sums.
INLINE void multiply_by_diagonal(
    int dtype, float *first_sums, float *second_sums, uint first, uint second, Diagonal weights
) {
#if PTX
#define MULTIPLY(types)                                                                                     \
    __asm__ volatile("mma.sync.aligned.m16n8k8.row.col.f32" types                                           \
                     ".f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"                             \
                     : "+f"(first_sums[0]), "+f"(first_sums[1]), "+f"(second_sums[0]), "+f"(second_sums[1]) \
                     : "r"(first), "r"(second), "r"(weights))
    if (dtype == F16) MULTIPLY(".f16.f16");
    else MULTIPLY(".bf16.bf16");
#else
    for (int i = 0; i < 4; i++) {
        const uint word = i < 2 ? first : second;
        const float own = to_float(dtype, word >> i % 2 * 16 & 0xFFFF),
                    other = to_float(dtype, word << i % 2 * 16 >> 16);
        const HopperFactor a = hopper_factor(dtype, own), b = hopper_factor(dtype, i % 2 ? weights.y : weights.x);
        float *sum = (i < 2 ? first_sums : second_sums) + i % 2;
        *sum = isfinite(other) ? hopper_add(dtype, 1, &a, &b, *sum) : NAN;
    }
#endif
}
