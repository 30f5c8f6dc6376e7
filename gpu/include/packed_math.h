// Arithmetic on several small numbers in one word. vendor.h has the ground rules.
// PTX ISA: dp4a, lop3, and Half Precision Floating Point Instructions.
#include "vendor.h"

// sum plus the four products of the bytes of a and b, each I8 or U8. It wraps.
INLINE uint dp4a(int a_dtype, uint a, int b_dtype, uint b, uint sum) {
#if PTX
#define DP4A(types) __asm__("dp4a." types " %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b))
    if (a_dtype == I8 && b_dtype == I8) DP4A("s32.s32");
    else if (a_dtype == I8) DP4A("s32.u32");
    else if (b_dtype == I8) DP4A("u32.s32");
    else DP4A("u32.u32");
#else
    UNROLL for (int i = 0; i < 32; i += 8) {
        sum += (int)to_integer(a_dtype, a >> i & 0xFF) * (int)to_integer(b_dtype, b >> i & 0xFF);
    }
#endif
    return sum;
}

// (bits & mask) ^ flips. With two constants the compiler would take two instructions.
INLINE uint and_xor(uint bits, uint mask, uint flips) {
#if PTX
    __asm__("lop3.b32 %0, %0, %1, %2, 0x6A;" : "+r"(bits) : "r"(mask), "r"(flips));
    return bits;
#else
    return (bits & mask) ^ flips;
#endif
}

// One half of a word in both halves. In this form it costs nothing as an operand of the arithmetic below.
INLINE uint broadcast_half(uint word, bool is_upper) {
#if PTX
    if (is_upper) __asm__("{ .reg .b16 l, u; mov.b32 {l, u}, %0; mov.b32 %0, {u, u}; }" : "+r"(word));
    else __asm__("{ .reg .b16 l, u; mov.b32 {l, u}, %0; mov.b32 %0, {l, l}; }" : "+r"(word));
    return word;
#else
    return (is_upper ? word >> 16 : word & 0xFFFF) * 0x10001;
#endif
}

// Arithmetic on words that hold two F16 or two BF16, rounded to even. A difference must be exact in f32.
#if PTX >= 90
#define ON_PAIRS(name, operator)                                                \
    if (dtype == F16) __asm__(name ".rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b)); \
    else __asm__(name ".rn.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));             \
    return a
#else
#define ON_PAIRS(name, operator)                                                                 \
    return from_float(dtype, to_float(dtype, a & 0xFFFF) operator to_float(dtype, b & 0xFFFF)) | \
           from_float(dtype, to_float(dtype, a >> 16) operator to_float(dtype, b >> 16)) << 16
#endif
INLINE uint subtract_pairs(int dtype, uint a, uint b) { ON_PAIRS("sub", -); }
INLINE uint multiply_pairs(int dtype, uint a, uint b) { ON_PAIRS("mul", *); }
