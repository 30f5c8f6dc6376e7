"""Constants, casts, reshapes and concat."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from layouts import ArgumentError
from layouts.dtypes import INTEGERS, NUMPY, Array
from samebits.frontends.onnx.registry import converter
from samebits.frontends.onnx.tensors import DTYPES, Double, why_not_dtype
from samebits.ir.steps import Value
from samebits.lowering.tracer import Tracer


@converter("Constant")
def constant(
    ops: Tracer,
    *,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Any:
    if value is not None and value.dtype == np.float64:
        return Double(value)
    given = [(value, None), (value_float, "f4"), (value_floats, "f4"), (value_int, "i8"), (value_ints, "i8")]
    for numbers, dtype in given:
        if numbers is not None:
            return np.asarray(numbers, dtype)
    raise ArgumentError("it has no value")


@converter("Identity")
def identity(ops: Tracer, x: Value) -> Value:
    return x


@converter("Cast", refuses=lambda attributes: why_not_dtype(attributes["to"]))
def cast(ops: Tracer, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Any:
    """`saturate` and `round_mode` concern only 8-bit floats. Integers keep their low bits."""
    return _converted(ops, x, DTYPES[to])


@converter("CastLike")
def cast_like(ops: Tracer, x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Any:
    return _converted(ops, x, like.dtype)


def _converted(ops: Tracer, x: Value, dtype: str) -> Any:
    if dtype == "bool":
        return _is_nonzero(ops, x)
    dtype = ops.result_dtype(dtype, x)
    if x.dtype in INTEGERS and _is_literal(x) and dtype in (*INTEGERS, "f32"):
        return np.asarray(x).astype(NUMPY[dtype])
    if x.dtype in INTEGERS and dtype in INTEGERS and x.dtype != dtype:
        return ops.reorder(x, dtype=dtype, saturate=False)
    return ops.cast(x, dtype)


def _is_nonzero(ops: Tracer, x: Value) -> Any:
    if _is_literal(x):
        return np.asarray(x) != 0
    return ops.elementwise("x0 != 0", x, dtype="u8")


@converter("Reshape")
def reshape(ops: Tracer, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    sizes = ops.known(shape).reshape(-1).tolist()
    if not allowzero and 0 in sizes[x.rank :]:
        raise ArgumentError(f"a 0 in {sizes} copies the size of an axis that x does not have")
    return ops.reshape(x, [x.shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(sizes)])


@converter("Concat")
def concat(ops: Tracer, first: Value, *rest: Value, axis: int) -> Any:
    tensors = [first, *rest]
    if all(_is_literal(each) and each.dtype == first.dtype for each in tensors):
        return np.concatenate([np.asarray(each) for each in tensors], axis)
    return ops.concat(tensors, axis)


def _is_literal(x: Value) -> bool:
    """A constant of the model, and not a dump that stands for a tensor that varies."""
    return x.constant is not None and x.is_static
