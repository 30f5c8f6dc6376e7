"""Pads, cumulative sums, and ops that make indices or follow them."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from layouts import ArgumentError
from layouts.dtypes import Array
from samebits.frontends.onnx.converters.shapes import numbers
from samebits.frontends.onnx.registry import Ints, converter
from samebits.ir.steps import Value
from samebits.lowering.cumulative import cumulative_sum
from samebits.lowering.grid_sample import BORDERS, grid_sampled
from samebits.lowering.indexing import gathered_at, one_hot, padded, scattered_at
from samebits.lowering.sized_by_data import nonzero, suppressed
from samebits.lowering.tracer import Tracer

_REDUCTIONS = {"none": "replace", "add": "sum", "mul": "product", "max": "max", "min": "min"}
_SAMPLING = {"nearest": "nearest", "linear": "linear", "bilinear": "linear", "cubic": "cubic", "bicubic": "cubic"}


def _only(**choices: Collection[str]) -> Callable[[Mapping[str, Any]], str | None]:
    def why_not(attributes: Mapping[str, Any]) -> str | None:
        wrong = (name for name in choices if name in attributes and attributes[name] not in choices[name])
        return next((f"the {name} {attributes[name]!r} is not supported" for name in wrong), None)

    return why_not


@converter("Pad", refuses=_only(mode=("constant", "edge", "reflect", "wrap")))
def pad(
    ops: Tracer,
    x: Value,
    given: Value | None = None,
    fill: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
    pads: Ints = None,
    paddings: Ints = None,
    value: float | None = None,
) -> Any:
    sides = numbers(ops, given, pads or paddings)
    fill = fill if value is None else ops.value(np.float32(value))
    fill = fill if fill is not None and fill.layout.count else None  # some exporters write an empty one
    half = len(sides) // 2
    return padded(ops, x, sides[:half], sides[half:], mode, fill, None if axes is None else numbers(ops, axes))


@converter("ArgMax")
def argmax(ops: Tracer, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Any:
    return ops.argmax(x, axis, last=bool(select_last_index), keepdims=bool(keepdims))


@converter("ArgMin")
def argmin(ops: Tracer, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Any:
    return ops.argmax(x, axis, largest=False, last=bool(select_last_index), keepdims=bool(keepdims))


@converter("CumSum")
def cumsum(ops: Tracer, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Any:
    return cumulative_sum(ops, x, _number(ops, axis), bool(exclusive), bool(reverse))


@converter("OneHot")
def one_hot_(ops: Tracer, indices: Value, depth: Value, values: Value, *, opset: int, axis: int = -1) -> Any:
    if values.shape != (2,):
        raise ArgumentError("values must hold the off value and then the on value")
    off, on = ops.view(values, 0, 0, 1), ops.view(values, 0, 1, 2)
    return one_hot(ops, indices, int(_number(ops, depth)), axis, on, off, counts_back=opset >= 11)


@converter("GatherND")
def gather_nd(ops: Tracer, x: Value, indices: Value, *, batch_dims: int = 0) -> Any:
    return gathered_at(ops, x, indices, batch_dims)


@converter("ScatterND", refuses=_only(reduction=_REDUCTIONS))
def scatter_nd(ops: Tracer, x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Any:
    return scattered_at(ops, x, indices, updates, _REDUCTIONS[reduction])


@converter("ScatterElements", "Scatter", refuses=_only(reduction=_REDUCTIONS))
def scatter_elements(
    ops: Tracer, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Any:
    return ops.scatter(x, indices, updates, axis=axis, elements=True, reduction=_REDUCTIONS[reduction])


@converter("GridSample", refuses=_only(mode=_SAMPLING, padding_mode=BORDERS))
def grid_sample(
    ops: Tracer, x: Value, grid: Value, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Any:
    return grid_sampled(ops, x, grid, _SAMPLING[mode], padding_mode, bool(align_corners))


@converter("NonZero", is_sized_by_data=True)
def non_zero(ops: Tracer, x: Value) -> Array:
    return nonzero(ops, x)


@converter("NonMaxSuppression", is_sized_by_data=True)
def non_max_suppression(
    ops: Tracer,
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    overlap: Value | None = None,
    least_score: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Array:
    limits = _number(ops, most, 0), _number(ops, overlap, 0), _number(ops, least_score)
    return suppressed(ops, boxes, scores, *limits, bool(center_point_box))


def _number(ops: Tracer, given: Value | None, default: Any = None) -> Any:
    if given is not None and given.layout.count != 1:
        raise ArgumentError(f"a tensor of shape {list(given.shape)} stands where one number is needed")
    return default if given is None else ops.known(given).item()
