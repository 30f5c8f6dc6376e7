"""Convolutions, and their integer forms."""

from typing import Any

from layouts import ArgumentError
from samebits.frontends.onnx.registry import Ints, converter
from samebits.frontends.onnx.windows import WINDOW, why_not_auto_pad, window_keywords
from samebits.ir.steps import Value
from samebits.lowering.dynamic_quantization import is_dynamic
from samebits.lowering.integer_products import integer_conv, requantized
from samebits.lowering.products import convolve
from samebits.lowering.quantization import requantizing, zero_points
from samebits.lowering.tracer import Tracer
from samebits.lowering.windows import cropped_to

_ATTRIBUTES = (*WINDOW, "group")


@converter("Conv", refuses=why_not_auto_pad, others=_ATTRIBUTES)
def conv(ops: Tracer, x: Value, weights: Value, bias: Value | None = None, **attributes: Any) -> Any:
    return convolve(ops, x, weights, bias, **_geometry(x, weights, **attributes))


@converter("ConvTranspose", refuses=why_not_auto_pad, others=_ATTRIBUTES)
def conv_transpose(
    ops: Tracer,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    output_padding: Ints = None,
    output_shape: Ints = None,
    **attributes: Any,
) -> Any:
    keywords = _geometry(x, weights, auto_pad="NOTSET" if auto_pad in ("", "NOTSET") else "VALID", **attributes)
    sizes = x.shape[2:]
    extras = list(output_padding or [0] * len(sizes))
    if len(extras) != len(sizes) or len(output_shape or sizes) not in (len(sizes), x.rank):
        raise ArgumentError(f"output_padding and output_shape must each describe {len(sizes)} spatial axes")
    keywords["output_padding"] = extras
    if output_shape or auto_pad.startswith("SAME"):
        same = [n * s for n, s in zip(sizes, keywords["strides"], strict=True)]
        wanted = output_shape[-len(sizes) :] if output_shape else same
        keywords = cropped_to(wanted, sizes, weights.shape[2:], keywords, auto_pad == "SAME_UPPER")
    return convolve(ops, x, weights, bias, transposed=True, **keywords)


@converter("ConvInteger", refuses=why_not_auto_pad, others=_ATTRIBUTES)
def conv_integer(
    ops: Tracer, x: Value, w: Value, x_zero: Value | None = None, w_zero: Value | None = None, **attributes: Any
) -> Any:
    return integer_conv(ops, x, w, x_zero, w_zero, **_geometry(x, w, **attributes))


@converter("QLinearConv", refuses=why_not_auto_pad, others=_ATTRIBUTES)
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
    if is_dynamic(ops, x_scale, x_zero, w_scale, w_zero, scale, zero_point):
        sums = integer_conv(ops, x, w, x_zero, w_zero, **_geometry(x, w, **attributes))
        return requantized(ops, sums, bias, (x_scale, w_scale, scale), zero_point, 1)
    post = requantizing(ops, x_scale, w_scale, scale, zero_point)
    return ops.conv(x, w, bias, post=post, **zero_points(ops, x_zero, w_zero), **_geometry(x, w, **attributes))


def _geometry(x: Value, weights: Value, group: int = 1, **window: Any) -> dict[str, Any]:
    return window_keywords(x.shape[2:], weights.shape[2:], **window) | {"groups": group}
