"""Matrix products, and the integer forms of them and of Conv."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from layouts import ArgumentError
from layouts.dtypes import FLOATS
from opspec import Affine, PostOp, Quantize
from samebits.onnx_import.converters.convolution import Ints, why_not_auto_pad, window_keywords
from samebits.onnx_import.converters.quantization import codes_of, known_floats
from samebits.onnx_import.converters.shapes import numbers
from samebits.onnx_import.registry import converter
from samebits.steps import Value
from samebits.tracer import Tracer


@converter("MatMul")
def matmul(ops: Tracer, a: Value, b: Value) -> Any:
    return _product(ops, a, b, None, False, False, a.dtype)


@converter("Gemm")
def gemm(
    ops: Tracer,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    if b.rank != 2:
        raise ArgumentError("B must be a matrix")
    c = c if beta else None
    if alpha == 1 and (c is None or beta == 1):
        return _product(ops, a, b, c, bool(transA), bool(transB), a.dtype)
    product = _product(ops, a, b, None, bool(transA), bool(transB), "f32")
    terms = (product, np.float32(alpha)) + (() if c is None else (ops.cast(c, "f32"), np.float32(beta)))
    return ops.elementwise("x0 * x1" + " + x2 * x3" * (c is not None), *terms, shape=product.shape, dtype=a.dtype)


def _product(ops: Tracer, a: Value, b: Value, c: Value | None, transpose_a: bool, transpose_b: bool, dtype: str) -> Any:
    """Behind DequantizeLinear it means the exact integer product, and then an f32 scale and bias."""
    if a.dtype not in FLOATS:
        raise ArgumentError(f"{a.dtype} operands are not supported; use floats, or MatMulInteger")
    keywords: dict[str, Any] = {"transpose_a": transpose_a, "transpose_b": transpose_b, "dtype": dtype}
    left, right = codes_of(a), codes_of(b, None if b.rank < 2 else b.rank - 1 - transpose_b)
    if left is None or right is None:
        return ops.matmul(a, b, c, accumulate=ops.accumulate_for(a), **keywords)
    is_per_column = c is not None and c.is_static and c.rank <= 1
    product = ops.matmul(
        left.codes,
        right.codes,
        zero_point=left.zero_point.item(),
        weight_zero_point=right.zero_point.tolist() if right.zero_point.any() else 0,
        post=Affine(left.scale * right.scale, known_floats(ops, c) if c is not None and is_per_column else 0),
        **keywords,
    )
    return product if c is None or is_per_column else ops.elementwise("x0 + x1", product, c, dtype=dtype)


def _zero_points(ops: Tracer, of_data: Value | None, of_weights: Value | None) -> dict[str, Any]:
    if of_data is not None and of_data.layout.count != 1:
        raise ArgumentError("the first operand must have one zero point, not one for each row")
    if of_weights is not None and of_weights.layout.count != (of_weights.shape or (1,))[-1]:
        raise ArgumentError("the second operand must have one zero point, or one for each output feature")
    return {"zero_point": sum(numbers(ops, of_data)), "weight_zero_point": numbers(ops, of_weights) or 0}


def _requantized(ops: Tracer, x_scale: Value, weight_scale: Value, scale: Value, zero_point: Value) -> list[PostOp]:
    if x_scale.layout.count != 1 or scale.layout.count != 1:
        raise ArgumentError("the first operand and the result must each have one scale")
    factors = known_floats(ops, x_scale).reshape(-1) * known_floats(ops, weight_scale).reshape(-1)
    return [Affine(factors), Quantize(known_floats(ops, scale), ops.known(zero_point), zero_point.dtype)]


@converter("MatMulInteger")
def matmul_integer(ops: Tracer, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None) -> Any:
    if a_zero is None or a_zero.layout.count == 1:
        return ops.matmul(a, b, **_zero_points(ops, a_zero, b_zero))
    keywords = _zero_points(ops, None, b_zero)
    product, column_sums = (ops.matmul(left, b, **keywords) for left in (a, np.ones((1, a.shape[-1]), np.uint8)))
    rows = ops.reshape(a_zero, [-1, 1]) if a_zero.rank == 1 else a_zero
    return ops.elementwise("wrap_i32(x0 - x1 * x2)", product, rows, column_sums, shape=product.shape)


@converter("QLinearMatMul")
def qlinear_matmul(
    ops: Tracer,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    scale: Value,
    zero_point: Value,
) -> Any:
    post = _requantized(ops, a_scale, b_scale, scale, zero_point)
    return ops.matmul(a, b, post=post, **_zero_points(ops, a_zero, b_zero))


def _why_not_conv(attributes: Mapping[str, Any]) -> str | None:
    unknown = set(attributes).difference(inspect.signature(_window).parameters, ("opset", "outputs"))
    return f"the attribute {min(unknown)} is not supported" if unknown else why_not_auto_pad(attributes)


@converter("ConvInteger", refuses=_why_not_conv)
def conv_integer(
    ops: Tracer, x: Value, w: Value, x_zero: Value | None = None, w_zero: Value | None = None, **attributes: Any
) -> Any:
    return ops.conv(x, w, **_zero_points(ops, x_zero, w_zero), **_window(x, w, **attributes))


@converter("QLinearConv", refuses=_why_not_conv)
def qlinear_conv(
    ops: Tracer,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    scale: Value,
    zero_point: Value,
    bias: Value | None = None,
    **attributes: Any,
) -> Any:
    post = _requantized(ops, x_scale, w_scale, scale, zero_point)
    return ops.conv(x, w, bias, post=post, **_zero_points(ops, x_zero, w_zero), **_window(x, w, **attributes))


def _window(
    x: Value,
    weights: Value,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> dict[str, Any]:
    return window_keywords(x.shape[2:], weights.shape[2:], auto_pad, pads, strides, dilations) | {"groups": group}
