"""Ops that make tensors from shapes, on the host, and those that only change a shape."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from layouts import ArgumentError
from layouts.dtypes import FLOATS, Array
from opspec.checks import distinct_axes
from samebits.frontends.onnx.doubles import keeping_doubles
from samebits.frontends.onnx.registry import Ints, converter
from samebits.frontends.onnx.tensors import constant_of
from samebits.ir.steps import Value
from samebits.lowering.tracer import Tracer


def numbers(ops: Tracer, given: Value | None, attribute: Sequence[Any] | None = None) -> list[Any]:
    """A list that later opsets take as an input, and earlier ones as an attribute. Empty if it is absent."""
    return list(attribute or ()) if given is None else ops.known(given).reshape(-1).tolist()


@converter("Shape")
def shape(ops: Tracer, x: Value, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], np.int64)


@converter("Size")
def size(ops: Tracer, x: Value) -> Array:
    return np.array(x.layout.count, np.int64)


@converter("ConstantOfShape")
def constant_of_shape(ops: Tracer, sizes: Value, *, value: Array | None = None) -> Any:
    fill = np.zeros((), np.float32) if value is None else value.reshape(())
    return keeping_doubles("Expand", {}, _filled, ops, ops.value(constant_of(fill)), sizes)


def _filled(ops: Tracer, fill: Value, sizes: Value) -> Any:
    return ops.expand(fill, numbers(ops, sizes))


@converter("Range")
def arange(ops: Tracer, start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Any:
    """start + i * delta, with one rounding."""
    first, stop, step = (ops.known(each).item() for each in (start, limit, delta))
    if not step or not math.isfinite(stop - first):
        raise ArgumentError("start and limit must be finite, and delta must not be 0")
    is_float = start.dtype in FLOATS
    count = max(0, math.ceil((stop - first) / step) if is_float else -((first - stop) // step))
    operands = (ops.reshape(each, ()) for each in (start, delta))
    expression = "fma(i0, x1, x0)" if is_float else "i0 * x1 + x0"
    return ops.elementwise(expression, *operands, shape=(count,), dtype=start.dtype)


@converter("Flatten")
def flatten(ops: Tracer, x: Value, *, axis: int = 1) -> Value:
    if abs(axis) > x.rank:
        raise ArgumentError(f"axis {axis} is out of range for rank {x.rank}")
    return ops.reshape(x, [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@converter("Unsqueeze")
def unsqueeze(ops: Tracer, x: Value, given: Value | None = None, *, axes: Ints = None) -> Value:
    new, sizes = numbers(ops, given, axes), list(x.shape)
    for axis in sorted(distinct_axes(new, x.rank + len(new))):
        sizes.insert(axis, 1)
    return ops.reshape(x, sizes)


@converter("Squeeze")
def squeeze(ops: Tracer, x: Value, given: Value | None = None, *, axes: Ints = None) -> Value:
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    dropped = distinct_axes(numbers(ops, given, axes) or ones, x.rank)
    if not set(dropped) <= set(ones):
        raise ArgumentError(f"axes {list(dropped)} must each have size 1")
    return ops.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])
