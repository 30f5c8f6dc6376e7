// The 4-way dot product of bytes, which nearly every GPU has as one instruction.
//
// A variant defines DP4A as `traits.dot_product`, which names one of these bodies only if that has passed its probe on
// the device. All give the same bits.
#include "numeric.h"

#define DP4A_PLAIN 0
#define DP4A_NVIDIA 1
#define DP4A_KHRONOS 2
#define DP4A_AMD 3
#define DP4A_ARM 4

#ifndef DP4A
#if PTX
#define DP4A DP4A_NVIDIA
#else
#define DP4A DP4A_PLAIN
#endif
#endif

#define SIGN_BITS 0x80808080u  // flipping these takes 128 from four U8, and leaves four I8

#if DP4A == DP4A_KHRONOS
// cl_khr_integer_dot_product. Compilers declare these by themselves only for OpenCL C 3.0.
int __attribute__((overloadable)) dot_4x8packed_ss_int(uint a, uint b);
int __attribute__((overloadable)) dot_4x8packed_su_int(uint a, uint b);
uint __attribute__((overloadable)) dot_4x8packed_uu_uint(uint a, uint b);
#elif DP4A == DP4A_ARM
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_accumulate_int8 : enable
#endif

// sum plus the four products of the bytes of a and b, each I8 or U8. It wraps. Mixed dtypes take two instructions on
// Arm, and on AMD before RDNA3.
INLINE uint dp4a(int a_dtype, uint a, int b_dtype, uint b, uint sum) {
#if DP4A == DP4A_NVIDIA
#define PTX_DP4A(types) __asm__("dp4a." types " %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b))
    if (a_dtype == I8 && b_dtype == I8) PTX_DP4A("s32.s32");
    else if (a_dtype == I8) PTX_DP4A("s32.u32");
    else if (b_dtype == I8) PTX_DP4A("u32.s32");
    else PTX_DP4A("u32.u32");
    return sum;
#elif DP4A == DP4A_KHRONOS
    // Not dot_acc_sat, which saturates.
    if (a_dtype == b_dtype) return sum + (a_dtype == I8 ? dot_4x8packed_ss_int(a, b) : dot_4x8packed_uu_uint(a, b));
    return sum + (a_dtype == I8 ? dot_4x8packed_su_int(a, b) : dot_4x8packed_su_int(b, a));
#elif DP4A == DP4A_AMD && (defined(__GFX11__) || defined(__GFX12__))
    if (a_dtype == I8 && b_dtype == I8) return __builtin_amdgcn_sudot4(true, a, true, b, sum, false);
    if (a_dtype == I8) return __builtin_amdgcn_sudot4(true, a, false, b, sum, false);
    if (b_dtype == I8) return __builtin_amdgcn_sudot4(false, a, true, b, sum, false);
    return __builtin_amdgcn_udot4(a, b, sum, false);
#elif DP4A == DP4A_AMD || DP4A == DP4A_ARM
#if DP4A == DP4A_AMD
#define SIGNED_DOT(a, b, sum) (uint)__builtin_amdgcn_sdot4(a, b, sum, false)
#define UNSIGNED_DOT(a, b, sum) __builtin_amdgcn_udot4(a, b, sum, false)
#else
#define SIGNED_DOT(a, b, sum) (uint)arm_dot_acc(as_char4(a), as_char4(b), (int)(sum))
#define UNSIGNED_DOT(a, b, sum) arm_dot_acc(as_uchar4(a), as_uchar4(b), sum)
#endif
    if (a_dtype == b_dtype) return a_dtype == I8 ? SIGNED_DOT(a, b, sum) : UNSIGNED_DOT(a, b, sum);
    // u * s is (u - 128) * s, less -128 * s.
    const uint u = a_dtype == U8 ? a : b, s = a_dtype == U8 ? b : a;
    return SIGNED_DOT(u ^ SIGN_BITS, s, sum) - SIGNED_DOT(SIGN_BITS, s, 0);
#else
#define BYTE_AT(dtype, word, bit) (dtype == I8 ? (int)(char)(word >> bit) : (int)(word >> bit & 0xFF))
    UNROLL for (int i = 0; i < 32; i += 8) sum += BYTE_AT(a_dtype, a, i) * BYTE_AT(b_dtype, b, i);
    return sum;
#endif
}
