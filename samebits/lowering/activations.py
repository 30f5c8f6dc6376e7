"""Activations. With constant parameters each is a reorder with a post-op, which can fuse into the step before it."""

from typing import Any

import numpy as np

from layouts import ArgumentError
from layouts.dtypes import BYTES, FLOATS
from opspec import Apply, Clamp, LeakyRelu, Relu
from opspec.ops.elementwise import broadcast_shape
from samebits.ir.steps import Value
from samebits.lowering.arithmetic import arithmetic
from samebits.lowering.tracer import Tracer

_HELD_BY_F32 = (*FLOATS, *BYTES)


def applied(function: str, ops: Tracer, x: Value) -> Any:
    """A scalar function of one argument."""
    return ops.reorder(x, post=Apply(function), dtype=x.dtype)


def sign(ops: Tracer, x: Value) -> Any:
    """NaN stays NaN."""
    return arithmetic(
        "where(x0 != x0, x0 * 1, where(x0 > 0, 1.0, where(x0 < 0, -1.0, 0.0)))"
        if x.dtype in FLOATS
        else "min(max(x0, -1), 1)",
        ops,
        x,
    )


def relu(ops: Tracer, x: Value) -> Any:
    if x.dtype not in _HELD_BY_F32:
        return ops.elementwise("max(x0, 0)", x, dtype=x.dtype)
    return ops.reorder(x, post=Relu())


def parametric_relu(ops: Tracer, x: Value, slope: Value) -> Any:
    """The slope broadcasts to x as in NumPy."""
    sizes = (1,) * (x.rank - slope.rank) + slope.shape
    if broadcast_shape([x.shape, sizes]) != x.shape:
        raise ArgumentError("the slope must broadcast to the shape of x")
    if x.dtype not in FLOATS or not slope.is_static:
        return arithmetic("where(x0 < 0, x0 * x1, x0 * 1)", ops, x, slope)  # * 1 makes a NaN canonical
    slopes = ops.known(slope)
    if slopes.size == 1 or slopes.size in sizes:
        axis = sizes.index(slopes.size) if slopes.size > 1 else min(1, x.rank - 1)
        return ops.along(x, axis, LeakyRelu(slopes.reshape(-1)), x.dtype)
    each_element = LeakyRelu(np.broadcast_to(slopes, x.shape).reshape(-1))
    return ops.reshape(ops.reorder(ops.reshape(x, [-1]), post=each_element), x.shape)


def clamp(ops: Tracer, x: Value, low: Value | None, high: Value | None) -> Any:
    """min(max(x, low), high), for bounds of one element each."""
    if x.dtype not in _HELD_BY_F32 or any(bound is not None and not bound.is_static for bound in (low, high)):
        x = x if low is None else arithmetic("max(x0, x1)", ops, x, ops.reshape(low, ()))
        return x if high is None else arithmetic("min(x0, x1)", ops, x, ops.reshape(high, ()))
    least = -np.inf if low is None else float(ops.known(low).item())
    greatest = np.inf if high is None else float(ops.known(high).item())
    return ops.reorder(x, post=Clamp(np.minimum(least, greatest), greatest))
