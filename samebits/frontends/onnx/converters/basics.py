"""Constants, casts, reshapes and concat."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from layouts import ArgumentError
from layouts.dtypes import Array
from samebits.frontends.onnx.converters.shapes import numbers
from samebits.frontends.onnx.doubles import Double, as_double, cast_exactly, exact_values
from samebits.frontends.onnx.registry import Ints, converter
from samebits.frontends.onnx.tensors import DTYPES, why_not_dtype
from samebits.ir.steps import Value
from samebits.lowering.arithmetic import convert
from samebits.lowering.movement import joined
from samebits.lowering.shapes import reshaped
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
    for content, dtype in given:
        if content is not None:
            return np.asarray(content, dtype)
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
    return _converted(ops, x, like.dtype) if exact_values(like) is None else as_double(ops, x)


def _converted(ops: Tracer, x: Value, dtype: str) -> Any:
    exact = cast_exactly(ops, x, dtype)
    return convert(ops, x, dtype) if exact is None else exact


@converter("Reshape")
def reshape(ops: Tracer, x: Value, given: Value | None = None, *, allowzero: int = 0, shape: Ints = None) -> Value:
    if given is None and shape is None:
        raise ArgumentError("it has no shape")
    sizes = numbers(ops, given, shape)
    return reshaped(ops, x, sizes, zero_copies=not allowzero)


@converter("Concat")
def concat(ops: Tracer, first: Value, *rest: Value, axis: int) -> Any:
    return joined(ops, [first, *rest], axis)
