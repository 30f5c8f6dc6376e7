"""Powers. The common constant exponents, and all powers of integers, need no logarithm."""

from typing import Any

from layouts.dtypes import FLOATS, ITEMSIZE
from opspec.ops.elementwise import broadcast_shape
from samebits.ir.steps import Value
from samebits.lowering.origins import recorded, scalar_of
from samebits.lowering.tracer import Tracer

_ROOT = "where(x0 == -inf, inf, sqrt(x0) + 0.0)"  # unlike sqrt, pow drops the sign of -inf and of -0
_FORMULAS: dict[float | None, str] = {
    **{1: "x0 * 1.0", 2: "x0 * x0", 3: "x0 * x0 * x0", 4: "t = x0 * x0; t * t"},
    **{-1: "1.0 / x0", 0.5: _ROOT, -0.5: f"1.0 / {_ROOT}"},
}
# Truncation must not turn a root that is a little too small into the integer below.
_ROOT_OF_INTEGER = "p = pow(x0, x1); n = rint(p); where(x1 == floor(x1), x2, i64(where(abs(p - n) <= p * 5e-7, n, p)))"


@recorded("power")
def power(ops: Tracer, x: Value, exponent: Value) -> Any:
    """The result has the dtype of x. Integers wrap, and their fractions are rounded toward zero."""
    known = scalar_of(ops, exponent)
    if x.dtype not in FLOATS:
        return ops.reorder(_of_integers(ops, x, exponent, known), dtype=x.dtype, saturate=False)
    if known in _FORMULAS:
        return ops.elementwise(_FORMULAS[known], x, shape=broadcast_shape([x.shape, exponent.shape]))
    dtype = ops.result_dtype(x.dtype, x, exponent)
    return ops.elementwise("pow(x0, x1)", ops.cast(x, "f32"), ops.cast(exponent, "f32"), dtype=dtype)


def _of_integers(ops: Tracer, x: Value, exponent: Value, known: float | None) -> Any:
    """By squaring, with one step for each bit that the exponent may have."""
    is_float = exponent.dtype in FLOATS
    bits = 63 if is_float else min(8 * ITEMSIZE[exponent.dtype], 63)
    if known is not None and abs(known) < 2**53:
        bits = max(int(abs(known)).bit_length(), 1)
    steps = "".join(f"r = where(e & {1 << bit}, r * b, r); b = b * b; " for bit in range(bits))
    text = f"e = i64(x1); b = x0; r = 1; {steps}where((e < 0) & (abs(x0) != 1), 0, r)"
    whole = ops.elementwise(text, x, exponent, dtype="i64")
    return ops.elementwise(_ROOT_OF_INTEGER, x, exponent, whole, dtype="i64") if is_float else whole
