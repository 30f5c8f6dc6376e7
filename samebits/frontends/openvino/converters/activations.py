"""Activations and softmax."""

import math
from functools import partial
from typing import Any

import numpy as np

from layouts.dtypes import FLOATS
from opspec import Affine, Apply, Clamp, PostOp, Sigmoid, Silu
from samebits.frontends.openvino.registry import converter, number
from samebits.ir.steps import Value
from samebits.lowering.activations import clamp, parametric_relu, relu
from samebits.lowering.arithmetic import multiply
from samebits.lowering.tracer import Tracer

_HARD_SIGMOID = (Affine(1 / 6, 0.5), Clamp(0, 1))


def _post_ops(post: tuple[PostOp, ...], ops: Tracer, x: Value) -> Any:
    return ops.reorder(x, post=post)


converter("ReLU", 1)(relu)
converter("Sigmoid", 1)(partial(_post_ops, (Sigmoid(),)))
converter("Erf", 1)(partial(_post_ops, (Apply("erf"),)))
converter("HSigmoid", 5)(partial(_post_ops, _HARD_SIGMOID))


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
