"""Tensors that stand for 8-bit codes, where a file spells their decoding out: Convert, Subtract and Multiply."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from layouts import ArgumentError
from layouts.dtypes import BYTES, FLOATS, Array, integer_range
from samebits.ir.steps import Quantized, Reshape, Value
from samebits.lowering.arithmetic import convert, multiply, subtract
from samebits.lowering.tracer import Tracer


class Span(NamedTuple):
    """Parameters as vectors along one axis of a tensor, in which the axes that they vary along are merged."""

    shape: tuple[int, ...]
    axis: int
    vectors: list[Array]  # each of length 1, or that of the axis


class Coded(NamedTuple):
    """(codes - zero_point) * scale. The parameters have the rank of the codes, and size 1 wherever they can."""

    codes: Value
    scale: Array
    zero_point: Array


def span_of(shape: tuple[int, ...], parameters: Sequence[Array]) -> Span:
    if not all(_broadcasts_to(each.shape, shape) for each in parameters):
        raise ArgumentError(f"its parameters must broadcast to the shape of its data, {list(shape)}")
    arrays = [_compact(each, len(shape)) for each in parameters]
    varying = [axis for axis in range(len(shape)) if any(each.shape[axis] != 1 for each in arrays)]
    if not varying:
        return Span(shape, min(1, len(shape) - 1), [each.reshape(1) for each in arrays])
    first, stop = varying[0], varying[-1] + 1
    sizes = [size if first <= axis < stop else 1 for axis, size in enumerate(shape)]
    vectors = [(each if each.size == 1 else np.broadcast_to(each, sizes)).reshape(-1) for each in arrays]
    return Span((*shape[:first], math.prod(sizes), *shape[stop:]), first, vectors)


def in_shape(ops: Tracer, x: Value, shape: tuple[int, ...]) -> Value:
    """Unlike a reshape that changes nothing, it keeps the codes that x stands for."""
    return x if x.shape == shape else ops.reshape(x, shape)


def coded(ops: Tracer, x: Value) -> Coded | None:
    """The codes that x stands for. Those of weights are also found behind reshapes."""
    origin = x
    while origin.quantized is None:
        step = ops.producers.get(origin)
        if step is None or not isinstance(step.op, Reshape):
            break
        origin = step.inputs[0]
    source = origin.quantized
    if source is None or source.codes.dtype not in BYTES or not (origin is x or origin.is_static):
        return None

    def spread(vector: Array) -> Array:
        if vector.size > 1:
            vector = vector.reshape([-1 if axis == source.axis else 1 for axis in range(origin.rank)])
            vector = vector if origin is x else np.broadcast_to(vector, origin.shape).reshape(x.shape)
        return _compact(vector.reshape(()) if vector.size == 1 else vector, x.rank)

    return Coded(in_shape(ops, source.codes, x.shape), spread(source.scale), spread(source.zero_point))


def decoded(ops: Tracer, source: Coded, dtype: str) -> Value:
    shape, axis, (scales, zero_points) = span_of(source.codes.shape, source[1:])
    flat = Quantized(in_shape(ops, source.codes, shape), scales.astype(np.float32), zero_points.astype(np.int64), axis)
    return in_shape(ops, ops.dequantize(flat, ops.result_dtype(dtype, source.codes)), source.codes.shape)


def convert_codes(ops: Tracer, x: Value, dtype: str) -> Any:
    """`convert`. Bytes that become floats stand for themselves as codes, and widening keeps the codes."""
    if dtype in FLOATS and x.dtype in BYTES:
        return decoded(ops, Coded(x, np.ones(()), np.zeros(())), dtype)
    result = convert(ops, x, dtype)
    if dtype == "f32" and x.quantized is not None:
        result.quantized = x.quantized
    return result


def subtract_zero_point(ops: Tracer, x: Value, operand: Value) -> Any:
    """`subtract`. Unscaled codes less a constant that is itself a code stay codes."""
    source, values = _unscaled(ops, x, operand)
    if source is not None and not source.zero_point.any():
        low, high = integer_range(source.codes.dtype)
        if np.all((values == np.rint(values)) & (low <= values) & (values <= high)):
            return decoded(ops, source._replace(zero_point=values), x.dtype)
    return subtract(ops, x, operand)


def multiply_by_scale(ops: Tracer, a: Value, b: Value) -> Any:
    """`multiply`. Unscaled codes times a constant stay codes."""
    for x, operand in ((a, b), (b, a)):
        source, values = _unscaled(ops, x, operand)
        if source is not None and np.isfinite(values).all():
            return decoded(ops, source._replace(scale=values), x.dtype)
    return multiply(ops, a, b)


def remark(ops: Tracer, result: Value, text: str) -> Value:
    """Has the plan say something about the node that made a value."""
    ops.trace.remarks[ops.producers[result].name] = text
    return result


def _unscaled(ops: Tracer, x: Value, operand: Value) -> tuple[Coded | None, Array]:
    """The codes of x if their scale is 1 and the operand can be a parameter of them, and then its values."""
    is_parameter = operand.is_static and operand.dtype in FLOATS and _broadcasts_to(operand.shape, x.shape)
    source = coded(ops, x) if is_parameter and x.layout.count else None
    if source is None or np.any(source.scale != 1):
        return None, np.empty(0)
    return source, ops.known(operand).astype(np.float32)


def _broadcasts_to(sizes: Sequence[int], shape: Sequence[int]) -> bool:
    return len(sizes) <= len(shape) and all(m in (1, n) for m, n in zip(sizes[::-1], shape[::-1], strict=False))


def _compact(array: Array, rank: int) -> Array:
    """With that rank, and size 1 on each axis along which it does not change."""
    array = array.reshape((1,) * (rank - array.ndim) + array.shape)
    for axis in reversed(range(rank)):
        if array.shape[axis] > 1 and np.all(array == (first := array.take([0], axis))):
            array = first
    return array
