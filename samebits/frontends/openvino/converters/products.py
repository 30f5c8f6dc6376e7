"""Products. The last input of a convolution or MatMul is the constant of the Add behind it, if there is one."""

from collections.abc import Callable
from functools import partial
from typing import Any

from layouts import ArgumentError
from samebits.frontends.openvino.registry import Ints, converter, numbers
from samebits.frontends.openvino.windows import AutoPad, window_keywords
from samebits.ir.steps import Value
from samebits.lowering.arithmetic import add
from samebits.lowering.coded_products import coded_matrix_product, grouped_convolution
from samebits.lowering.einsum import einsum, why_not_equation
from samebits.lowering.tracer import Tracer
from samebits.lowering.windows import cropped_to


def _convolution(
    is_grouped: bool,
    ops: Tracer,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    strides: Ints = (),
    dilations: Ints = (),
    pads_begin: Ints = (),
    pads_end: Ints = (),
    auto_pad: AutoPad = "explicit",
) -> Any:
    weights = _in_groups(ops, x, weights, is_grouped)
    geometry = window_keywords(x.shape[2:], weights.shape[3:], strides, dilations, (pads_begin, pads_end), auto_pad)
    product = partial(grouped_convolution, ops, x, weights, transposed=False, **geometry)
    return _biased(ops, product, bias, (weights.shape[0] * weights.shape[1], *[1] * (x.rank - 2)), x.rank)


def _backprop_data(
    is_grouped: bool,
    ops: Tracer,
    x: Value,
    weights: Value,
    output_shape: Value | None = None,
    bias: Value | None = None,
    *,
    strides: Ints = (),
    dilations: Ints = (),
    pads_begin: Ints = (),
    pads_end: Ints = (),
    auto_pad: AutoPad = "explicit",
    output_padding: Ints = (),
) -> Any:
    """`auto_pad` crops only to an `output_shape`, and unlike ONNX's, "same_upper" crops more at the start.

    With explicit pads, that shape decides the upper ones.
    """
    weights, sizes, wanted = _in_groups(ops, x, weights, is_grouped), x.shape[2:], numbers(ops, output_shape)
    is_same, kernel = auto_pad.startswith("same"), weights.shape[3:]
    geometry = window_keywords(
        sizes, kernel, strides, dilations, (pads_begin, pads_end), "valid" if is_same else auto_pad
    )
    geometry["output_padding"] = list(output_padding or [0] * len(sizes))
    if len(geometry["output_padding"]) != len(sizes) or len(wanted or sizes) != len(sizes):
        raise ArgumentError(f"output_padding and the output's shape must each describe {len(sizes)} spatial axes")
    if wanted:
        lowers = None if is_same else [lower for lower, _ in geometry["pads"]]
        geometry = cropped_to(wanted, sizes, kernel, geometry, auto_pad == "same_lower", lowers)
    product = partial(grouped_convolution, ops, x, weights, transposed=True, **geometry)
    return _biased(ops, product, bias, (weights.shape[0] * weights.shape[2], *[1] * (x.rank - 2)), x.rank)


for _prefix in ("", "Group"):
    converter(f"{_prefix}Convolution", 1)(partial(_convolution, bool(_prefix)))
    converter(f"{_prefix}ConvolutionBackpropData", 1)(partial(_backprop_data, bool(_prefix)))


@converter("MatMul", 1)
def matmul(
    ops: Tracer, a: Value, b: Value, bias: Value | None = None, *, transpose_a: bool = False, transpose_b: bool = False
) -> Any:
    """A vector is never transposed."""
    transpose_a, transpose_b = transpose_a and a.rank > 1, transpose_b and b.rank > 1
    product = partial(coded_matrix_product, ops, a, b, transpose_a=transpose_a, transpose_b=transpose_b)
    if min(a.rank, b.rank) < 2:
        return product(None) if bias is None else add(ops, product(None), bias)
    return _biased(ops, product, bias, (b.shape[-1 - transpose_b],), max(a.rank, b.rank))


@converter("Einsum", 7)
def einsum_(ops: Tracer, first: Value, *rest: Value, equation: str) -> Any:
    if reason := why_not_equation(equation):
        raise ArgumentError(reason)
    return einsum(ops, equation, [first, *rest])


def _in_groups(ops: Tracer, x: Value, weights: Value, is_grouped: bool) -> Value:
    if x.rank < 3 or weights.rank != x.rank + is_grouped:
        raise ArgumentError(f"x needs at least 3 axes, and the weights {'one more' if is_grouped else 'as many'}")
    return weights if is_grouped else ops.reshape(weights, (1, *weights.shape))


def _biased(
    ops: Tracer, product: Callable[[Value | None], Value], bias: Value | None, shape: tuple[int, ...], rank: int
) -> Any:
    """A constant of that shape, but for leading ones, is the bias of a result of that rank. Any other is just added."""
    if bias is None:
        return product(None)
    if bias.rank <= rank and bias.shape == (1,) * (bias.rank - len(shape)) + shape:
        return product(ops.reshape(bias, shape[:1]))
    return add(ops, product(None), bias)
