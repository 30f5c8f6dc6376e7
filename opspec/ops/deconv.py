"""Deconvolution, also known as transposed convolution."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from layouts import ArgumentError, Layout
from layouts.arguments import PairsLike
from opspec.backend import Backend, Padding, Post
from opspec.ops.conv import Conv, Ints, Sweep, Window, per_axis, steps
from opspec.ops.epilogue import epilogue_operands


@dataclass(frozen=True)
class Deconv(Conv):
    """As `Conv`, with weights [Cin, Cout / groups, ...]: input i and tap t add to output
    i * stride + t * dilation - lower pad.

    An output's sum runs over just those taps for which i is a whole number, still in row-major order. Where that i
    lies outside x, it is a padded position.
    """

    name = "deconv"
    implementation = "conv.conv"
    output_padding: Ints = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._store(output_padding=steps(self.output_padding, "output_padding", 0))

    def output_features(self, x: Layout, weights: Layout) -> int:
        if weights.shape[0] != x.shape[1] or x.shape[1] % self.groups:
            raise ArgumentError(
                f"weights has shape {list(weights.shape)} for {x.shape[1]} input features and groups={self.groups}; "
                "give [input features, output features / groups, ...], with both counts multiples of groups"
            )
        return weights.shape[1] * self.groups

    def output_sizes(self, windows: Sequence[Window]) -> list[int]:
        extras = per_axis(self.output_padding, len(windows), "output_padding")
        sizes = []
        for axis, (w, extra) in enumerate(zip(windows, extras, strict=True), 2):
            sizes.append((w.size - 1) * w.stride + w.reach + extra - w.lower - w.upper)
            if w.size == 0 or sizes[-1] < 1:
                raise ArgumentError(f"nothing is left of the output on axis {axis}; use a larger input or fewer pads")
        return sizes

    def sweeps(self, window: Window, outputs: int) -> list[Sweep]:
        """One for each stride phase. A phase that no tap falls on has none."""
        stride, common = window.stride, math.gcd(window.stride, window.dilation)
        tap_step = stride // common
        first_taps = {(t * window.dilation - window.lower) % stride: t for t in range(min(tap_step, window.kernel))}
        sweeps = []
        for phase in range(min(stride, outputs)):
            tap = first_taps.get(phase)
            sweeps.append(
                Sweep(
                    outputs=len(range(phase, outputs, stride)),
                    taps=0 if tap is None else len(range(tap, window.kernel, tap_step)),
                    origin=0 if tap is None else (phase + window.lower - tap * window.dilation) // stride,
                    dilation=-window.dilation // common,
                    first_output=phase,
                    output_step=stride,
                    first_tap=tap or 0,
                    tap_step=tap_step,
                )
            )
        return sweeps

    def most_taps(self, window: Window) -> int:
        return len(range(0, window.kernel, window.stride // math.gcd(window.stride, window.dilation)))


def deconv(
    backend: Backend,
    x: Any,
    weights: Any,
    bias: Any = None,
    *,
    strides: Ints = 1,
    pads: PairsLike = 0,
    dilations: Ints = 1,
    groups: int = 1,
    output_padding: Ints = 0,
    zero_point: int = 0,
    weight_zero_point: Ints = 0,
    accumulate: str = "fma",
    residual: Any = None,
    residual_at: int | None = None,
    residual_scale: float = 1.0,
    residual_zero_point: int = 0,
    format: str | None = None,
    dtype: Any = None,
    padding: Padding = None,
    post: Post = None,
    out: Any = None,
) -> Any:
    """The transpose of `conv`, with weights [Cin, Cout / groups, ...]. `output_padding` lengthens each axis's end."""
    last, position = epilogue_operands("deconv", bias, residual, residual_at, post)
    of_sums = (strides, pads, dilations, groups, zero_point, weight_zero_point, accumulate)
    parameters = (*of_sums, position, residual_scale, residual_zero_point, output_padding)
    return backend.call(Deconv, parameters, (x, weights, *last), format, dtype, padding, post, out)
