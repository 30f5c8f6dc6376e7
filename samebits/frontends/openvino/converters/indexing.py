"""Pads, cumulative sums, and layers that make indices or follow them."""

from typing import Any, Literal

import numpy as np

from layouts import ArgumentError
from layouts.dtypes import NUMPY, Array
from samebits.frontends.openvino.registry import IndexType, converter, number, numbers
from samebits.ir.steps import Value
from samebits.lowering.code_movement import padded_codes
from samebits.lowering.cumulative import cumulative_sum
from samebits.lowering.grid_sample import grid_sampled
from samebits.lowering.indexing import gathered_at, one_hot, scattered_at
from samebits.lowering.sized_by_data import nonzero, suppressed
from samebits.lowering.tracer import Tracer

Reduction = Literal["none", "sum", "prod", "min", "max"]

_REDUCTIONS = {"none": "replace", "prod": "product"}
_SAMPLING = {"nearest": "nearest", "bilinear": "linear", "bicubic": "cubic"}


@converter("Pad", 1, 12)
def pad(
    ops: Tracer,
    x: Value,
    lower: Value,
    upper: Value,
    fill: Value | None = None,
    *,
    pad_mode: Literal["constant", "edge", "reflect", "symmetric"],
) -> Any:
    return padded_codes(ops, x, numbers(ops, lower), numbers(ops, upper), pad_mode, fill)


@converter("CumSum", 3)
def cumsum(ops: Tracer, x: Value, axis: Value | None = None, *, exclusive: bool = False, reverse: bool = False) -> Any:
    return cumulative_sum(ops, x, 0 if axis is None else number(ops, axis), exclusive, reverse)


@converter("OneHot", 1, 16)
def one_hot_(
    ops: Tracer,
    indices: Value,
    depth: Value,
    on: Value,
    off: Value,
    *,
    axis: int,
    negative_indices_mode: Literal["ignore_negative", "normalize"] = "ignore_negative",
) -> Any:
    return one_hot(ops, indices, number(ops, depth), axis, on, off, negative_indices_mode == "normalize")


@converter("GatherND", 8)
def gather_nd(ops: Tracer, x: Value, indices: Value, *, batch_dims: int = 0) -> Any:
    return gathered_at(ops, x, indices, batch_dims)


@converter("ScatterNDUpdate", 4, 15)
def scatter_nd_update(ops: Tracer, x: Value, indices: Value, updates: Value, *, reduction: Reduction = "none") -> Any:
    updates = ops.reshape(updates, ()) if updates.shape == (1,) and indices.shape == (x.rank,) else updates
    return scattered_at(ops, x, indices, updates, _REDUCTIONS.get(reduction, reduction))


@converter("ScatterUpdate", 3)
def scatter_update(ops: Tracer, x: Value, indices: Value, updates: Value, axis: Value) -> Any:
    return ops.scatter(x, indices, updates, axis=number(ops, axis))


@converter("ScatterElementsUpdate", 3, 12)
def scatter_elements_update(
    ops: Tracer,
    x: Value,
    indices: Value,
    updates: Value,
    axis: Value,
    *,
    reduction: Reduction = "none",
    use_init_val: Literal["true"] = "true",
) -> Any:
    function = _REDUCTIONS.get(reduction, reduction)
    return ops.scatter(x, indices, updates, axis=number(ops, axis), elements=True, reduction=function)


@converter("GridSample", 9)
def grid_sample(
    ops: Tracer,
    x: Value,
    grid: Value,
    *,
    align_corners: bool = False,
    mode: Literal["bilinear", "bicubic", "nearest"] = "bilinear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Any:
    return grid_sampled(ops, x, grid, _SAMPLING[mode], padding_mode, align_corners)


@converter("NonZero", 3, is_sized_by_data=True)
def non_zero(ops: Tracer, x: Value, *, output_type: IndexType = "i64") -> Array:
    return nonzero(ops, x if x.rank else ops.reshape(x, [1])).astype(NUMPY[output_type])


@converter("NonMaxSuppression", 9, is_sized_by_data=True)
def non_max_suppression(
    ops: Tracer,
    boxes: Value,
    scores: Value,
    *limits: Value,
    box_encoding: Literal["corner", "center"] = "corner",
    sort_result_descending: bool = True,
    output_type: IndexType = "i64",
) -> tuple[Array, Array, Array]:
    """Rows of (batch, class, box), rows of (batch, class, score), and their count. A limit that is absent is 0."""
    most, overlap, least_score, sigma = [number(ops, each) for each in limits] + [0] * (4 - len(limits))
    if sigma:
        raise ArgumentError("soft suppression is not supported; soft_nms_sigma must be 0")
    below = float(np.nextafter(np.float32(overlap), np.float32(-1)))  # unlike in ONNX, an equal overlap suppresses
    rows = suppressed(
        ops, boxes, scores, most if overlap else min(most, 1), overlap and below, least_score, box_encoding == "center"
    )
    kept = ops.known(scores)[tuple(rows.T)].astype(np.float32)
    order = np.argsort(-kept, kind="stable") if sort_result_descending else slice(None)
    with_scores = np.column_stack([rows[:, :2].astype(np.float32), kept])
    return rows[order].astype(NUMPY[output_type]), with_scores[order], np.array([len(rows)], NUMPY[output_type])
