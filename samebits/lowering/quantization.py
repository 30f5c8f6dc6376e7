"""From floats to codes and back, and what other ops need to work on the codes instead."""

from typing import Any, NamedTuple

import numpy as np

from layouts import ArgumentError
from layouts.arguments import axis_index
from layouts.dtypes import BYTES, Array
from opspec import Affine, Clamp, PostOp, Quantize
from opspec.compressed import CODE_RANGES, byte_type
from samebits.ir.steps import Quantized, Value
from samebits.lowering.blocks import blocks_of, dequantize_blocks, quantize_blocks
from samebits.lowering.dynamic_quantization import is_dynamic
from samebits.lowering.tracer import Tracer


class Encoding(NamedTuple):
    """A code stands for (code - zero point) * scale. Each vector has one value, or one for each index of `axis`."""

    scales: Array
    zero_points: Array
    axis: int | None  # None: one for each element, in row-major order


def encoding_for(x: Value, scales: Array, zero_points: Array | None, axis: int = 1, block_size: int = 0) -> Encoding:
    """With a `block_size`, the parameters have the rank of x, and each serves that many neighbours along `axis`."""
    scales = scales.astype(np.float32)
    zeros = np.zeros(1, np.int64) if zero_points is None else zero_points.astype(np.int64)
    if scales.size == zeros.size == 1:
        return Encoding(scales.reshape(1), zeros.reshape(1), min(1, x.rank - 1))
    axis = axis_index(axis, x.rank)
    if block_size <= 0:
        if any(each.size != 1 and each.shape != (x.shape[axis],) for each in (scales, zeros)):
            raise ArgumentError(
                f"the scale and the zero point must each hold 1 value, or {x.shape[axis]} for axis {axis}"
            )
        return Encoding(scales.reshape(-1), zeros.reshape(-1), axis)
    blocks = np.arange(x.shape[axis]) // block_size
    scales, zeros = (
        np.broadcast_to(np.broadcast_to(each, scales.shape).take(blocks, axis), x.shape) for each in (scales, zeros)
    )
    return Encoding(scales.reshape(-1), zeros.reshape(-1), None)


def known_encoding(
    ops: Tracer, x: Value, scales: Value, zero_points: Value | None, axis: int = 1, block_size: int = 0
) -> Encoding:
    """From tensors of the graph, which the host reads."""
    return encoding_for(x, ops.known(scales), None if zero_points is None else ops.known(zero_points), axis, block_size)


def quantize(ops: Tracer, x: Value, encoding: Encoding, dtype: str, divide_in: str = "f32") -> Value:
    """rint(x / scale) + zero point, saturated. NaN gives the zero point, and so do zeros whose scale is 0."""
    scales, zero_points, axis = encoding
    if axis is None:
        flat = quantize(ops, ops.reshape(x, [-1]), encoding._replace(axis=0), dtype, divide_in)
        return ops.reshape(flat, x.shape)
    if divide_in != "f32" or not np.all(scales > 0):  # the post-op divides in f32, by a positive scale
        divisors = scales.reshape([-1, *[1] * (x.rank - axis - 1)] if scales.size > 1 else [])
        x = ops.elementwise("x0 / x1", ops.cast(x, divide_in), ops.cast(divisors, divide_in))
        scales = np.ones(1, np.float32)
    return ops.along(x, axis, Quantize(scales, zero_points, dtype), dtype)


def quantize_linear(
    ops: Tracer,
    x: Value,
    scales: Value,
    zero_points: Value | None,
    axis: int,
    block_size: int,
    code_type: str,
    divide_in: str,
) -> Any:
    """`quantize`, with parameters that are tensors of the graph. 4-bit codes are held in bytes."""
    dtype = byte_type(code_type) if code_type in CODE_RANGES else code_type
    if is_dynamic(ops, scales, zero_points):
        codes = quantize_blocks(ops, blocks_of(ops, x, scales, zero_points, axis, block_size), dtype, divide_in)
    else:
        encoding = known_encoding(ops, x, scales, zero_points, axis, block_size)
        codes = quantize(ops, x, encoding, dtype, divide_in)
    return codes if dtype == code_type else ops.reorder(codes, post=Clamp(*CODE_RANGES[code_type]))


def dequantize_linear(
    ops: Tracer, codes: Value, scales: Value, zero_points: Value | None, axis: int, block_size: int, dtype: str
) -> Value:
    """(code - zero point) * scale. The host reads the parameters, unless they are for blocks or are dynamic."""
    if (block_size > 0 and scales.layout.count > 1) or is_dynamic(ops, scales, zero_points):
        return dequantize_blocks(ops, blocks_of(ops, codes, scales, zero_points, axis, block_size), dtype)
    encoding = known_encoding(ops, codes, scales, zero_points, axis)
    source = Quantized(codes, encoding.scales, encoding.zero_points, encoding.axis or 0)
    return ops.dequantize(source, ops.result_dtype(dtype, codes))


def codes_of(x: Value, axis: int | None = None) -> Quantized | None:
    """The 8-bit codes that x was dequantized from, if they have one scale in all, or one for each index of `axis`."""
    source = x.quantized
    if source is None or source.codes.dtype not in BYTES:
        return None
    return source if source.scale.size == source.zero_point.size == 1 or source.axis == axis else None


def known_floats(ops: Tracer, vector: Value) -> Array:
    """A vector of parameters on the host, in f32."""
    source = vector.quantized
    if source is None or vector.dtype != "f32" or vector.rank > 1:
        return ops.known(vector).astype(np.float32)
    return (ops.known(source.codes).astype(np.float32) - source.zero_point.astype(np.float32)) * source.scale


def zero_points(ops: Tracer, of_data: Value | None, of_weights: Value | None) -> dict[str, Any]:
    """As the keywords of an integer convolution or product."""
    if of_data is not None and of_data.layout.count != 1:
        raise ArgumentError("the first operand must have one zero point, not one for each row")
    if of_weights is not None and of_weights.layout.count != (of_weights.shape or (1,))[-1]:
        raise ArgumentError("the second operand must have one zero point, or one for each output feature")
    return {
        "zero_point": 0 if of_data is None else ops.known(of_data).item(),
        "weight_zero_point": 0 if of_weights is None else ops.known(of_weights).reshape(-1).tolist() or 0,
    }


def requantizing(ops: Tracer, x_scale: Value, weight_scale: Value, scale: Value, zero_point: Value) -> list[PostOp]:
    """The post-ops that turn the exact sums of an integer op into the codes of its result."""
    if x_scale.layout.count != 1 or scale.layout.count != 1:
        raise ArgumentError("the first operand and the result must each have one scale")
    factors = known_floats(ops, x_scale).reshape(-1) * known_floats(ops, weight_scale).reshape(-1)
    return [Affine(factors), Quantize(known_floats(ops, scale), ops.known(zero_point), zero_point.dtype)]
