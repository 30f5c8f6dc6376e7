"""Normalizations."""

from typing import Any, Literal

from layouts import ArgumentError
from samebits.frontends.openvino.registry import Ints, converter, numbers
from samebits.ir.steps import Value
from samebits.lowering.normalization import batch_norm, group_norm, standardize
from samebits.lowering.norms import local_response_norm, over_length
from samebits.lowering.tracer import Tracer


@converter("MVN", 6)
def mvn(
    ops: Tracer,
    x: Value,
    axes: Value,
    *,
    eps: float,
    normalize_variance: bool,
    eps_mode: Literal["inside_sqrt", "outside_sqrt"],
) -> Any:
    if normalize_variance and eps_mode == "inside_sqrt":
        return standardize(ops, x, numbers(ops, axes), eps)
    return ops.mvn(x, numbers(ops, axes), eps=eps, eps_mode=eps_mode, normalize_variance=normalize_variance)


@converter("MVN", 2)
def mvn_2(
    ops: Tracer, x: Value, *, eps: float, across_channels: bool, normalize_variance: bool, reduction_axes: Ints = ()
) -> Any:
    axes = reduction_axes or range(1 if across_channels else 2, x.rank)
    return ops.mvn(x, axes, eps=eps, normalize_variance=normalize_variance)


@converter("GroupNormalization", 12)
def group_normalization(ops: Tracer, x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float) -> Any:
    return group_norm(ops, x, scale, bias, num_groups, epsilon)


@converter("BatchNormInference", 5)
def batch_norm_inference(
    ops: Tracer, x: Value, scale: Value, bias: Value, mean: Value, variance: Value, *, epsilon: float
) -> Any:
    return batch_norm(ops, x, scale, bias, mean, variance, epsilon)


@converter("NormalizeL2", 1)
def normalize_l2(ops: Tracer, x: Value, axes: Value, *, eps: float, eps_mode: Literal["add", "max"]) -> Any:
    if not (over := numbers(ops, axes)):
        raise ArgumentError("it needs at least one axis")
    return over_length(ops, x, over, eps, is_added=eps_mode == "add")


@converter("LRN", 1)
def lrn(ops: Tracer, x: Value, axes: Value, *, alpha: float, beta: float, bias: float, size: int) -> Any:
    if numbers(ops, axes) != [1] or size % 2 == 0:
        raise ArgumentError("only a window of odd size along the features is supported")
    return local_response_norm(ops, x, size, alpha, beta, bias)
