"""Activations. With constant parameters each is a reorder with a post-op, which can fuse into the step before it."""

from typing import Any

import numpy as np

from layouts import ArgumentError
from layouts.dtypes import BYTES, FLOATS
from opspec import Affine, Clamp, LeakyRelu, Relu, Sigmoid, Silu
from opspec.ops.elementwise import broadcast_shape
from samebits.frontends.onnx.converters.arithmetic import arithmetic
from samebits.frontends.onnx.registry import converter
from samebits.ir.steps import Value
from samebits.lowering.tracer import Tracer

_HELD_BY_F32 = (*FLOATS, *BYTES)


@converter("Relu")
def relu(ops: Tracer, x: Value) -> Any:
    if x.dtype not in _HELD_BY_F32:
        return ops.elementwise("max(x0, 0)", x, dtype=x.dtype)
    return ops.reorder(x, post=Relu())


@converter("LeakyRelu")
def leaky_relu(ops: Tracer, x: Value, *, alpha: float = 0.01) -> Any:
    return ops.reorder(x, post=LeakyRelu(alpha))


@converter("Sigmoid")
def sigmoid(ops: Tracer, x: Value) -> Any:
    return ops.reorder(x, post=Sigmoid())


@converter("Swish", refuses=lambda attributes: None if attributes.get("alpha", 1) == 1 else "alpha must be 1")
def swish(ops: Tracer, x: Value, *, alpha: float = 1.0) -> Any:
    return ops.reorder(x, post=Silu())


@converter("HardSigmoid")
def hard_sigmoid(ops: Tracer, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Any:
    return ops.reorder(x, post=[Affine(alpha, beta), Clamp(0, 1)])


@converter("PRelu")
def prelu(ops: Tracer, x: Value, slope: Value) -> Any:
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


@converter("Clip")
def clip(
    ops: Tracer,
    x: Value,
    low: Value | None = None,
    high: Value | None = None,
    *,
    min: float = -np.inf,
    max: float = np.inf,
) -> Any:
    if x.dtype not in _HELD_BY_F32 or any(bound is not None and not bound.is_static for bound in (low, high)):
        x = x if low is None else arithmetic("max(x0, x1)", ops, x, ops.reshape(low, ()))
        return x if high is None else arithmetic("min(x0, x1)", ops, x, ops.reshape(high, ()))
    least = min if low is None else float(ops.known(low).item())
    greatest = max if high is None else float(ops.known(high).item())
    return ops.reorder(x, post=Clamp(np.minimum(least, greatest), greatest))
