"""Reductions and normalizations that are built from sums."""

from collections.abc import Callable
from functools import partial
from typing import Any

from layouts.arguments import axis_index
from samebits.frontends.onnx.converters.shapes import numbers
from samebits.frontends.onnx.registry import Ints, converter
from samebits.ir.steps import Value
from samebits.lowering import norms
from samebits.lowering.tracer import Tracer

_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "ReduceL1": partial(norms.sum_of, "abs(x0)"),
    "ReduceSumSquare": partial(norms.sum_of, "x0 * x0"),
    "ReduceProd": norms.product_of,
    "ReduceLogSum": norms.log_sum,
    "ReduceLogSumExp": norms.log_sum_exp,
}


def _reduce(
    lower: Callable[..., Any],
    ops: Tracer,
    x: Value,
    given: Value | None = None,
    *,
    axes: Ints = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Any:
    return lower(ops, x, numbers(ops, given, axes) or ([] if noop_with_empty_axes else None), bool(keepdims))


for _name, _lower in _REDUCTIONS.items():
    converter(_name)(partial(_reduce, _lower))


@converter("LogSoftmax")
def log_softmax(ops: Tracer, x: Value, *, opset: int, axis: int | None = None) -> Any:
    """Before opset 13, a row is all the axes from `axis` on."""
    axis = axis_index((-1 if opset >= 13 else 1) if axis is None else axis, x.rank)
    return norms.log_softmax(ops, x, [axis] if opset >= 13 else range(axis, x.rank))


@converter(
    "LpNormalization", refuses=lambda attributes: None if attributes.get("p", 2) in (1, 2) else "p must be 1 or 2"
)
def lp_normalization(ops: Tracer, x: Value, *, axis: int = -1, p: int = 2) -> Any:
    return norms.unit_length(ops, x, axis, p)


@converter("RMSNormalization")
def rms_normalization(
    ops: Tracer, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Any:
    axes = range(axis_index(axis, x.rank), x.rank)
    return norms.rms_norm(ops, x, scale, axes, epsilon, ops.result_dtype(scale.dtype, x, scale))


@converter("LRN")
def lrn(ops: Tracer, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Any:
    return norms.local_response_norm(ops, x, size, alpha, beta, bias)
