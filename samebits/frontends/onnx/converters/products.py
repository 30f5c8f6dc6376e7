"""Matrix products, and their integer forms."""

from functools import partial
from typing import Any

import numpy as np

from layouts import ArgumentError
from samebits.frontends.onnx.registry import converter
from samebits.ir.steps import Value
from samebits.lowering.dynamic_quantization import is_dynamic
from samebits.lowering.integer_products import integer_matmul, requantized
from samebits.lowering.products import matrix_product
from samebits.lowering.quantization import requantizing, zero_points
from samebits.lowering.tracer import Tracer


@converter("MatMul")
def matmul(ops: Tracer, a: Value, b: Value) -> Any:
    return matrix_product(ops, a, b)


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
    multiply = partial(matrix_product, ops, a, b, transpose_a=bool(transA), transpose_b=bool(transB))
    if alpha == 1 and (c is None or beta == 1):
        return multiply(c)
    product = multiply(dtype="f32")
    terms = (product, np.float32(alpha)) + (() if c is None else (ops.cast(c, "f32"), np.float32(beta)))
    return ops.elementwise("x0 * x1" + " + x2 * x3" * (c is not None), *terms, shape=product.shape, dtype=dtype)


@converter("MatMulInteger")
def matmul_integer(ops: Tracer, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None) -> Any:
    return integer_matmul(ops, a, b, a_zero, b_zero)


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
    if is_dynamic(ops, a_scale, a_zero, b_scale, b_zero, scale, zero_point):
        sums = integer_matmul(ops, a, b, a_zero, b_zero)
        return requantized(ops, sums, None, (a_scale, b_scale, scale), zero_point, sums.rank - 1)
    post = requantizing(ops, a_scale, b_scale, scale, zero_point)
    return ops.matmul(a, b, post=post, **zero_points(ops, a_zero, b_zero))
