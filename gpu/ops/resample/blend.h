// The arithmetic of a resampling pass: f32, or with FIXED_POINT Pillow's 22-bit weights on bytes.
#include "addressing.h"
#include "post.h"

#if FIXED_POINT
typedef int Value;
#define NO_TAPS (1 << 21)
INLINE Value value_of(ulong bits) { return (int)bits; }
INLINE Value add_tap(Value sum, Value weight, Value x) { return sum + weight * x; }
INLINE Value end_pass(Value sum) { return clamp(sum >> 22, 0, 255); }
#else
typedef float Value;
#define NO_TAPS 0.0f
INLINE Value value_of(ulong bits) { return to_float(SRC, bits); }
// Windows are filled up with zero weights, which must not pass on a NaN.
INLINE Value add_tap(Value sum, Value weight, Value x) { return weight != 0.0f ? fma(weight, x, sum) : sum; }
INLINE Value end_pass(Value sum) { return sum; }
#endif

// Output o of `outputs` weighs input first[o] + k by weights[k * outputs + o].
typedef global const Value *restrict Weights;
typedef global const int *restrict Firsts;

INLINE ulong finish_sum(Value sum, PostTable post, long feature) {
    const float value = end_pass(sum);
    return post_finish(DST, ROUNDS ? rint(value) : value, post_load(post, feature));
}
