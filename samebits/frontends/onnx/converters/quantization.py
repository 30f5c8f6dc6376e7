"""QuantizeLinear and DequantizeLinear, and what other converters need to work on codes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from layouts import ArgumentError
from layouts.arguments import axis_index
from layouts.dtypes import BYTES, Array
from opspec import Affine, Dequantize, PostOp, Quantize
from samebits.frontends.onnx.converters.shapes import numbers
from samebits.frontends.onnx.registry import converter
from samebits.frontends.onnx.tensors import DTYPES, why_not_dtype
from samebits.ir.steps import Quantized, Value
from samebits.lowering.tracer import Tracer


def _refusal(attributes: Mapping[str, Any]) -> str | None:
    return why_not_dtype(attributes.get("output_dtype")) or why_not_dtype(attributes.get("precision"))


@converter("QuantizeLinear", refuses=_refusal)
@converter("QuantizeLinear", domain="com.microsoft", refuses=_refusal)
def quantize_linear(
    ops: Tracer,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Any:
    dtype = zero_point.dtype if zero_point is not None else DTYPES.get(output_dtype, "u8")
    scales, zeros, along = _parameters(ops, x, scale, zero_point, axis, block_size)
    post = Quantize(scales, zeros, dtype)
    if along is None:
        return ops.reshape(ops.reorder(ops.reshape(x, [-1]), post=post), x.shape)
    return ops.along(x, along, post, dtype)


@converter("DequantizeLinear", refuses=_refusal)
@converter("DequantizeLinear", domain="com.microsoft", refuses=_refusal)
def dequantize_linear(
    ops: Tracer,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Any:
    dtype = ops.result_dtype(DTYPES.get(output_dtype, scale.dtype), x)
    scales, zeros, along = _parameters(ops, x, scale, zero_point, axis, block_size)
    if along is None:
        return ops.reshape(ops.reorder(ops.reshape(x, [-1]), post=Dequantize(scales, zeros), dtype=dtype), x.shape)
    return ops.dequantize(Quantized(x, scales, zeros, along), dtype)


def _parameters(
    ops: Tracer, x: Value, scale: Value, zero_point: Value | None, axis: int, block_size: int
) -> tuple[Array, Array, int | None]:
    """Vectors of scales and zero points, and their axis. With blocks there is none: each element has its own."""
    scales = ops.known(scale).astype(np.float32)
    zeros = np.zeros(1, np.int64) if zero_point is None else ops.known(zero_point).astype(np.int64)
    if scales.size == zeros.size == 1:
        return scales.reshape(1), zeros.reshape(1), min(1, x.rank - 1)
    axis = axis_index(axis, x.rank)
    if block_size <= 0:
        if any(each.size != 1 and each.shape != (x.shape[axis],) for each in (scales, zeros)):
            raise ArgumentError(
                f"the scale and the zero point must each hold 1 value, or {x.shape[axis]} for axis {axis}"
            )
        return scales.reshape(-1), zeros.reshape(-1), axis
    blocks = np.arange(x.shape[axis]) // block_size
    scales, zeros = (
        np.broadcast_to(np.broadcast_to(each, scale.shape).take(blocks, axis), x.shape) for each in (scales, zeros)
    )
    return scales.reshape(-1), zeros.reshape(-1), None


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
    return {"zero_point": sum(numbers(ops, of_data)), "weight_zero_point": numbers(ops, of_weights) or 0}


def requantizing(ops: Tracer, x_scale: Value, weight_scale: Value, scale: Value, zero_point: Value) -> list[PostOp]:
    """The post-ops that turn exact sums into the codes of a QLinear op's result."""
    if x_scale.layout.count != 1 or scale.layout.count != 1:
        raise ArgumentError("the first operand and the result must each have one scale")
    factors = known_floats(ops, x_scale).reshape(-1) * known_floats(ops, weight_scale).reshape(-1)
    return [Affine(factors), Quantize(known_floats(ops, scale), ops.known(zero_point), zero_point.dtype)]
