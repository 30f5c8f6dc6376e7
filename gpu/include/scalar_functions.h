// float_NAME for each row of opspec/scalar_functions.py, step for step as in refimpl/arithmetic/scalar_functions.py.
#include "numeric.h"

INLINE float float_divide(float a, float b) { return divide(a, b); }
INLINE float float_exp(float x) { return exponential(x); }
INLINE float float_sigmoid(float x) { return sigmoid(x); }
INLINE float float_sqrt(float x) { return square_root(x); }
