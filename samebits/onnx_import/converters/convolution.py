"""Conv and ConvTranspose. Behind DequantizeLinear, each means the exact integer op and then an f32 scale and bias."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from layouts import ArgumentError
from opspec import Affine
from samebits.onnx_import.converters.quantization import codes_of, known_floats
from samebits.onnx_import.registry import converter
from samebits.steps import Value
from samebits.tracer import Tracer

Ints = Sequence[int] | None

_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def why_not_auto_pad(attributes: Mapping[str, Any]) -> str | None:
    auto_pad = attributes.get("auto_pad", "NOTSET")
    return None if auto_pad in _AUTO_PADS else f"auto_pad {auto_pad!r} is not one of {', '.join(_AUTO_PADS)}"


def window_keywords(
    sizes: Sequence[int], kernel: Sequence[int], auto_pad: str, pads: Ints, strides: Ints, dilations: Ints
) -> dict[str, Any]:
    """`strides`, `dilations` and `pads` for a window that slides over axes of these sizes, from ONNX's attributes."""
    count = len(sizes)
    strides, dilations, pads = strides or [1] * count, dilations or [1] * count, pads or [0] * 2 * count
    if not len(kernel) == len(strides) == len(dilations) == len(pads) / 2 == count:
        raise ArgumentError(f"the kernel, strides, dilations and pads must each describe {count} spatial axes")
    pairs = list(zip(pads[:count], pads[count:], strict=True)) if auto_pad == "NOTSET" else [(0, 0)] * count
    if auto_pad.startswith("SAME"):
        axes = zip(sizes, kernel, strides, dilations, strict=True)
        pairs = [_split(max(0, (-(-n // s) - 1) * s + (k - 1) * d + 1 - n), auto_pad) for n, k, s, d in axes]
    return {"strides": strides, "dilations": dilations, "pads": pairs}


def _split(total: int, auto_pad: str) -> tuple[int, int]:
    smaller, larger = total // 2, total - total // 2
    return (smaller, larger) if auto_pad == "SAME_UPPER" else (larger, smaller)


@converter("Conv", refuses=why_not_auto_pad)
def conv(
    ops: Tracer,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Any:
    keywords = window_keywords(x.shape[2:], _kernel(weights, kernel_shape), auto_pad, pads, strides, dilations)
    return _convolve(ops, ops.conv, x, weights, bias, 0, keywords | {"groups": group})


@converter("ConvTranspose", refuses=why_not_auto_pad)
def conv_transpose(
    ops: Tracer,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Any:
    sizes, kernel = x.shape[2:], _kernel(weights, kernel_shape)
    keywords = window_keywords(sizes, kernel, auto_pad if auto_pad == "NOTSET" else "VALID", pads, strides, dilations)
    extras = list(output_padding or [0] * len(sizes))
    if output_shape or auto_pad.startswith("SAME"):
        axes = zip(sizes, kernel, keywords["strides"], keywords["dilations"], strict=True)
        for axis, (n, k, s, d) in enumerate(axes):
            wanted = output_shape[axis - len(sizes)] if output_shape else n * s
            total = (n - 1) * s + extras[axis] + (k - 1) * d + 1 - wanted
            keywords["pads"][axis] = _split(max(total, 0), auto_pad)
            extras[axis] += max(-total, 0)
    return _convolve(ops, ops.deconv, x, weights, bias, 1, keywords | {"groups": group, "output_padding": extras})


def _kernel(weights: Value, kernel_shape: Ints) -> tuple[int, ...]:
    if kernel_shape and tuple(kernel_shape) != weights.shape[2:]:
        raise ArgumentError(f"kernel_shape is {list(kernel_shape)}, but the weights have {list(weights.shape[2:])}")
    return weights.shape[2:]


def _convolve(
    ops: Tracer,
    function: Callable[..., Any],
    x: Value,
    weights: Value,
    bias: Value | None,
    output_axis: int,
    keywords: dict[str, Any],
) -> Any:
    source, kernel = codes_of(x), codes_of(weights, output_axis)
    if source is None or kernel is None:
        return function(x, weights, bias, accumulate=ops.accumulate_for(x), **keywords)
    scales, zeros = kernel.scale, kernel.zero_point
    if output_axis == 1:  # every group has the same columns of the weights
        scales, zeros = (np.tile(each, keywords["groups"]) if each.size > 1 else each for each in (scales, zeros))
    return function(
        source.codes,
        kernel.codes,
        zero_point=source.zero_point.item(),
        weight_zero_point=zeros.tolist() if zeros.any() else 0,
        post=Affine(source.scale * scales, 0 if bias is None else known_floats(ops, bias)),
        dtype=x.dtype,
        **keywords,
    )
