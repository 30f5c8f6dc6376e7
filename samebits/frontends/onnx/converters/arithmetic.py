"""Arithmetic, comparisons and logic. Each is an elementwise expression, or a post-op where an operand is constant."""

from functools import partial, reduce
from typing import Any

import numpy as np

from layouts import ArgumentTypeError
from layouts.dtypes import FLOATS, NUMPY, Array
from opspec import Affine
from samebits.frontends.onnx.registry import converter
from samebits.ir.steps import Value
from samebits.lowering.tracer import Tracer

ADD, MULTIPLY = "x0 + x1", "x0 * x1"

_UNARY = {
    **{"Abs": "abs(x0)", "Neg": "-x0", "Reciprocal": "1 / x0", "Sqrt": "sqrt(x0)", "Exp": "exp(x0)"},
    **{"Floor": "floor(x0)", "Ceil": "ceil(x0)", "Round": "rint(x0)"},
}
_BITWISE = {"And": "x0 & x1", "Or": "x0 | x1", "Xor": "x0 ^ x1"}
_COMPARISONS = {"Equal": "==", "Greater": ">", "GreaterOrEqual": ">=", "Less": "<", "LessOrEqual": "<="}


def arithmetic(expression: str, ops: Tracer, *operands: Value) -> Any:
    """As in ONNX, the result has the operands' dtype, and integers wrap."""
    dtypes = {operand.dtype for operand in operands}
    if len(dtypes) > 1 and dtypes != {"f32", ops.precision}:
        raise ArgumentTypeError("its operands must have one dtype; insert a Cast")
    dtype = operands[0].dtype
    return ops.elementwise(expression if dtype in (*FLOATS, "i64") else f"wrap_{dtype}({expression})", *operands)


def _unary(expression: str, ops: Tracer, x: Value) -> Any:
    return arithmetic(expression, ops, x)


def _binary(expression: str, ops: Tracer, a: Value, b: Value) -> Any:
    return arithmetic(expression, ops, a, b)


def _variadic(expression: str, ops: Tracer, first: Value, *rest: Value) -> Any:
    return reduce(partial(arithmetic, expression, ops), rest, first)


def _compare(symbol: str, ops: Tracer, a: Value, b: Value) -> Any:
    return ops.elementwise(f"x0 {symbol} x1", a, b)


for _name, _expression in _UNARY.items():
    converter(_name)(partial(_unary, _expression))
for _name, _expression in _BITWISE.items():
    converter(_name, f"Bitwise{_name}")(partial(_binary, _expression))
for _name, _expression in {"Max": "max(x0, x1)", "Min": "min(x0, x1)", "Sum": ADD}.items():
    converter(_name)(partial(_variadic, _expression))
for _name, _symbol in _COMPARISONS.items():
    converter(_name)(partial(_compare, _symbol))


def per_feature(ops: Tracer, x: Value, operand: Value) -> Array | None:
    """An operand's values, if they can be the parameter of a post-op on x: known, finite, and one for each feature."""
    if x.is_static or not operand.is_static or x.dtype not in FLOATS or operand.rank > x.rank:
        return None
    if operand.dtype != x.dtype and not (x.dtype == ops.precision and operand.dtype == "f32"):
        return None
    sizes = (1,) * (x.rank - operand.rank) + operand.shape
    if any(size != 1 and (axis != 1 or size != x.shape[1]) for axis, size in enumerate(sizes)):
        return None
    with np.errstate(over="ignore"):
        values = ops.known(operand).astype(NUMPY[x.dtype]).astype(np.float32).reshape(-1)
    return values if values.size and np.isfinite(values).all() else None


@converter("Add")
def add(ops: Tracer, a: Value, b: Value) -> Any:
    for x, other in ((a, b), (b, a)):
        if (shift := per_feature(ops, x, other)) is not None:
            return ops.reorder(x, post=Affine(1, shift))
    return arithmetic(ADD, ops, a, b)


@converter("Sub")
def sub(ops: Tracer, a: Value, b: Value) -> Any:
    if (shift := per_feature(ops, a, b)) is not None:
        return ops.reorder(a, post=Affine(1, -shift))
    return arithmetic("x0 - x1", ops, a, b)


@converter("Mul")
def mul(ops: Tracer, a: Value, b: Value) -> Any:
    for x, other in ((a, b), (b, a)):
        if (scale := per_feature(ops, x, other)) is not None:
            return ops.reorder(x, post=Affine(scale, -0.0))  # adding -0 changes no product, not even a zero
    return arithmetic(MULTIPLY, ops, a, b)


@converter("Div")
def div(ops: Tracer, a: Value, b: Value) -> Any:
    return arithmetic("x0 / x1" if a.dtype in FLOATS else "div(x0, x1)", ops, a, b)


@converter("Mod")
def mod(ops: Tracer, a: Value, b: Value, *, fmod: int = 0) -> Any:
    if fmod:
        return arithmetic("rem(x0, x1)", ops, a, b)
    floored = "r = rem(x0, x1); where(r == 0, where(x1 < 0, -0.0, 0.0), where((r < 0) != (x1 < 0), r + x1, r))"
    return arithmetic(floored if a.dtype in FLOATS else "x0 % x1", ops, a, b)


@converter("Not")
def logical_not(ops: Tracer, x: Value) -> Any:
    return ops.elementwise("x0 == 0", x)


@converter("IsNaN")
def is_nan(ops: Tracer, x: Value) -> Any:
    return ops.elementwise("x0 != x0", x)


@converter("Where")
def where(ops: Tracer, condition: Value, yes: Value, no: Value) -> Any:
    return ops.elementwise(
        "where(x0, x1, x2)", condition, yes, no, dtype=ops.result_dtype(yes.dtype, condition, yes, no)
    )
