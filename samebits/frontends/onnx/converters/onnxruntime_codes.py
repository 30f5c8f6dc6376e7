"""The ops that onnxruntime's quantizers write in its own domain."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from layouts import ArgumentError
from opspec import LeakyRelu, Sigmoid
from samebits.frontends.onnx.converters.reductions import average_pool, softmax
from samebits.frontends.onnx.registry import converter
from samebits.frontends.onnx.windows import why_not_auto_pad
from samebits.ir.steps import Value
from samebits.lowering.arithmetic import ADD, MULTIPLY
from samebits.lowering.blocks import blocks_of, gather_blocks, packed_table, packed_weights
from samebits.lowering.linear_codes import Coded, Coding, joined_codes, on_codes, scaled_product
from samebits.lowering.products import matrix_product
from samebits.lowering.tracer import Tracer

_converter = partial(converter, domain="com.microsoft")
_POOL = ("auto_pad", "ceil_mode", "channels_last", "count_include_pad", "kernel_shape", "pads", "strides")
_BITS = (2, 4, 8)


def _binary(
    expression: str,
    ops: Tracer,
    a: Value,
    a_scale: Value,
    a_zero: Value | None,
    b: Value,
    b_scale: Value,
    b_zero: Value | None,
    scale: Value,
    zero_point: Value | None = None,
) -> Value:
    operands = Coded(a, a_scale, a_zero), Coded(b, b_scale, b_zero)
    return on_codes(ops, partial(ops.elementwise, expression), operands, Coding(scale, zero_point))


_converter("QLinearAdd")(partial(_binary, ADD))
_converter("QLinearMul")(partial(_binary, MULTIPLY))


def _unary(function: Callable[..., Any]) -> Callable[..., Value]:
    """Makes a converter of `function(ops, floats, **attributes)`."""

    def convert(
        ops: Tracer,
        x: Value,
        x_scale: Value,
        x_zero: Value | None,
        scale: Value,
        zero_point: Value | None = None,
        **attributes: Any,
    ) -> Value:
        apply = partial(function, ops, **attributes)
        return on_codes(ops, apply, [Coded(x, x_scale, x_zero)], Coding(scale, zero_point))

    return convert


def _why_not_pool(attributes: Mapping[str, Any]) -> str | None:
    return "channels_last is not supported" if attributes.get("channels_last") else why_not_auto_pad(attributes)


@_converter("QLinearLeakyRelu", others=("alpha",))
@_unary
def leaky_relu(ops: Tracer, x: Value, alpha: float = 0.01) -> Any:
    return ops.reorder(x, post=LeakyRelu(alpha))


@_converter("QLinearSigmoid")
@_unary
def sigmoid(ops: Tracer, x: Value) -> Any:
    return ops.reorder(x, post=Sigmoid())


@_converter("QLinearAveragePool", refuses=_why_not_pool, others=_POOL)
@_unary
def pool(ops: Tracer, x: Value, channels_last: int = 0, **window: Any) -> Any:
    return average_pool(ops, x, **window)


@_converter("QLinearGlobalAveragePool", refuses=_why_not_pool, others=("channels_last",))
@_unary
def global_pool(ops: Tracer, x: Value, channels_last: int = 0) -> Any:
    return ops.reduce(x, "mean", range(2, x.rank), keepdims=True)


@_converter("QLinearSoftmax", others=("axis", "opset"))
@_unary
def linear_softmax(ops: Tracer, x: Value, opset: int, axis: int = -1) -> Any:
    """`opset` is an attribute: that of the Softmax which the node replaces."""
    return softmax(ops, x, opset=opset, axis=axis)


@_converter("QLinearWhere")
def where(
    ops: Tracer,
    condition: Value,
    yes: Value,
    yes_scale: Value,
    yes_zero: Value,
    no: Value,
    no_scale: Value,
    no_zero: Value,
    scale: Value,
    zero_point: Value,
) -> Value:
    operands = Coded(yes, yes_scale, yes_zero), Coded(no, no_scale, no_zero)
    return on_codes(ops, partial(ops.elementwise, "where(x0, x1, x2)", condition), operands, Coding(scale, zero_point))


@_converter("QLinearConcat")
def concat(ops: Tracer, scale: Value, zero_point: Value, *parts: Value, axis: int) -> Any:
    if not parts or len(parts) % 3:
        raise ArgumentError("each part must come with its scale and its zero point")
    operands = [Coded(*parts[start : start + 3]) for start in range(0, len(parts), 3)]
    return joined_codes(ops, operands, axis, Coding(scale, zero_point))


@_converter("QGemm")
def gemm(
    ops: Tracer,
    a: Value,
    a_scale: Value,
    a_zero: Value | None,
    b: Value,
    b_scale: Value,
    b_zero: Value | None = None,
    bias: Value | None = None,
    scale: Value | None = None,
    zero_point: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    left, right = Coded(a, a_scale, a_zero), Coded(b, b_scale, b_zero)
    result = None if scale is None else Coding(scale, zero_point)
    return scaled_product(ops, left, right, bias, alpha, result, transpose_a=bool(transA), transpose_b=bool(transB))


def _why_not_blocks(attributes: Mapping[str, Any]) -> str | None:
    size = attributes.get("block_size", 128)
    if attributes.get("bits", 4) not in _BITS:
        return f"{attributes['bits']} bits are not supported; use 2, 4 or 8"
    if size < 16 or size & (size - 1):
        return f"the block size {size} is not supported; use a power of two from 16"
    return "weights that are prepacked for a GPU are not supported" if attributes.get("weight_prepacked") else None


@_converter("MatMulNBits", refuses=_why_not_blocks)
def matmul_n_bits(
    ops: Tracer,
    a: Value,
    b: Value,
    scales: Value,
    zero_points: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Any:
    """`accuracy_level` only allows a coarser type for a, which is not used."""
    weights = packed_weights(ops, b, scales, zero_points, groups, (N, K), bits, block_size)
    return matrix_product(ops, a, weights, bias, transpose_b=True)


@_converter("GatherBlockQuantized", refuses=_why_not_blocks)
def gather_block_quantized(
    ops: Tracer,
    codes: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None = None,
    *,
    code_type: str | None,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Any:
    """A 4-bit tensor has a code in each element. In a tensor of u8, they are packed along the last axis."""
    if code_type is None:
        blocks = packed_table(ops, codes, scales, zero_points, bits, quantize_axis, block_size)
    else:
        blocks = blocks_of(ops, codes, scales, zero_points, quantize_axis, block_size)
    return gather_blocks(ops, blocks, indices, gather_axis, scales.dtype)
