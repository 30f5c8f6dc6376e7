"""Ops that make tensors from shapes, on the host, and those that only change a shape."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from layouts import ArgumentError
from layouts.dtypes import Array
from samebits.frontends.onnx.doubles import keeping_doubles
from samebits.frontends.onnx.registry import Ints, converter
from samebits.frontends.onnx.tensors import constant_of
from samebits.ir.steps import Value
from samebits.lowering.shapes import progression, squeezed, unsqueezed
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
    return progression(ops, start, limit, delta)


@converter("Flatten")
def flatten(ops: Tracer, x: Value, *, axis: int = 1) -> Value:
    if abs(axis) > x.rank:
        raise ArgumentError(f"axis {axis} is out of range for rank {x.rank}")
    return ops.reshape(x, [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@converter("Unsqueeze")
def unsqueeze(ops: Tracer, x: Value, given: Value | None = None, *, axes: Ints = None) -> Value:
    return unsqueezed(ops, x, numbers(ops, given, axes))


@converter("Squeeze")
def squeeze(ops: Tracer, x: Value, given: Value | None = None, *, axes: Ints = None) -> Value:
    return squeezed(ops, x, numbers(ops, given, axes))
