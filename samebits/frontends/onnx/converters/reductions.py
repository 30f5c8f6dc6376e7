"""Reductions, pooling and softmax."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from layouts.arguments import axis_index
from layouts.dtypes import FLOATS
from opspec.checks import require_dtype
from samebits.frontends.onnx.converters.shapes import numbers
from samebits.frontends.onnx.registry import Ints, converter
from samebits.frontends.onnx.windows import WINDOW, why_not_auto_pad, window_keywords
from samebits.ir.steps import Value
from samebits.lowering.arithmetic import arithmetic
from samebits.lowering.normalization import euclidean_norm
from samebits.lowering.reductions import reduced
from samebits.lowering.tracer import Tracer


def _reduce(
    function: str,
    ops: Tracer,
    x: Value,
    given: Value | None = None,
    *,
    axes: Ints = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Any:
    over = numbers(ops, given, axes) or None
    if over is None and noop_with_empty_axes:
        return x
    return reduced(ops, x, function, over, bool(keepdims))


@converter("ReduceL2")
def reduce_l2(
    ops: Tracer,
    x: Value,
    given: Value | None = None,
    *,
    axes: Ints = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Any:
    over = numbers(ops, given, axes) or None
    if over is None and noop_with_empty_axes:
        return arithmetic("abs(x0)", ops, x)
    return euclidean_norm(ops, x, over, bool(keepdims))


def _global_pool(function: str, ops: Tracer, x: Value) -> Any:
    return ops.reduce(x, function, range(2, x.rank), keepdims=True)


for _function in ("sum", "mean", "max", "min"):
    converter(f"Reduce{_function.title()}")(partial(_reduce, _function))
converter("GlobalAveragePool")(partial(_global_pool, "mean"))
converter("GlobalMaxPool")(partial(_global_pool, "max"))


def _why_not_max_pool(attributes: Mapping[str, Any]) -> str | None:
    return "the output Indices is not supported" if attributes["outputs"] > 1 else why_not_auto_pad(attributes)


@converter("MaxPool", refuses=_why_not_max_pool, others=WINDOW)
def max_pool(
    ops: Tracer, x: Value, *, kernel_shape: Sequence[int], ceil_mode: int = 0, storage_order: int = 0, **window: Any
) -> Any:
    return ops.max_pool(x, kernel_shape, **_pool_keywords(x, kernel_shape, ceil_mode, window))


def _why_not_average_pool(attributes: Mapping[str, Any]) -> str | None:
    """ONNX's reference counts the taps that `ceil_mode` puts beyond the pads; PyTorch and ONNX Runtime do not.

    Without dilations, files come from PyTorch and mean what it does. With them there is no telling.
    """
    is_dilated = any(step != 1 for step in attributes.get("dilations") or ())
    if is_dilated and attributes.get("ceil_mode") and attributes.get("count_include_pad"):
        return "dilations with both ceil_mode and count_include_pad are not supported, as engines differ on the count"
    return why_not_auto_pad(attributes)


@converter("AveragePool", refuses=_why_not_average_pool, others=WINDOW)
def average_pool(
    ops: Tracer, x: Value, *, kernel_shape: Sequence[int], ceil_mode: int = 0, count_include_pad: int = 0, **window: Any
) -> Any:
    require_dtype(x.layout, FLOATS, "X")
    keywords = _pool_keywords(x, kernel_shape, ceil_mode, window)
    return ops.avg_pool(x, kernel_shape, count_include_pad=bool(count_include_pad), **keywords)


def _pool_keywords(x: Value, kernel: Sequence[int], ceil_mode: int, window: Mapping[str, Any]) -> dict[str, Any]:
    """With `auto_pad`, ONNX's sizes do not depend on `ceil_mode`."""
    rounds_up = bool(ceil_mode) and window.get("auto_pad", "") in ("", "NOTSET")
    return {"ceil_mode": rounds_up, **window_keywords(x.shape[2:], kernel, **window)}


@converter("Softmax")
def softmax(ops: Tracer, x: Value, *, opset: int, axis: int | None = None) -> Any:
    """Before opset 13, a row is all the axes from `axis` on."""
    axis = axis_index((-1 if opset >= 13 else 1) if axis is None else axis, x.rank)
    if opset >= 13 or axis == x.rank - 1:
        return ops.softmax(x, axis)
    return ops.reshape(ops.softmax(ops.reshape(x, [*x.shape[:axis], math.prod(x.shape[axis:])])), x.shape)
