// Exact scalar arithmetic. A dtype is passed as a constant argument, which folds away once the call is inlined.
#pragma OPENCL FP_CONTRACT OFF

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#define GROUP 256
#define GROUP_OF(size) __attribute__((reqd_work_group_size(size, 1, 1)))

// A GPU keeps an array in registers only if its loops are unrolled. A CPU's compiler just takes seconds longer over
// them, so a program may define IS_GPU as 0. Arrays then stay in memory, where PoCL 3 mistakes one item's for another's
// if vectorizing has changed their type (docs/validation.md).
#if defined(IS_GPU) && !IS_GPU
#define UNROLL_ON_GPU _Pragma("unroll 1") _Pragma("clang loop vectorize(disable)")
#else
#define UNROLL_ON_GPU _Pragma("unroll")
#endif

// A struct argument that gpu/runtime/specialize.py may compile in. The kernel declares `SPECIALIZABLE(Type, name)`, and
// its body opens with `SPECIALIZE(Type, name);`. The host finds the value by its type, of which a kernel has only one.
#ifdef SPECIALIZED
#define SPECIALIZABLE(Type, name) Type name##_unused
#define SPECIALIZE(Type, name)           \
    const union {                        \
        uint words[sizeof(Type) / 4];    \
        Type value;                      \
    } name##_bits = {{WORDS_OF_##Type}}; \
    Type name = name##_bits.value
#else
#define SPECIALIZABLE(Type, name) Type name
#define SPECIALIZE(Type, name)
#endif

#define F32 0
#define F16 1
#define BF16 2
#define I8 3
#define U8 4
#define I32 5
#define I64 6
#define SIZE_OF(dtype) ((dtype) == I64 ? 8 : (dtype) == F32 || (dtype) == I32 ? 4 : (dtype) <= BF16 ? 2 : 1)
#define IS_FLOAT(dtype) ((dtype) <= BF16)

#define NAN_32 0x7FFFFFFFu
#define NAN_16 0x7FFFu

// Adding this rounds a float below 2^22 to an integer, which then stands in the low bits.
#define ROUNDER 12582912.0f

#include "division.h"

