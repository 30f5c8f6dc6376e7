// The arithmetic of accumulate="int8", for every kernel that takes it. The rule is in opspec/ops/matmul.py.
#include "numeric.h"

#define RUN 32

// As bits, magnitudes are in order, with the infinity and NaN last.
INLINE uint magnitude_bits(float x) { return as_uint(x) & 0x7FFFFFFFu; }

INLINE float run_scale(uint largest) {
    return largest < 0x7F800000u ? divide(as_float(largest), 127.0f) : as_float(NAN_32);
}

INLINE int run_code(float x, float scale) {
    return scale > 0.0f ? as_int(fmin(fmax(divide(x, scale), -127.0f), 127.0f) + ROUNDER) - as_int(ROUNDER) : 0;
}

// A run's sum is below 2^22. Counted up from these bits it is a float, and needs no conversion.
#define SUM_ORIGIN 0x4B400000u

INLINE float run_sum(uint counted) { return as_float(counted) - ROUNDER; }
