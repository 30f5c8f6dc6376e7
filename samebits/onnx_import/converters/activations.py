"""Activations. Each is a reorder with a post-op, so that it can fuse into the step before it."""

from typing import Any

import numpy as np

from layouts.dtypes import BYTES, FLOATS
from opspec import Affine, Clamp, LeakyRelu, Relu, Sigmoid, Silu
from samebits.onnx_import.registry import converter
from samebits.steps import Value
from samebits.tracer import Tracer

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
    slopes = ops.known(slope)
    np.broadcast_to(slopes, x.shape)
    sizes = (1,) * (x.rank - slopes.ndim) + slopes.shape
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
    if x.dtype not in _HELD_BY_F32:
        x = x if low is None else ops.elementwise("max(x0, x1)", x, low)
        return x if high is None else ops.elementwise("min(x0, x1)", x, high)
    least = min if low is None else float(ops.known(low).item())
    greatest = max if high is None else float(ops.known(high).item())
    return ops.reorder(x, post=Clamp(np.minimum(least, greatest), greatest))
