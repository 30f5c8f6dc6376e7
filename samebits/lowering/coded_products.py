"""Products that are exact integer ops wherever the codes of their operands allow. Elsewhere the plan says why not."""

from typing import Any, NamedTuple

import numpy as np

from layouts import ArgumentError
from layouts.dtypes import NUMPY, Array
from samebits.ir.steps import Quantized, Value
from samebits.lowering.codes import Coded, coded, remark
from samebits.lowering.products import convolve, convolve_codes, matrix_product
from samebits.lowering.quantization import codes_of
from samebits.lowering.tracer import Tracer


class _Groups(NamedTuple):
    inputs: int  # features of each
    outputs: int


def grouped_convolution(
    ops: Tracer, x: Value, weights: Value, bias: Value | None, *, transposed: bool, **geometry: Any
) -> Any:
    """The weights are [groups, outputs, inputs, ...], or if `transposed` [groups, inputs, outputs, ...]."""
    count, first, second, *taps = weights.shape
    groups = _Groups(first, second) if transposed else _Groups(second, first)
    if x.shape[1] != count * groups.inputs:
        raise ArgumentError(f"x has {x.shape[1]} features, but the weights are for {count * groups.inputs}")
    merged, geometry = (count * first, second, *taps), geometry | {"groups": count, "transposed": transposed}
    source, kernel = coded(ops, x), coded(ops, weights)
    reason = _why_not_integers(source, kernel, groups, transposed)
    if reason or source is None or kernel is None:
        result = convolve(ops, x, ops.reshape(weights, merged), bias, **geometry)
        return remark(ops, result, f"runs in floats: {reason}") if source or kernel else result

    def for_each_output(parameter: Array) -> Array:
        by_group = parameter.reshape(parameter.shape[0], -1)
        return (by_group if parameter.size == 1 else np.broadcast_to(by_group, (count, groups.outputs))).reshape(-1)

    filters = Quantized(
        ops.reshape(kernel.codes, merged), for_each_output(kernel.scale), for_each_output(kernel.zero_point), 0
    )
    data = Quantized(source.codes, for_each_output(source.scale.reshape(-1, 1)), source.zero_point.reshape(-1), 1)
    offsets = None
    if data.zero_point.size > 1:
        data, offsets = _without_zero_points(ops, data, geometry["pads"]), _offsets(ops, data, filters)
        geometry["pads"] = 0
    dtype = ops.result_dtype(x.dtype, x, weights)
    return convolve_codes(ops, data, filters, bias, dtype, integer_bias=offsets, **geometry)


def coded_matrix_product(
    ops: Tracer, a: Value, b: Value, bias: Value | None, transpose_a: bool, transpose_b: bool
) -> Any:
    result = matrix_product(ops, a, b, bias, transpose_a=transpose_a, transpose_b=transpose_b)
    if a.quantized is None and b.quantized is None:
        return result
    if codes_of(a) is None:
        return remark(ops, result, "runs in floats: its first operand is not 8-bit codes with one scale")
    if codes_of(b, None if b.rank < 2 else b.rank - 1 - transpose_b) is None:
        return remark(ops, result, "runs in floats: its second operand is not 8-bit codes with a scale for each column")
    return result


def _why_not_integers(source: Coded | None, kernel: Coded | None, groups: _Groups, transposed: bool) -> str | None:
    if source is None:
        return "its input is not 8-bit codes, or joins codes of different ranges"
    if kernel is None:
        return "its weights are not 8-bit codes"
    if any(each.size != each.shape[0] * each.shape[1 + transposed] for each in kernel[1:]):
        return "the range of its weights changes inside a sum"
    if any(each.size != each.shape[1] for each in source[1:]):
        return "the range of its input changes along an axis other than the features"
    if groups.inputs > 1 and max(source.scale.size, source.zero_point.size) > 1:
        return "its input has a range for each feature, which can leave the sum only of a depthwise convolution"
    if source.zero_point.size > 1 and (transposed or not kernel.codes.is_static):
        return "its input has a zero point for each feature, and it is transposed or its weights are not constant"
    return None


def _without_zero_points(ops: Tracer, data: Quantized, pads: list[tuple[int, int]]) -> Quantized:
    """`conv` takes one zero point. So each feature is padded with its own here, and `_offsets` takes them all out."""
    codes = data.codes
    fill = data.zero_point.astype(NUMPY[codes.dtype]).reshape(-1, *[1] * len(pads))
    for axis, sides in enumerate(pads, 2):  # as concats, which the producer of the codes can write into
        if any(sides):
            lower, upper = (ops.expand(fill, (*codes.shape[:axis], n, *codes.shape[axis + 1 :])) for n in sides)
            codes = ops.concat([lower, codes, upper], axis)
    return data._replace(codes=codes, zero_point=np.zeros(1, np.int64))


def _offsets(ops: Tracer, data: Quantized, filters: Quantized) -> Array:
    """For each output of a depthwise convolution, what its input's zero point takes from the sum."""
    outputs = filters.codes.shape[0]
    weights = ops.known(filters.codes).reshape(outputs, -1) - filters.zero_point[:, None]
    return (-np.repeat(data.zero_point, outputs // data.zero_point.size) * weights.sum(axis=1)).astype(np.int32)
