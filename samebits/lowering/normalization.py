"""Normalizations. Each is an MVN, but for batch normalization, which is an affine step."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from layouts import ArgumentError
from layouts.dtypes import FLOATS
from opspec import Affine
from opspec.backend import Post
from opspec.checks import require_dtype
from samebits.ir.steps import Value
from samebits.lowering.arithmetic import scale_and_shift
from samebits.lowering.quantization import codes_of, known_floats
from samebits.lowering.tracer import Tracer


def standardize(ops: Tracer, x: Value, axes: Sequence[int], epsilon: float, post: Post = None) -> Any:
    """(x - mean) / sqrt(variance + epsilon). For dequantized x it means an MVN of the codes, with epsilon / scale^2."""
    source = codes_of(x)
    if source is None or source.scale[0] <= 0:
        return ops.mvn(x, axes, eps=epsilon, post=post)
    eps = min(float(np.float32(epsilon)) / float(source.scale[0]) ** 2, float(np.finfo(np.float32).max))
    return ops.mvn(source.codes, axes, eps=eps, post=post, dtype=x.dtype)


def instance_norm(ops: Tracer, x: Value, scale: Value, bias: Value, epsilon: float) -> Any:
    if x.rank < 3:
        raise ArgumentError("x needs a batch axis, a feature axis and at least one more")
    return standardize(ops, x, range(2, x.rank), epsilon, Affine(known_floats(ops, scale), known_floats(ops, bias)))


def layer_norm(ops: Tracer, x: Value, scale: Value, bias: Value | None, axes: Sequence[int], epsilon: float) -> Any:
    shift = ops.cast(np.float32(-0.0), x.dtype) if bias is None else bias
    return scale_and_shift(ops, ops.mvn(x, axes, eps=epsilon), scale, shift)


def statistics(ops: Tracer, x: Value, axes: Sequence[int], epsilon: float) -> tuple[Value, Value]:
    """The mean and 1 / sqrt(variance + epsilon), in f32. They cost nothing unless they are used."""
    wide = ops.cast(x, "f32")
    mean = ops.reduce(wide, "mean", axes, keepdims=True)
    variance = ops.reduce(ops.elementwise("d = x0 - x1; d * d", wide, mean), "mean", axes, keepdims=True)
    return mean, ops.elementwise("1 / sqrt(x0 + x1)", variance, np.float32(epsilon))


def group_norm(ops: Tracer, x: Value, scale: Value, bias: Value, groups: int, epsilon: float) -> Any:
    """The scale and the bias hold one value for each feature, or one for each group."""
    if x.rank < 2 or groups < 1 or x.shape[1] % groups:
        raise ArgumentError(f"x needs a feature axis that {groups} groups divide")
    if scale.shape != bias.shape or scale.shape not in ((x.shape[1],), (groups,)):
        raise ArgumentError("the scale and the bias must each hold one value per feature")
    y = ops.mvn(ops.reshape(x, [x.shape[0], groups, math.prod(x.shape[1:]) // groups]), 2, eps=epsilon)
    y = ops.reshape(y, x.shape) if scale.shape[0] == x.shape[1] else y
    along_features = [-1, *[1] * (y.rank - 2)]
    scaled = scale_and_shift(ops, y, ops.reshape(scale, along_features), ops.reshape(bias, along_features))
    return ops.reshape(scaled, x.shape)


def batch_norm(ops: Tracer, x: Value, scale: Value, bias: Value, mean: Value, variance: Value, epsilon: float) -> Any:
    scales, biases, means, variances = (known_floats(ops, each) for each in (scale, bias, mean, variance))
    with np.errstate(all="ignore"):
        factors = scales / np.sqrt(variances + np.float32(epsilon))
        return ops.reorder(x, post=Affine(factors, biases - means * factors))


def euclidean_norm(ops: Tracer, x: Value, axes: Sequence[int] | None, keepdims: bool) -> Any:
    """The squares and their sum are f32, whatever x is."""
    require_dtype(x.layout, FLOATS, "x")
    total = ops.reduce(ops.elementwise("x0 * x0", x, dtype="f32"), "sum", axes, keepdims=keepdims)
    return ops.elementwise("sqrt(x0)", total, dtype=x.dtype)
