// One result per check in selftest.py.
#include "numeric.h"

kernel void self_test(global const float4 *operands, global float *results) {
    const float4 given = operands[get_global_id(0)];
    const float a = given.s0, b = given.s1, tiny = given.s2, minus_product = given.s3;
    global float *own = results + 7 * get_global_id(0);
    own[0] = a;
    own[1] = tiny * b;
    own[2] = a * b + minus_product;
    own[3] = fma(a, b, minus_product);
    own[4] = divide(a, b);
    own[5] = square_root(a);
    own[6] = as_float((uint)from_float(F16, (a - a) * minus_product) << 16);
}
