"""Reductions and normalizations that are built from sums. Their insides are f32, whatever x is."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from layouts import ArgumentError
from layouts.dtypes import FLOATS
from opspec.checks import distinct_axes, require_dtype
from samebits.ir.steps import Value
from samebits.lowering.tracer import Tracer

Axes = Sequence[int] | None  # None is all of them

_FINITE_OR_0 = "where(abs(x1) < inf, x1, 0.0)"


def sum_of(term: str, ops: Tracer, x: Value, axes: Axes, keepdims: bool) -> Any:
    """`term` is an expression of x0. Integers wrap."""
    terms = ops.elementwise(term, x, dtype="f32" if x.dtype in FLOATS else "i64")
    return _stored_like(ops, _reduced(ops, terms, "sum", axes, keepdims), x)


def product_of(ops: Tracer, x: Value, axes: Axes, keepdims: bool) -> Any:
    """A binary tree of neighbours, as a sum is. Integers wrap."""
    over = sorted(range(x.rank) if axes is None else distinct_axes(axes, x.rank))
    kept = [axis for axis in range(x.rank) if axis not in over]
    shape = [size if axis in kept else 1 for axis, size in enumerate(x.shape) if axis in kept or keepdims]
    rows, length = math.prod(shape), math.prod(x.shape[axis] for axis in over)
    if not x.layout.count:
        return ops.elementwise("1", shape=shape, dtype=x.dtype)
    level = ops.cast(ops.reshape(ops.transpose(x, kept + over), [rows, length]), "f32" if x.dtype in FLOATS else "i64")
    while length > 1:
        pairs = f"j = 2 * i1; x0[i0, j] * where(j < {length - 1}, x0[i0, min(j + 1, {length - 1})], 1)"
        level = ops.elementwise(pairs, level, shape=(rows, length := -(-length // 2)), dtype=level.dtype)
    return _stored_like(ops, ops.reshape(level, shape), x)


def log_sum(ops: Tracer, x: Value, axes: Axes, keepdims: bool) -> Any:
    return ops.elementwise("log(x0)", _reduced(ops, _wide(ops, x), "sum", axes, keepdims), dtype=x.dtype)


def log_sum_exp(ops: Tracer, x: Value, axes: Axes, keepdims: bool) -> Any:
    wide = _wide(ops, x)
    largest = _reduced(ops, wide, "max", axes, True)
    total = _reduced(ops, ops.elementwise(f"exp(x0 - {_FINITE_OR_0})", wide, largest), "sum", axes, keepdims)
    return ops.elementwise(f"log(x0) + {_FINITE_OR_0}", total, ops.reshape(largest, total.shape), dtype=x.dtype)


def log_softmax(ops: Tracer, x: Value, axes: Sequence[int]) -> Any:
    """The sum is 1 + r, with r summed apart from the 1, so that a probability near 1 keeps its logarithm."""
    wide = _wide(ops, x)
    largest = ops.reduce(wide, "max", axes, keepdims=True)
    ones, rest = (
        ops.reduce(ops.elementwise(term, wide, largest, dtype="f32"), "sum", axes, keepdims=True)
        for term in ("x0 == x1", "d = x0 - x1; where(d == 0, 0.0, exp(d))")
    )
    log_total = ops.elementwise("r = x0 - 1 + x1; u = 1 + r; where(u == 1, r, log(u) * (r / (u - 1)))", ones, rest)
    return ops.elementwise("x0 - x1 - x2", wide, largest, log_total, dtype=x.dtype)


def unit_length(ops: Tracer, x: Value, axis: int, order: int) -> Any:
    """x over its 1-norm or 2-norm; zeros stay. Dividing by the largest element first keeps the squares in range."""
    wide = _wide(ops, x)
    largest = ops.reduce(ops.elementwise("abs(x0)", wide), "max", axis, keepdims=True)
    scaled = ops.elementwise("x0 / where((x1 > 0) & (x1 < inf), x1, 1.0)", wide, largest)
    term, norm = ("abs(x0)", "x1") if order == 1 else ("x0 * x0", "sqrt(x1)")
    total = ops.reduce(ops.elementwise(term, scaled), "sum", axis, keepdims=True)
    return ops.elementwise(f"where(x1 == 0, 0.0, x0 / {norm})", scaled, total, dtype=x.dtype)


def over_length(ops: Tracer, x: Value, axes: Sequence[int], epsilon: float, is_added: bool) -> Any:
    """x / sqrt(sum(x^2) + epsilon), or with `epsilon` as the least that the sum can be."""
    wide = _wide(ops, x)
    total = ops.reduce(ops.elementwise("x0 * x0", wide), "sum", axes, keepdims=True)
    guarded = "x1 + x2" if is_added else "max(x1, x2)"
    return ops.elementwise(f"x0 / sqrt({guarded})", wide, total, np.float32(epsilon), dtype=x.dtype)


def rms_norm(ops: Tracer, x: Value, scale: Value, axes: Sequence[int], epsilon: float, dtype: str) -> Any:
    """x / sqrt(mean(x^2) + epsilon) * scale."""
    wide = _wide(ops, x)
    mean = ops.reduce(ops.elementwise("x0 * x0", wide), "mean", axes, keepdims=True)
    operands = wide, mean, np.float32(epsilon), _wide(ops, scale)
    return ops.elementwise("x0 / sqrt(x1 + x2) * x3", *operands, shape=x.shape, dtype=dtype)


def local_response_norm(ops: Tracer, x: Value, size: int, alpha: float, beta: float, bias: float) -> Any:
    """x / (bias + alpha * mean(x^2))^beta over `size` features, with zeros beyond the ends; an odd one lies after."""
    if x.rank < 2 or size < 1:
        raise ArgumentError("x needs a feature axis, and the size must be at least 1")
    wide = _wide(ops, x)
    if not x.layout.count:
        return x
    squares = ops.reshape(ops.elementwise("x0 * x0", wide), [x.shape[0], 1, x.shape[1], -1])
    mean = ops.avg_pool(squares, (size, 1), pads=[((size - 1) // 2, size // 2), (0, 0)], count_include_pad=True)
    numbers = map(np.float32, (alpha, bias, -beta))
    return ops.elementwise("x0 * pow(fma(x1, x2, x3), x4)", wide, ops.reshape(mean, x.shape), *numbers, dtype=x.dtype)


def _wide(ops: Tracer, x: Value) -> Value:
    require_dtype(x.layout, FLOATS, "its input")
    return ops.cast(x, "f32")


def _reduced(ops: Tracer, x: Value, function: str, axes: Axes, keepdims: bool) -> Any:
    return x if axes is not None and not axes else ops.reduce(x, function, axes, keepdims=keepdims)


def _stored_like(ops: Tracer, result: Value, x: Value) -> Any:
    return ops.cast(result, x.dtype) if x.dtype in FLOATS else ops.reorder(result, dtype=x.dtype, saturate=False)
