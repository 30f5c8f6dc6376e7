"""Arithmetic and conversions. Each is an elementwise expression, or a post-op where an operand is constant."""

from typing import Any

import numpy as np

from layouts import ArgumentTypeError
from layouts.dtypes import FLOATS, INTEGERS, NUMPY, Array
from opspec import Affine
from samebits.ir.steps import Value
from samebits.lowering.gelu import as_gelu
from samebits.lowering.origins import recorded
from samebits.lowering.tracer import Tracer

ADD, MULTIPLY = "x0 + x1", "x0 * x1"


def arithmetic(expression: str, ops: Tracer, *operands: Value) -> Any:
    """The result has the operands' dtype, and integers wrap."""
    dtypes = {operand.dtype for operand in operands}
    if len(dtypes) > 1 and dtypes != {"f32", ops.precision}:
        raise ArgumentTypeError("its operands must have one dtype; convert one of them")
    dtype = operands[0].dtype
    return ops.elementwise(expression if dtype in (*FLOATS, "i64") else f"wrap_{dtype}({expression})", *operands)


def per_feature(ops: Tracer, x: Value, operand: Value) -> Array | None:
    """An operand's values, if they can be the parameter of a post-op on x: known, finite, and one for each feature."""
    if ops.keeps_f32:  # the rule of reduced precision must see where an operand comes from
        return None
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


@recorded("add")
def add(ops: Tracer, a: Value, b: Value) -> Any:
    for x, other in ((a, b), (b, a)):
        if (shift := per_feature(ops, x, other)) is not None:
            return ops.reorder(x, post=Affine(1, shift))
    return arithmetic(ADD, ops, a, b)


def subtract(ops: Tracer, a: Value, b: Value) -> Any:
    if (shift := per_feature(ops, a, b)) is not None:
        return ops.reorder(a, post=Affine(1, -shift))
    return arithmetic("x0 - x1", ops, a, b)


@recorded("multiply")
def multiply(ops: Tracer, a: Value, b: Value) -> Any:
    product = _product(ops, a, b)
    gelu = as_gelu(ops, a, b, product.dtype)
    return product if gelu is None else gelu


def _product(ops: Tracer, a: Value, b: Value) -> Any:
    for x, other in ((a, b), (b, a)):
        if (scale := per_feature(ops, x, other)) is not None:
            return ops.reorder(x, post=Affine(scale, -0.0))  # adding -0 changes no product, not even a zero
    return arithmetic(MULTIPLY, ops, a, b)


@recorded("divide")
def divide(ops: Tracer, a: Value, b: Value) -> Any:
    """A quotient of integers is rounded toward zero."""
    return arithmetic("x0 / x1" if a.dtype in FLOATS else "div(x0, x1)", ops, a, b)


def remainder(ops: Tracer, a: Value, b: Value, is_floored: bool) -> Any:
    """It has the sign of b if `is_floored`, and otherwise that of a."""
    if not is_floored:
        return arithmetic("rem(x0, x1)", ops, a, b)
    floored = "r = rem(x0, x1); where(r == 0, where(x1 < 0, -0.0, 0.0), where((r < 0) != (x1 < 0), r + x1, r))"
    return arithmetic(floored if a.dtype in FLOATS else "x0 % x1", ops, a, b)


def is_infinite(ops: Tracer, x: Value, negative: bool, positive: bool) -> Any:
    low, high = "-inf" if negative else "nan", "inf" if positive else "nan"
    return ops.elementwise(f"(x0 == {low}) | (x0 == {high})", x)


@recorded("select")
def select(ops: Tracer, condition: Value, yes: Value, no: Value) -> Any:
    return ops.elementwise(
        "where(x0, x1, x2)", condition, yes, no, dtype=ops.result_dtype(yes.dtype, condition, yes, no)
    )


def scale_and_shift(ops: Tracer, x: Value, scale: Value, shift: Value) -> Any:
    """fma(x, scale, shift)."""
    factors, terms = per_feature(ops, x, scale), per_feature(ops, x, shift)
    if factors is None or terms is None:
        return ops.elementwise("fma(x0, x1, x2)", x, scale, shift, shape=x.shape)
    return ops.reorder(x, post=Affine(factors, terms))


def convert(ops: Tracer, x: Value, dtype: str) -> Any:
    """To a dtype, or to "bool". From one integer type to another the low bits are kept."""
    if dtype == "bool":
        return np.asarray(x) != 0 if is_literal(x) else ops.elementwise("x0 != 0", x, dtype="u8")
    if x.dtype in INTEGERS and dtype in INTEGERS and x.dtype != dtype:
        return np.asarray(x).astype(NUMPY[dtype]) if is_literal(x) else ops.reorder(x, dtype=dtype, saturate=False)
    return ops.cast(x, ops.result_dtype(dtype, x))


def is_literal(x: Value) -> bool:
    """A constant of the model, and not a dump that stands for a tensor that varies."""
    return x.constant is not None and x.is_static
