// Arithmetic on several small numbers in one word. vendor.h has the ground rules.
// PTX ISA: lop3, and Half Precision Floating Point Instructions.
#include "dp4a.h"
#include "vendor.h"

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

// Two floats, rounded to F16 or BF16, in one word.
INLINE uint rounded_pair(int dtype, float lower, float upper) {
#if PTX >= 80
    uint pair;
    if (dtype == F16) __asm__("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(upper), "f"(lower));
    else __asm__("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(upper), "f"(lower));
    return pair;
#else
    return from_float(dtype, lower) | from_float(dtype, upper) << 16;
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
