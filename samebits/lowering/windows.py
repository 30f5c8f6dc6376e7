"""The pads of convolutions and pooling that follow from the size of the result."""

from collections.abc import Sequence
from typing import Any

Pads = list[tuple[int, int]]


def same_pads(
    sizes: Sequence[int], kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int], is_upper: bool
) -> Pads:
    """Those that give ceil(size / stride) outputs. The odd position is at the end if `is_upper`."""
    axes = zip(sizes, kernel, strides, dilations, strict=True)
    return [_split(max(0, (-(-n // s) - 1) * s + (k - 1) * d + 1 - n), is_upper) for n, k, s, d in axes]


def cropped_to(
    wanted: Sequence[int],
    sizes: Sequence[int],
    kernel: Sequence[int],
    geometry: dict[str, Any],
    is_upper: bool,
    lower_pads: Sequence[int] | None = None,
) -> dict[str, Any]:
    """The keywords of a `deconv`, with the pads and output padding that give a result of the wanted sizes."""
    extras = geometry["output_padding"]
    axes = zip(wanted, sizes, kernel, geometry["strides"], geometry["dilations"], extras, strict=True)
    totals = [(n - 1) * s + extra + (k - 1) * d + 1 - m for m, n, k, s, d, extra in axes]
    lowers = lower_pads or [_split(max(total, 0), is_upper)[0] for total in totals]
    uppers = [total - lower for total, lower in zip(totals, lowers, strict=True)]
    return geometry | {
        "pads": [(lower, max(upper, 0)) for lower, upper in zip(lowers, uppers, strict=True)],
        "output_padding": [extra + max(-upper, 0) for extra, upper in zip(extras, uppers, strict=True)],
    }


def _split(total: int, is_upper: bool) -> tuple[int, int]:
    smaller, larger = total // 2, total - total // 2
    return (smaller, larger) if is_upper else (larger, smaller)