// NaN wins, and -0 ranks below +0. vendor.h explains PTX.
INLINE float maximum(float a, float b) {
#if PTX >= 80
    __asm__("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
#else
    return a == b ? as_float(as_uint(a) & as_uint(b)) : a > b || a != a ? a : b;
#endif
}

INLINE float minimum(float a, float b) {
#if PTX >= 80
    __asm__("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
#else
    return a == b ? as_float(as_uint(a) | as_uint(b)) : a < b || a != a ? a : b;
#endif
}

// A NaN stays one.
INLINE float at_least(float x, float least) {
#if PTX >= 80
    return maximum(x, least);
#else
    return x < least ? least : x;
#endif
}

// `exponential` as two factors: its polynomial times 2^-shift, which is exact, and 2^(k + shift). The second must be a
// normal number. The constant `shift` is odd, so that the rounder stays even and ties go as they do there.
INLINE float2 exponential_factors(float x, int shift) {
    const float rounder = ROUNDER + (127 + shift), one = as_float((127 - shift) << 23);
    const float shifted = x * 1.4426950408889634f + rounder, k = shifted - rounder;
    const float r = fma(k, 2.12194440e-4f, fma(k, -0.693359375f, x));
    float value = fma(fma(1.98412698e-4f * one, r, 1.38888889e-3f * one), r, 8.33333333e-3f * one);
    value = fma(fma(fma(value, r, 4.16666667e-2f * one), r, 1.66666667e-1f * one), r, 0.5f * one);
    return (float2)(fma(fma(value, r, one), r, one), as_float(as_uint(shifted) << 23));
}

// 2^k times the degree-7 Taylor polynomial of x - k ln 2, where k = rint(x log2 e).
INLINE float exponential(float x) {
    const float bounded = fmin(fmax(x, -104.0f), 89.0f);
    const float shifted = bounded * 1.4426950408889634f + ROUNDER, k = shifted - ROUNDER;
    const float r = fma(k, 2.12194440e-4f, fma(k, -0.693359375f, bounded));
    float value = fma(fma(fma(1.98412698e-4f, r, 1.38888889e-3f), r, 8.33333333e-3f), r, 4.16666667e-2f);
    value = fma(fma(fma(fma(value, r, 1.66666667e-1f), r, 0.5f), r, 1.0f), r, 1.0f);
    const int power = as_int(shifted) - as_int(ROUNDER), first = power >> 1;  // 2^k itself may lie outside f32
    value = value * as_float((first + 127) << 23) * as_float((power - first + 127) << 23);
    return x == x ? value : x;
}

#if PTX >= 80

// Of an x of 1 or more, without a branch. One Newton step from the hardware's estimate rounds correctly, as in NVIDIA's
// own division; a probe tries every significand. Unless it `is_small`, x may be 2^126 or more.
INLINE float refined_reciprocal(bool is_small, float x) {
    const float scale = is_small ? 1.0f : 0.25f;  // the estimate is never subnormal
    float estimate = x * scale;
    __asm__("rcp.approx.ftz.f32 %0, %0;" : "+f"(estimate));
    estimate *= scale;
    const float error = fma(-x, estimate, 1.0f);
    return fma(estimate, is_small ? error : fmax(error, -1.0f), estimate);  // an infinite x makes the error NaN
}

// With `is_for_f16`, results below 2^-28 need only stay below that.
INLINE float sigmoid_for(bool is_for_f16, float x) {
    const float2 factors = exponential_factors(minimum(maximum(-x, -20.0f), is_for_f16 ? 20.0f : 89.0f), -1);
    return refined_reciprocal(is_for_f16, fma(factors.x, factors.y, 1.0f));
}

#else

INLINE float refined_reciprocal(bool is_small, float x) { return divide(1.0f, x); }

INLINE float sigmoid_for(bool is_for_f16, float x) { return divide(1.0f, 1.0f + exponential(-x)); }

#endif

INLINE float sigmoid(float x) { return sigmoid_for(false, x); }

INLINE long least_of(int dtype) { return dtype == I8 ? -128 : dtype == U8 ? 0 : dtype == I32 ? INT_MIN : LONG_MIN; }
INLINE long greatest_of(int dtype) { return dtype == I8 ? 127 : dtype == U8 ? 255 : dtype == I32 ? INT_MAX : LONG_MAX; }

// An element travels as its bits, at the low end of a ulong whose other bits are zero.
INLINE ulong low_bits(int dtype, long value) {
    return SIZE_OF(dtype) == 8 ? (ulong)value : (ulong)value & ((1ul << (8 * SIZE_OF(dtype) & 63)) - 1);
}

INLINE long to_integer(int dtype, ulong bits) {
    return dtype == I8 ? (long)(char)bits : dtype == I32 ? (long)(int)bits : (long)bits;
}

// A union may be accessed as another type. With a bare ushort, PoCL can move the read ahead of vstore_half's write.
typedef union {
    ushort bits;
} HalfBits;

INLINE float to_float(int dtype, ulong bits) {
    if (dtype == F32) return as_float((uint)bits);
    if (dtype == BF16) return as_float((uint)bits << 16);
    if (dtype == F16) {
        const HalfBits stored = {(ushort)bits};
        return vload_half(0, (const private half *)&stored.bits);
    }
    // GPUs convert integers at a fraction of the rate at which they add.
    if (dtype == U8) return as_float(as_uint(ROUNDER) | (uint)bits) - ROUNDER;
    if (dtype == I8) return as_float((as_uint(ROUNDER) | 0x80u) ^ (uint)bits) - (ROUNDER + 128.0f);
    return dtype == I32 ? (float)(int)bits : (float)(long)bits;
}

// Floats round to even, with one NaN. Integers go toward zero, saturate and give 0 for NaN.
INLINE ulong from_float(int dtype, float x) {
    const uint bits = as_uint(x);
    if (dtype == F32) return x == x ? bits : NAN_32;
#if PTX >= 80
    ushort rounded;
    if (dtype == F16) __asm__("cvt.rn.f16.f32 %0, %1;" : "=h"(rounded) : "f"(x));
    if (dtype == BF16) __asm__("cvt.rn.bf16.f32 %0, %1;" : "=h"(rounded) : "f"(x));
    if (IS_FLOAT(dtype)) return rounded;
#endif
    if (dtype == BF16) return x == x ? (bits + 0x7FFFu + (bits >> 16 & 1)) >> 16 : NAN_16;
    if (dtype == F16) {
#ifdef __AMDGCN__
        // Otherwise a product and this conversion become v_fma_mixlo_f16 a, b, 0, whose addition turns -0 into +0.
        __asm__("" : "+v"(x));
#endif
        HalfBits stored;
        vstore_half_rte(x, 0, (private half *)&stored.bits);
        return x == x ? stored.bits : NAN_16;
    }
    const float low = (float)least_of(dtype), high = (float)greatest_of(dtype), number = x == x ? x : 0.0f;
    if (SIZE_OF(dtype) == 1) return (uint)(int)fmin(fmax(number, low), high) & 0xFFu;
    if (number >= high) return greatest_of(dtype);
    return dtype == I32 ? (ulong)(uint)(int)fmax(number, low) : (ulong)(long)fmax(number, low);
}
