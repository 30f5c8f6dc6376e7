// float_NAME for each row of opspec/scalar_functions.py, step for step as in refimpl/arithmetic/scalar_functions.py.
#include "numeric.h"
#include "transcendentals.h"  // if called

INLINE float float_divide(float a, float b) { return divide(a, b); }
INLINE float float_exp(float x) { return exponential(x); }
INLINE float float_sigmoid(float x) { return sigmoid(x); }
INLINE float float_sqrt(float x) { return square_root(x); }

INLINE float float_erf(float x) {
    const float square = x * x, t = fmin(fabs(x), 3.92f) - 2.5f;
    float p = 7.806903e-05f;
    p = fma(fma(fma(p, square, -7.997853e-04f), square, 5.187162e-03f), square, -2.6853347e-02f);
    p = fma(fma(fma(p, square, 1.1283579e-01f), square, -3.7612626e-01f), square, 1.2837917e-01f);
    float q = -9.12499e-06f;
    q = fma(fma(fma(q, t, 2.1040201e-05f), t, 6.188935e-05f), t, -2.788983e-04f);
    q = fma(fma(fma(q, t, 2.8650303e-04f), t, 5.7036674e-04f), t, -2.8181712e-03f);
    q = fma(fma(fma(q, t, 6.1032493e-03f), t, -8.61532e-03f), t, 8.353235e-03f);
    q = fma(fma(fma(q, t, -5.4466524e-03f), t, 2.1780804e-03f), t, -4.0693162e-04f);
    return fabs(x) >= 1.0f ? copysign(1.0f + q, x) : fma(x, p, x);
}
