"""Activations."""

from typing import Any

import numpy as np

from opspec import Affine, Apply, Clamp, LeakyRelu, Sigmoid, Silu
from samebits.frontends.onnx.registry import converter
from samebits.ir.steps import Value
from samebits.lowering.activations import clamp, parametric_relu, relu
from samebits.lowering.tracer import Tracer

converter("Relu")(relu)
converter("PRelu")(parametric_relu)


@converter("LeakyRelu")
def leaky_relu(ops: Tracer, x: Value, *, alpha: float = 0.01) -> Any:
    return ops.reorder(x, post=LeakyRelu(alpha))


@converter("Sigmoid")
def sigmoid(ops: Tracer, x: Value) -> Any:
    return ops.reorder(x, post=Sigmoid())


@converter("Erf")
def erf(ops: Tracer, x: Value) -> Any:
    return ops.reorder(x, post=Apply("erf"), dtype=x.dtype)


@converter("Swish", refuses=lambda attributes: None if attributes.get("alpha", 1) == 1 else "alpha must be 1")
def swish(ops: Tracer, x: Value, *, alpha: float = 1.0) -> Any:
    return ops.reorder(x, post=Silu())


@converter("HardSigmoid")
def hard_sigmoid(ops: Tracer, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Any:
    return ops.reorder(x, post=[Affine(alpha, beta), Clamp(0, 1)])


@converter("Clip")
def clip(
    ops: Tracer,
    x: Value,
    low: Value | None = None,
    high: Value | None = None,
    *,
    min: float | None = None,
    max: float | None = None,
) -> Any:
    """Before opset 11 the bounds are attributes."""
    low = low if min is None else ops.value(np.float32(min))
    high = high if max is None else ops.value(np.float32(max))
    return clamp(ops, x, low, high)
