"""Ops that only pick elements work on the codes of a dequantized tensor, so that an integer op can follow them."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from layouts.arguments import axis_index
from layouts.dtypes import NUMPY, Array
from samebits.ir.steps import Quantized, Value
from samebits.lowering.indexing import padded
from samebits.lowering.movement import joined, parts
from samebits.lowering.origins import scalar_of
from samebits.lowering.quantization import codes_of
from samebits.lowering.tracer import Tracer


def on_codes(
    ops: Tracer, x: Value, move: Callable[[Value], Any], *, keeps_features: bool = False, compares: bool = False
) -> Any:
    """move(x). Codes with a scale for each feature pass only if it `keeps_features` where and as they are.

    If it `compares` elements, the codes must be in the order of their values.
    """
    source = codes_of(x, 1 if keeps_features else None)
    if source is None or (compares and not np.all(source.scale >= 0)):
        return move(x)
    return _like(ops, x, source._replace(codes=move(source.codes)))


def transposed_codes(ops: Tracer, x: Value, order: Sequence[int]) -> Any:
    source = x.quantized
    if source is None or x.rank == 0:
        return ops.transpose(x, order)
    codes = ops.transpose(source.codes, order)
    axes = [axis_index(axis, x.rank) for axis in order]
    return _like(ops, x, source._replace(codes=codes, axis=axes.index(source.axis) if source.axis in axes else 0))


def parts_of_codes(ops: Tracer, x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    source = x.quantized
    if source is None or 0 in sizes:
        return parts(ops, x, axis, sizes, len(sizes))

    def cut(vector: Array, start: int, stop: int) -> Array:
        return vector[start:stop] if vector.size > 1 and axis_index(axis, x.rank) == source.axis else vector

    bounds = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [
        _like(ops, x, Quantized(codes, cut(source.scale, *span), cut(source.zero_point, *span), source.axis))
        for codes, span in zip(parts(ops, source.codes, axis, sizes, len(sizes)), bounds, strict=True)
    ]


def joined_codes(ops: Tracer, tensors: Sequence[Value], axis: int) -> Any:
    """Codes are joined if all have the same scale and zero point."""
    sources = [source for each in tensors if (source := codes_of(each)) is not None]
    encodings = {(source.codes.dtype, source.scale.item(), source.zero_point.item()) for source in sources}
    if len(sources) < len(tensors) or len(encodings) > 1:
        return joined(ops, tensors, axis)
    return _like(ops, tensors[0], sources[0]._replace(codes=joined(ops, [each.codes for each in sources], axis)))


def padded_codes(
    ops: Tracer, x: Value, lower: Sequence[int], upper: Sequence[int], mode: str, fill: Value | None
) -> Any:
    """Codes are padded with their zero point for a `fill` of 0. Any other may not be a code."""
    source = codes_of(x)
    if source is None or (mode == "constant" and fill is not None and scalar_of(ops, fill) != 0):
        return padded(ops, x, lower, upper, mode, fill)
    zero_point = ops.value(source.zero_point.astype(NUMPY[source.codes.dtype]))
    return _like(ops, x, source._replace(codes=padded(ops, source.codes, lower, upper, mode, zero_point)))


def _like(ops: Tracer, x: Value, source: Quantized) -> Value:
    codes = ops.value(source.codes)
    return ops.dequantize(source._replace(codes=codes), ops.result_dtype(x.dtype, codes))
