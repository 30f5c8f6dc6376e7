"""Normalizations."""

from collections.abc import Mapping, Sequence
from typing import Any

from layouts.arguments import axis_index
from samebits.frontends.onnx.registry import converter
from samebits.frontends.onnx.tensors import DTYPES
from samebits.ir.steps import Value
from samebits.lowering.normalization import batch_norm, group_norm, instance_norm, layer_norm, statistics
from samebits.lowering.tracer import Tracer


@converter("InstanceNormalization")
def instance_normalization(ops: Tracer, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Any:
    return instance_norm(ops, x, scale, bias, epsilon)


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
    axes = range(axis_index(axis, x.rank), x.rank)
    y = layer_norm(ops, x, scale, bias, axes, epsilon)
    return y, *(ops.cast(each, DTYPES.get(stash_type, "f32")) for each in statistics(ops, x, axes, epsilon))


@converter("GroupNormalization")
def group_normalization(
    ops: Tracer, x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Any:
    """Opset 18 has a scale and a bias for each group, and later ones for each feature."""
    return group_norm(ops, x, scale, bias, num_groups, epsilon)


@converter("MeanVarianceNormalization")
def mean_variance_normalization(
    ops: Tracer, x: Value, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> Any:
    return ops.mvn(x, axes or range(x.rank), eps=epsilon, eps_mode="outside_sqrt")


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
    return batch_norm(ops, x, scale, bias, mean, variance, epsilon)
