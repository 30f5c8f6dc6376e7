"""QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear."""

from collections.abc import Mapping
from typing import Any

from layouts.dtypes import FLOATS
from samebits.frontends.onnx.registry import converter
from samebits.frontends.onnx.tensors import DTYPES, FOUR_BITS, why_not_dtype
from samebits.ir.steps import Value
from samebits.lowering.dynamic_quantization import quantize_dynamically
from samebits.lowering.quantization import dequantize_linear, quantize_linear
from samebits.lowering.tracer import Tracer


def _refusal(attributes: Mapping[str, Any]) -> str | None:
    if DTYPES.get(attributes.get("precision", 0), "f32") not in FLOATS:
        return "a precision other than a float type is not supported"
    return why_not_dtype(attributes.get("output_dtype")) or why_not_dtype(attributes.get("precision"))


def _why_not_quantize(attributes: Mapping[str, Any]) -> str | None:
    is_four_bit = attributes.get("output_dtype") in FOUR_BITS
    return _refusal({**attributes, "output_dtype": 0} if is_four_bit else attributes)


converter("DynamicQuantizeLinear")(quantize_dynamically)


@converter("QuantizeLinear", refuses=_why_not_quantize)
@converter("QuantizeLinear", domain="com.microsoft", refuses=_why_not_quantize)
def quantize(
    ops: Tracer,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    opset: int,
    code_type: str | None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Any:
    dtype = zero_point.dtype if zero_point is not None else DTYPES.get(output_dtype, "u8")
    divide_in = DTYPES.get(precision, scale.dtype if opset >= 23 and scale.dtype in FLOATS else "f32")
    return quantize_linear(ops, x, scale, zero_point, axis, block_size, code_type or dtype, divide_in)


@converter("DequantizeLinear", refuses=_refusal)
@converter("DequantizeLinear", domain="com.microsoft", refuses=_refusal)
def dequantize(
    ops: Tracer,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Any:
    return dequantize_linear(ops, x, scale, zero_point, axis, block_size, DTYPES.get(output_dtype, scale.dtype))
