"""The attributes that convolutions and pooling share."""

from collections.abc import Mapping, Sequence
from typing import Any

from layouts import ArgumentError
from layouts.arguments import integers
from samebits.frontends.onnx.registry import Ints
from samebits.lowering.windows import same_pads

WINDOW = ("auto_pad", "dilations", "kernel_shape", "pads", "strides")

_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def why_not_auto_pad(attributes: Mapping[str, Any]) -> str | None:
    auto_pad = attributes.get("auto_pad") or "NOTSET"
    return None if auto_pad in _AUTO_PADS else f"auto_pad {auto_pad!r} is not one of {', '.join(_AUTO_PADS)}"


def window_keywords(
    sizes: Sequence[int],
    kernel: Sequence[int],
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> dict[str, Any]:
    """`strides`, `dilations` and `pads` for a window that slides over axes of these sizes, from ONNX's attributes."""
    if kernel_shape and tuple(kernel_shape) != tuple(kernel):
        raise ArgumentError(f"kernel_shape is {list(kernel_shape)}, but the weights have {list(kernel)}")
    count, auto_pad = len(sizes), auto_pad or "NOTSET"
    strides = integers(strides or [1] * count, "strides", 1)
    dilations, pads = dilations or [1] * count, pads or [0] * 2 * count
    if not len(kernel) == len(strides) == len(dilations) == len(pads) / 2 == count:
        raise ArgumentError(f"the kernel, strides, dilations and pads must each describe {count} spatial axes")
    pairs = list(zip(pads[:count], pads[count:], strict=True)) if auto_pad == "NOTSET" else [(0, 0)] * count
    if auto_pad.startswith("SAME"):
        pairs = same_pads(sizes, kernel, strides, dilations, auto_pad == "SAME_UPPER")
    return {"strides": strides, "dilations": dilations, "pads": pairs}
