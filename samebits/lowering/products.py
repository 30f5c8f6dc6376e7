"""Convolutions and matrix products. On dequantized operands each means the exact integer op, then a scale and bias."""

from typing import Any

import numpy as np

from layouts import ArgumentError
from layouts.dtypes import FLOATS, Array
from opspec import Affine, CompressedWeights, compress_weights
from opspec.ops.matmul import INT8_RUN, fits_runs
from samebits.ir.steps import Quantized, Value
from samebits.lowering.blocks import compressed
from samebits.lowering.quantization import codes_of, known_floats
from samebits.lowering.tracer import Tracer
from samebits.lowering.written_attention import Matrices, as_attention, record_product


def convolve(
    ops: Tracer, x: Value, weights: Value, bias: Value | None, *, transposed: bool = False, **geometry: Any
) -> Any:
    """`geometry` holds the keywords of `conv`, or if `transposed` of `deconv`."""
    source, kernel = codes_of(x), codes_of(weights, axis=int(transposed))
    if source is None or kernel is None:
        function = ops.deconv if transposed else ops.conv
        return function(x, weights, bias, accumulate=ops.accumulate_for(x, weights), **geometry)
    if transposed:  # every group has the same columns of the weights
        groups = geometry.get("groups", 1)
        scales, zeros = (np.tile(each, groups) if each.size > 1 else each for each in (kernel.scale, kernel.zero_point))
        kernel = kernel._replace(scale=scales, zero_point=zeros)
    dtype = ops.result_dtype(x.dtype, x, weights)
    return convolve_codes(ops, source, kernel, bias, dtype, transposed=transposed, **geometry)


def convolve_codes(
    ops: Tracer,
    source: Quantized,
    kernel: Quantized,
    bias: Value | None,
    dtype: str,
    *,
    transposed: bool,
    integer_bias: Array | None = None,
    **geometry: Any,
) -> Any:
    """The source has one zero point. Each other parameter has one value, or one for each output feature."""
    return (ops.deconv if transposed else ops.conv)(
        source.codes,
        kernel.codes,
        integer_bias,
        zero_point=source.zero_point.item(),
        weight_zero_point=kernel.zero_point.tolist() if kernel.zero_point.any() else 0,
        post=Affine(source.scale * kernel.scale, 0 if bias is None else known_floats(ops, bias)),
        dtype=dtype,
        **geometry,
    )


def plain_product(ops: Tracer, a: Value, b: Value, bias: Value | None = None, **keywords: Any) -> Any:
    """The product of floats, which is never part of another meaning."""
    _require_floats(a)
    return ops.matmul(a, b, bias, accumulate=ops.accumulate_for(a, b), **keywords)


def _require_floats(a: Value) -> None:
    if a.dtype not in FLOATS:
        raise ArgumentError(f"{a.dtype} operands are not supported; use floats, or a quantized product")


def _as_int8(ops: Tracer, b: Value, is_transposed: bool) -> CompressedWeights | None:
    """A finite constant matrix as [N, K], with a scale for each run. A row that ends in a short run has only one."""
    if not (b.is_static and b.rank == 2 and b.layout.count and b.dtype in FLOATS):
        return None
    values = ops.known(b) if is_transposed else ops.known(b).T
    if not np.isfinite(values).all():
        return None
    group_size = None if values.shape[1] % INT8_RUN else INT8_RUN
    return compress_weights(values, "i8", group_size, symmetric=True, dtype=ops.precision or b.dtype)


def matrix_product(
    ops: Tracer,
    a: Value,
    b: Value,
    bias: Value | None = None,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    dtype: str | None = None,
) -> Any:
    _require_floats(a)
    dtype = dtype or ops.result_dtype(a.dtype, a, b)
    keywords: dict[str, Any] = {"transpose_a": transpose_a, "transpose_b": transpose_b, "dtype": dtype}
    left, right = codes_of(a), codes_of(b, None if b.rank < 2 else b.rank - 1 - transpose_b)
    if left is None or right is None:
        weights, accumulate = compressed(ops, a, b, transpose_b), ops.accumulate_for(a, b)
        if ops.accumulate == "int8" and not a.is_static:
            weights = weights or _as_int8(ops, b, transpose_b)
            accumulate = "int8" if weights and fits_runs(weights.shape[-1], weights.scales.shape[-1]) else accumulate
        if weights is not None:
            keywords["transpose_b"] = True
            return ops.matmul(a, weights, bias, accumulate=accumulate, **keywords)
        result = plain_product(ops, a, b, bias, **keywords)
        if bias is not None:
            return result
        factors = Matrices(a, transpose_a), Matrices(b, transpose_b)
        attended = as_attention(ops, *factors, result)
        result = result if attended is None else attended
        record_product(ops, result, *factors)
        return result
    is_per_column = bias is not None and bias.is_static and bias.rank <= 1
    product = ops.matmul(
        left.codes,
        right.codes,
        zero_point=left.zero_point.item(),
        weight_zero_point=right.zero_point.tolist() if right.zero_point.any() else 0,
        post=Affine(left.scale * right.scale, known_floats(ops, bias) if bias is not None and is_per_column else 0),
        **keywords,
    )
    return product if bias is None or is_per_column else ops.elementwise("x0 + x1", product, bias, dtype=dtype)
