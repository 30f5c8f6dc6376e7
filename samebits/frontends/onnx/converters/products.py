"""Matrix products, and their integer forms."""

from typing import Any

import numpy as np

from layouts import ArgumentError
from layouts.dtypes import FLOATS
from opspec import Affine
from samebits.frontends.onnx.converters.quantization import codes_of, known_floats, requantizing, zero_points
from samebits.frontends.onnx.registry import converter
from samebits.ir.steps import Value
from samebits.lowering.tracer import Tracer


@converter("MatMul")
def matmul(ops: Tracer, a: Value, b: Value) -> Any:
    return _product(ops, a, b, None, False, False, ops.result_dtype(a.dtype, a, b))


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
    c, dtype = c if beta else None, ops.result_dtype(a.dtype, a, b)
    if alpha == 1 and (c is None or beta == 1):
        return _product(ops, a, b, c, bool(transA), bool(transB), dtype)
    product = _product(ops, a, b, None, bool(transA), bool(transB), "f32")
    terms = (product, np.float32(alpha)) + (() if c is None else (ops.cast(c, "f32"), np.float32(beta)))
    return ops.elementwise("x0 * x1" + " + x2 * x3" * (c is not None), *terms, shape=product.shape, dtype=dtype)


def _product(ops: Tracer, a: Value, b: Value, c: Value | None, transpose_a: bool, transpose_b: bool, dtype: str) -> Any:
    """Behind DequantizeLinear it means the exact integer product, and then an f32 scale and bias."""
    if a.dtype not in FLOATS:
        raise ArgumentError(f"{a.dtype} operands are not supported; use floats, or MatMulInteger")
    keywords: dict[str, Any] = {"transpose_a": transpose_a, "transpose_b": transpose_b, "dtype": dtype}
    left, right = codes_of(a), codes_of(b, None if b.rank < 2 else b.rank - 1 - transpose_b)
    if left is None or right is None:
        return ops.matmul(a, b, c, accumulate=ops.accumulate_for(a, b), **keywords)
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


@converter("MatMulInteger")
def matmul_integer(ops: Tracer, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None) -> Any:
    if a_zero is None or a_zero.layout.count == 1:
        return ops.matmul(a, b, **zero_points(ops, a_zero, b_zero))
    keywords = zero_points(ops, None, b_zero)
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
    post = requantizing(ops, a_scale, b_scale, scale, zero_point)
    return ops.matmul(a, b, post=post, **zero_points(ops, a_zero, b_zero))
