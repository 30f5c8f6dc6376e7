"""Normalizations. Each is an MVN, but for batch normalization, which is an affine step."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from layouts import ArgumentError
from layouts.arguments import axis_index
from opspec import Affine
from samebits.frontends.onnx.converters.arithmetic import per_feature
from samebits.frontends.onnx.converters.quantization import codes_of, known_floats
from samebits.frontends.onnx.registry import converter
from samebits.ir.steps import Value
from samebits.lowering.tracer import Tracer


def _scaled(ops: Tracer, x: Value, scale: Value, shift: Value) -> Any:
    """fma(x, scale, shift), as a post-op where that is possible."""
    factors, terms = per_feature(ops, x, scale), per_feature(ops, x, shift)
    if factors is None or terms is None:
        return ops.elementwise("fma(x0, x1, x2)", x, scale, shift, shape=x.shape)
    return ops.reorder(x, post=Affine(factors, terms))


@converter("InstanceNormalization")
def instance_normalization(ops: Tracer, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Any:
    """Behind DequantizeLinear it means an MVN of the codes, with epsilon / scale^2."""
    if x.rank < 3:
        raise ArgumentError("x needs a batch axis, a feature axis and at least one more")
    axes, post = range(2, x.rank), Affine(known_floats(ops, scale), known_floats(ops, bias))
    source = codes_of(x)
    if source is None or source.scale[0] <= 0:
        return ops.mvn(x, axes, eps=epsilon, post=post)
    eps = min(float(np.float32(epsilon)) / float(source.scale[0]) ** 2, float(np.finfo(np.float32).max))
    return ops.mvn(source.codes, axes, eps=eps, post=post, dtype=x.dtype)


@converter("LayerNormalization")
def layer_normalization(
    ops: Tracer,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Any:
    """The mean and the inverse deviation cost nothing unless they are used."""
    axes = range(axis_index(axis, x.rank), x.rank)
    shift = ops.cast(np.float32(-0.0), x.dtype) if bias is None else bias
    y = _scaled(ops, ops.mvn(x, axes, eps=epsilon), scale, shift)
    wide = ops.cast(x, "f32")
    mean = ops.reduce(wide, "mean", axes, keepdims=True)
    variance = ops.reduce(ops.elementwise("d = x0 - x1; d * d", wide, mean), "mean", axes, keepdims=True)
    return y, mean, ops.elementwise("1 / sqrt(x0 + x1)", variance, np.float32(epsilon))


@converter("GroupNormalization")
def group_normalization(
    ops: Tracer, x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Any:
    """Opset 18 has a scale and a bias for each group, and later ones for each feature."""
    if x.rank < 2 or num_groups < 1 or x.shape[1] % num_groups:
        raise ArgumentError(f"x needs a feature axis that {num_groups} groups divide")
    if scale.shape != bias.shape or scale.shape not in ((x.shape[1],), (num_groups,)):
        raise ArgumentError("the scale and the bias must each hold one value per feature")
    groups = ops.reshape(x, [x.shape[0], num_groups, math.prod(x.shape[1:]) // num_groups])
    y = ops.mvn(groups, 2, eps=epsilon)
    y = ops.reshape(y, x.shape) if scale.shape[0] == x.shape[1] else y
    along_features = [-1, *[1] * (y.rank - 2)]
    return ops.reshape(_scaled(ops, y, ops.reshape(scale, along_features), ops.reshape(bias, along_features)), x.shape)


@converter("MeanVarianceNormalization")
def mean_variance_normalization(ops: Tracer, x: Value, *, axes: Sequence[int] = (0, 2, 3)) -> Any:
    return ops.mvn(x, axes, eps=1e-9, eps_mode="outside_sqrt")


def _why_not_batch_norm(attributes: Mapping[str, Any]) -> str | None:
    if attributes.get("training_mode") or attributes["outputs"] > 1:
        return "training mode is not supported; export the model in evaluation mode"
    return None if attributes.get("spatial", 1) else "spatial=0 is not supported"


@converter("BatchNormalization", refuses=_why_not_batch_norm)
def batch_normalization(
    ops: Tracer,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Any:
    scales, biases, means, variances = (known_floats(ops, each) for each in (scale, bias, mean, variance))
    with np.errstate(all="ignore"):
        factors = scales / np.sqrt(variances + np.float32(epsilon))
        return ops.reorder(x, post=Affine(factors, biases - means * factors))
