"""The attributes that convolutions and pooling share."""

from collections.abc import Sequence
from typing import Any, Literal

from layouts import ArgumentError
from layouts.arguments import integers
from samebits.frontends.openvino.registry import Ints
from samebits.lowering.windows import same_pads

AutoPad = Literal["explicit", "notset", "valid", "same_upper", "same_lower"]


def window_keywords(
    sizes: Sequence[int], kernel: Ints, strides: Ints, dilations: Ints, pads: tuple[Ints, Ints], auto_pad: AutoPad
) -> dict[str, Any]:
    """`strides`, `dilations` and `pads` for a window that slides over axes of these sizes."""
    count = len(sizes)
    strides, dilations = integers(strides or [1] * count, "strides", 1), dilations or [1] * count
    lower, upper = (each if each and auto_pad in ("explicit", "notset") else [0] * count for each in pads)
    if not len(kernel) == len(strides) == len(dilations) == len(lower) == len(upper) == count:
        raise ArgumentError(f"the kernel, strides, dilations and pads must each describe {count} spatial axes")
    pairs = list(zip(lower, upper, strict=True))
    if auto_pad.startswith("same"):
        pairs = same_pads(sizes, kernel, strides, dilations, auto_pad == "same_upper")
    return {"strides": strides, "dilations": dilations, "pads": pairs}
