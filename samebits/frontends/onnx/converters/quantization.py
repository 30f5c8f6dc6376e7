"""QuantizeLinear and DequantizeLinear."""

from collections.abc import Mapping
from typing import Any

from layouts.dtypes import FLOATS
from samebits.frontends.onnx.registry import converter
from samebits.frontends.onnx.tensors import DTYPES, why_not_dtype
from samebits.ir.steps import Value
from samebits.lowering.quantization import Encoding, dequantize, encoding_for, quantize
from samebits.lowering.tracer import Tracer


def _refusal(attributes: Mapping[str, Any]) -> str | None:
    if DTYPES.get(attributes.get("precision", 0), "f32") not in FLOATS:
        return "a precision other than a float type is not supported"
    return why_not_dtype(attributes.get("output_dtype")) or why_not_dtype(attributes.get("precision"))


@converter("QuantizeLinear", refuses=_refusal)
@converter("QuantizeLinear", domain="com.microsoft", refuses=_refusal)
def quantize_linear(
    ops: Tracer,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    opset: int,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Any:
    dtype = zero_point.dtype if zero_point is not None else DTYPES.get(output_dtype, "u8")
    divide_in = DTYPES.get(precision, scale.dtype if opset >= 23 and scale.dtype in FLOATS else "f32")
    return quantize(ops, x, _encoding(ops, x, scale, zero_point, axis, block_size), dtype, divide_in)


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
    encoding = _encoding(ops, x, scale, zero_point, axis, block_size)
    return dequantize(ops, x, encoding, DTYPES.get(output_dtype, scale.dtype))


def _encoding(ops: Tracer, x: Value, scale: Value, zero_point: Value | None, axis: int, block_size: int) -> Encoding:
    return encoding_for(x, ops.known(scale), None if zero_point is None else ops.known(zero_point), axis, block_size)
