"""Resample: OpenVINO's Interpolate-11, with the options of ONNX Resize."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from layouts import ArgumentError, Layout
from layouts.arguments import PairsLike, integers, is_sequence, pairs
from layouts.dtypes import BYTES, FLOATS, INTEGERS, NUMPY, Array, integer_range
from opspec.backend import Backend, Padding, Post
from opspec.checks import distinct_axes, finite_f32, finite_f32s, flag, one_of, require_dtype
from opspec.op import Op, Problem, Result
from opspec.post import Clamp, Relu, RoundTo

PILLOW_MODES = ("bilinear_pillow", "bicubic_pillow")
MODES = ("nearest", "linear", "linear_onnx", "cubic", *PILLOW_MODES)
COORDINATES = (
    "half_pixel",
    "pytorch_half_pixel",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "align_corners",
    "half_pixel_symmetric",
    "tf_crop_and_resize",
)
ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "simple")
POLICIES = ("stretch", "not_larger", "not_smaller")
LONGEST_AXIS = 1 << 26  # up to here, an f64 quotient rounds to the same index as the exact fraction


class Stretch(NamedTuple):
    """What happens to one axis."""

    axis: int
    size: int  # of the input
    lower: int  # zeros before it
    n: int  # the length with the zeros on both sides
    m: int  # the length of the output
    scale: Fraction | float  # exact if it comes from `sizes`, else an f32
    roi: tuple[float, float]
    is_copied: bool  # output o is element o of the padded input


@dataclass(frozen=True)
class Resample(Op):
    """On each axis, output o has a source position c in the input with its `pads` of zeros. From `sizes`, c is an
    exact fraction rounded once to f64. From `scales`, it is computed in f32, left to right:

        half_pixel, pytorch_half_pixel   (o + 0.5) / s - 0.5; the second is 0 where m = 1
        asymmetric                       o / s
        tf_half_pixel_for_nn             (o + 0.5) / s
        align_corners                    o (n - 1) / (m - 1); 0 where m = 1
        half_pixel_symmetric             n / 2 * (1 - m / (s n)) + (o + 0.5) / s - 0.5
        tf_crop_and_resize (always f64)  o (end - start) (n - 1) / (m - 1) + start (n - 1); the middle where m = 1

    An axis with s = 1 and a whole `roi` is copied. With tf_crop_and_resize, a result is `extrapolation_value` if c
    is outside [0, n - 1] on any axis.

    nearest rounds c, clamps it to [0, n - 1] and copies that element.

    The other modes weigh taps, in f64. K is the tent max(0, 1 - t), of radius R = 1, or Keys' cubic, of radius 2:
    ((a + 2) t - (a + 3)) t t + 1 below 1, and (((t - 5) t + 8) t - 4) a below 2.

    - linear, linear_onnx, cubic: g = s on a shrinking axis with `antialias`, else 1. Tap i, from floor(c - R / g) + 1
      to floor(c + R / g), weighs K(g |c - i|). linear and `exclude_outside` drop the taps outside [0, n - 1];
      otherwise their weights are added, in ascending order, to the nearest tap inside.
    - Pillow modes: r = n / m, f = max(r, 1), z = (o + 0.5) r. Tap i, inside [0, n - 1] and from trunc(z - R f + 0.5)
      to before trunc(z + R f + 0.5), weighs K(|(i - z + 0.5) (1 / f)|).

    Weights are divided by the ascending sum of the taps' weights, unless that is 0, and rounded to f32. There is one
    pass for each axis, the last axis first, with f32 between them. A pass starts from +0 and takes its taps in
    ascending order as fma(weight, x, sum), leaving out those that weigh 0 or lie in the pads.

    Pillow modes on u8 round the f64 weights half away from zero to 22 fraction bits instead, and each pass stores
    clamp((2^21 + sum) >> 22, 0, 255).

    A result that reaches an integer dtype with nothing but Relu and Clamp on the way is first rounded to even.
    """

    name = "resample"
    implementation = "resample.resample"
    sizes: tuple[int, ...] | None = None
    scales: tuple[float, ...] | None = None
    axes: tuple[int, ...] | None = None
    mode: str = "nearest"
    coordinates: str = "half_pixel"
    rounding: str = "round_prefer_floor"
    antialias: bool = False
    cube_coeff: float | None = None
    pads: Any = None
    exclude_outside: bool = False
    roi: Any = None
    extrapolation_value: float = 0.0
    keep_aspect_ratio_policy: str = "stretch"
    floor_sizes: bool = False

    def __post_init__(self) -> None:
        if (self.sizes is None) == (self.scales is None):
            raise ArgumentError("give either sizes or scales, and not both")
        sizes = None if self.sizes is None else integers(self.sizes, "sizes", 0)
        scales = None if self.scales is None else finite_f32s(self.scales, "scales")
        if scales and min(scales) <= 0:
            raise ArgumentError(f"scales must be above 0, not {list(scales)}")
        count = len(sizes or scales or ())
        axes = tuple(range(-count, 0)) if self.axes is None else integers(self.axes, "axes")
        if len(axes) != count:
            given = "scales" if sizes is None else "sizes"
            raise ArgumentError(f"{given} has {count} entries but axes has {len(axes)}; give one for each axis")
        mode = one_of(self.mode, MODES, "mode")
        default_coeff = -0.5 if mode in PILLOW_MODES else -0.75
        cube_coeff = default_coeff if self.cube_coeff is None else finite_f32(self.cube_coeff, "cube_coeff")
        if not -2 <= cube_coeff <= 1:
            raise ArgumentError(f"cube_coeff must be from -2 to 1, not {cube_coeff}; -0.75 and -0.5 are usual")
        self._store(
            sizes=sizes,
            scales=scales,
            axes=axes,
            coordinates=one_of(self.coordinates, COORDINATES, "coordinates"),
            rounding=one_of(self.rounding, ROUNDINGS, "rounding"),
            antialias=flag(self.antialias, "antialias"),
            cube_coeff=cube_coeff,
            pads=pairs(self.pads, count, "pads"),
            exclude_outside=flag(self.exclude_outside, "exclude_outside"),
            extrapolation_value=_any_f32(self.extrapolation_value, "extrapolation_value"),
            keep_aspect_ratio_policy=one_of(self.keep_aspect_ratio_policy, POLICIES, "keep_aspect_ratio_policy"),
            floor_sizes=flag(self.floor_sizes, "floor_sizes"),
        )
        if sizes is None and self.keep_aspect_ratio_policy != "stretch":
            raise ArgumentError("keep_aspect_ratio_policy needs sizes; with scales, leave it out")
        self._store(roi=self._checked_roi(count))

    def results(self, inputs: Sequence[Layout]) -> tuple[Result, ...]:
        (x,) = inputs
        shape, stretches = list(x.shape), self.stretches(x)
        if self.blends(x):
            require_dtype(x, FLOATS + BYTES, "x")
        if x.dtype in INTEGERS and not math.isfinite(self.extrapolation_value):
            raise ArgumentError(f"extrapolation_value is {self.extrapolation_value}, which {x.dtype} cannot hold")
        for stretch in stretches:
            shape[stretch.axis] = stretch.m
        return (Result(tuple(shape), x.dtype),)

    def stretches(self, x: Layout) -> list[Stretch]:
        """The axes that change, in the order of the passes."""
        if len(self.pads) > x.rank:
            raise ArgumentError(f"{len(self.pads)} axes are to be resampled but x has {x.rank}; give fewer")
        axes = distinct_axes(self.axes, x.rank)
        lengths = [lower + x.shape[axis] + upper for axis, (lower, upper) in zip(axes, self.pads, strict=True)]
        changed = []
        for index, (axis, n, (m, scale)) in enumerate(zip(axes, lengths, self._targets(lengths), strict=True)):
            roi = self.roi[index] if self.roi else (0.0, 1.0)
            is_copied = n == m if self.mode in PILLOW_MODES else n == m and scale == 1 and roi == (0, 1)
            if is_copied and n == x.shape[axis]:
                continue
            if m and not x.shape[axis]:
                raise ArgumentError(f"axis {axis} is empty, so it cannot become {m} long; give x some elements")
            if max(n, m) > LONGEST_AXIS:
                raise ArgumentError(
                    f"axis {axis} goes from {n} to {m} elements, too large to allocate weights for; "
                    f"keep a resampled axis within {LONGEST_AXIS}"
                )
            if m > 2 * n * scale:  # only the 1e-6 of `_scaled` can do this, and a filter would dwarf the axis
                raise ArgumentError(f"a scale of {scale:.3g} is too small for axis {axis} of length {n}; give sizes")
            changed.append(Stretch(axis, x.shape[axis], self.pads[index][0], n, m, scale, roi, is_copied))
        return sorted(changed, reverse=True)

    def blends(self, x: Layout) -> bool:
        """Whether there are passes, or only copies."""
        return self.mode != "nearest" and not all(stretch.is_copied for stretch in self.stretches(x))

    def is_fixed_point(self, x: Layout) -> bool:
        return self.mode in PILLOW_MODES and x.dtype == "u8"

    def extrapolated(self, dtype: str) -> Array:
        """`extrapolation_value` as an element of a tensor."""
        value: float = self.extrapolation_value
        if dtype in INTEGERS:
            low, high = integer_range(dtype)
            value = min(max(round(value), low), high)
        with np.errstate(over="ignore"):
            return np.array([value], NUMPY[dtype])

    def _targets(self, lengths: Sequence[int]) -> list[tuple[int, Fraction | float]]:
        """(m, s) for each axis."""
        if self.sizes is None:
            return [(self._scaled(n, scale), scale) for n, scale in zip(lengths, self.scales or (), strict=True)]
        ratios = [Fraction(m, max(n, 1)) for n, m in zip(lengths, self.sizes, strict=True)]
        if self.keep_aspect_ratio_policy == "stretch" or not ratios:
            return list(zip(self.sizes, ratios, strict=True))
        common = min(ratios) if self.keep_aspect_ratio_policy == "not_larger" else max(ratios)
        return [(math.floor(common * n + Fraction(1, 2)), common) for n in lengths]

    def _scaled(self, n: int, scale: float) -> int:
        exact = n * Fraction(scale)
        if exact.denominator == 1 or n > LONGEST_AXIS or exact > LONGEST_AXIS:
            return int(exact)
        return int(np.float32(n) * (np.float32(scale) + np.float32(0 if self.floor_sizes else 1e-6)))

    def _checked_roi(self, count: int) -> tuple[tuple[float, ...], ...] | None:
        crops = self.coordinates == "tf_crop_and_resize"
        if crops and self.mode in PILLOW_MODES:
            raise ArgumentError(f"{self.mode} has coordinates of its own and cannot crop; use linear or cubic")
        if crops != (self.roi is not None):
            raise ArgumentError("roi and coordinates='tf_crop_and_resize' need each other; give both or neither")
        if not crops:
            return None
        roi = tuple(finite_f32s(entry, "roi") for entry in (self.roi if is_sequence(self.roi) else [self.roi]))
        if [len(entry) for entry in roi] != [2] * count:
            raise ArgumentError(f"roi must be {count} (start, end) pairs, one for each axis, not {self.roi!r}")
        return roi


def rounds_to_even(problem: Problem[Resample]) -> bool:
    """Whether results are rounded to whole numbers before the post-ops."""
    for step in problem.post:
        if not isinstance(step, (Relu, Clamp)):
            return isinstance(step, RoundTo) and step.dtype in INTEGERS
    return problem.output.dtype in INTEGERS


def _any_f32(value: Any, argument: str) -> float:
    if isinstance(value, (float, np.floating)) and not math.isfinite(value):
        return math.nan if math.isnan(value) else float(value)  # always the same NaN, so that equal ops are equal
    return finite_f32(value, argument)


def resample(
    backend: Backend,
    x: Any,
    *,
    sizes: int | Sequence[int] | None = None,
    scales: float | Sequence[float] | None = None,
    axes: int | Sequence[int] | None = None,
    mode: str = "nearest",
    coordinates: str = "half_pixel",
    rounding: str = "round_prefer_floor",
    antialias: bool = False,
    cube_coeff: float | None = None,
    pads: PairsLike | None = None,
    exclude_outside: bool = False,
    roi: Sequence[Sequence[float]] | None = None,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    floor_sizes: bool = False,
    format: str | None = None,
    dtype: Any = None,
    padding: Padding = None,
    post: Post = None,
    out: Any = None,
) -> Any:
    """Resizes x along `axes`, by default the last len(sizes) or len(scales) of them.

    `roi` is one (start, end) pair per axis. `floor_sizes` makes a length floor(n * scale), as in ONNX.
    """
    interpolate = (sizes, scales, axes, mode, coordinates, rounding, antialias, cube_coeff, pads)
    onnx = (exclude_outside, roi, extrapolation_value, keep_aspect_ratio_policy, floor_sizes)
    return backend.call(Resample, interpolate + onnx, (x,), format, dtype, padding, post, out)
