"""Activations and softmax."""

import math
from functools import partial
from typing import Any, Literal

import numpy as np

from layouts.arguments import axis_index
from layouts.dtypes import FLOATS
from opspec import Affine, Apply, Clamp, Sigmoid, Silu
from samebits.frontends.openvino.registry import converter, number
from samebits.ir.steps import Value
from samebits.lowering.activations import applied, clamp, parametric_relu, relu, sign
from samebits.lowering.arithmetic import multiply
from samebits.lowering.norms import log_softmax
from samebits.lowering.tracer import Tracer

_FUNCTIONS = {
    **{("Erf", 1): "erf", ("Tanh", 1): "tanh", ("Sin", 1): "sin", ("Cos", 1): "cos"},
    **{("HSwish", 4): "hard_swish", ("SoftPlus", 4): "softplus", ("Mish", 4): "mish"},
}

for (_name, _opset), _function in _FUNCTIONS.items():
    converter(_name, _opset)(partial(applied, _function))
converter("ReLU", 1)(relu)
converter("Sign", 1)(sign)


@converter("Sigmoid", 1)
def sigmoid(ops: Tracer, x: Value) -> Any:
    return ops.reorder(x, post=Sigmoid())


@converter("HSigmoid", 5)
def h_sigmoid(ops: Tracer, x: Value) -> Any:
    return ops.reorder(x, post=[Affine(1 / 6, 0.5), Clamp(0, 1)])


@converter("Gelu", 2, 7)
def gelu(ops: Tracer, x: Value, *, approximation_mode: Literal["erf", "tanh"] = "erf") -> Any:
    return applied("gelu" if approximation_mode == "erf" else "gelu_tanh", ops, x)


@converter("Elu", 1)
def elu(ops: Tracer, x: Value, *, alpha: float) -> Any:
    return ops.reorder(x, post=Apply("elu", alpha))


@converter("Selu", 1)
def selu(ops: Tracer, x: Value, alpha: Value, scale: Value) -> Any:
    return ops.reorder(x, post=[Apply("elu", number(ops, alpha)), Affine(number(ops, scale), -0.0)])


@converter("PReLU", 1)
def prelu(ops: Tracer, x: Value, slope: Value) -> Any:
    """A vector as long as the features follows those, and not the last axis."""
    if x.rank > 2 and slope.shape == x.shape[1:2]:
        slope = ops.reshape(slope, [x.shape[1], *[1] * (x.rank - 2)])
    return parametric_relu(ops, x, slope)


@converter("Swish", 4)
def swish(ops: Tracer, x: Value, beta: Value | None = None) -> Any:
    if beta is None or number(ops, beta) == 1:
        return ops.reorder(x, post=Silu())
    return multiply(ops, x, ops.reorder(x, post=[Affine(number(ops, beta)), Sigmoid()]))


@converter("HardSigmoid", 1)
def hard_sigmoid(ops: Tracer, x: Value, alpha: Value, beta: Value) -> Any:
    return ops.reorder(x, post=[Affine(number(ops, alpha), number(ops, beta)), Clamp(0, 1)])


@converter("Clamp", 1)
def clamp_(ops: Tracer, x: Value, *, min: float, max: float) -> Any:
    """For integers the bounds are rounded inward."""
    if x.dtype in FLOATS:
        with np.errstate(over="ignore"):
            return clamp(ops, x, ops.value(np.float32(min)), ops.value(np.float32(max)))
    low, high = (
        round_(bound) if math.isfinite(bound) else bound for round_, bound in ((math.ceil, min), (math.floor, max))
    )
    return ops.reorder(x, post=Clamp(float(low), float(high)))


@converter("SoftMax", 1, 8)
@converter("Softmax", 1, 8)
def softmax(ops: Tracer, x: Value, *, axis: int = 1) -> Any:
    return ops.softmax(x, axis)


@converter("LogSoftmax", 5)
def log_softmax_(ops: Tracer, x: Value, *, axis: int = 1) -> Any:
    return log_softmax(ops, x, [axis_index(axis, x.rank)])
