// One element of an expression. elementwise.py writes its STEPS out as C: integers, and the bits of stored floats, are
// long, and computed floats are float. `given` holds the steps that depend on the place: operands and positions.
#include "addressing.h"
#include "post.h"

// An operand that is subscripted.
typedef struct {
    Placement placement;
    Index shape;
} Table;

typedef global const Table *restrict Tables;
typedef global const long *restrict Literals;

INLINE long subscript(Tables table, int axis, long index) {
    const long size = table->shape.at[axis];
    return axis_offset(table->placement.axes[axis], clamp(index < 0 ? index + size : index, 0L, size - 1));
}

INLINE long integer_add(long a, long b) { return (ulong)a + (ulong)b; }
INLINE long integer_subtract(long a, long b) { return (ulong)a - (ulong)b; }
INLINE long integer_multiply(long a, long b) { return (ulong)a * (ulong)b; }
INLINE long integer_negate(long a) { return -(ulong)a; }
INLINE long integer_abs(long a) { return a < 0 ? integer_negate(a) : a; }
INLINE long integer_min(long a, long b) { return min(a, b); }
INLINE long integer_max(long a, long b) { return max(a, b); }
INLINE long integer_and(long a, long b) { return a & b; }
INLINE long integer_or(long a, long b) { return a | b; }
INLINE long integer_xor(long a, long b) { return a ^ b; }

// On magnitudes, since a signed division can trap.
INLINE long integer_div(long a, long b) {
    const ulong top = integer_abs(a), bottom = b ? integer_abs(b) : 1;
    const ulong whole = (top | bottom) >> 32 ? top / bottom : (uint)top / (uint)bottom;
    return b == 0 ? 0 : (a ^ b) < 0 ? -whole : whole;
}

INLINE long integer_rem(long a, long b) { return b ? integer_subtract(a, integer_multiply(integer_div(a, b), b)) : 0; }
INLINE bool rounded_up(long a, long b) { return integer_rem(a, b) != 0 && (a ^ b) < 0; }
INLINE long integer_floor_divide(long a, long b) { return integer_div(a, b) - rounded_up(a, b); }
INLINE long integer_modulo(long a, long b) { return integer_rem(a, b) + (rounded_up(a, b) ? b : 0); }

INLINE float float_add(float a, float b) { return a + b; }
INLINE float float_subtract(float a, float b) { return a - b; }
INLINE float float_multiply(float a, float b) { return a * b; }
INLINE float float_fma(float a, float b, float c) { return fma(a, b, c); }
INLINE float float_negate(float a) { return as_float(as_uint(a) ^ 0x80000000u); }
INLINE float float_abs(float a) { return fabs(a); }
INLINE float float_min(float a, float b) { return minimum(a, b); }
INLINE float float_max(float a, float b) { return maximum(a, b); }
INLINE float float_floor(float a) { return floor(a); }
INLINE float float_ceil(float a) { return ceil(a); }
INLINE float float_rint(float a) { return rint(a); }

// Long division, in which every subtraction is exact. Some drivers' fmod fails on large quotients.
static float float_rem(float a, float b) {
    float rest = fabs(a), part = fabs(b);
    if (!(rest < INFINITY && part > 0.0f)) return as_float(NAN_32);
    if (rest < part) return a;
    while (part + part <= rest) part += part;
    for (; part >= fabs(b); part *= 0.5f) rest -= rest >= part ? part : 0.0f;
    return copysign(rest, a);
}

INLINE ulong evaluate(OPERANDS const long *given, Tables tables, Literals literals, Post post) {
    STEPS
    return RESULT;
}
