"""Convolution, and all that deconvolution shares with it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from layouts import ArgumentError, ArgumentTypeError, Layout
from layouts.arguments import PairsLike, integer, integers, is_sequence, pairs
from layouts.dtypes import BYTES, FLOATS, integer_range
from opspec.backend import Backend, Padding, Post
from opspec.checks import finite_f32, one_of, require_dtype
from opspec.compressed import CODE_RANGES
from opspec.op import Op, Result
from opspec.ops.epilogue import EpilogueForm, epilogue_operands
from opspec.post import Dequantize

ACCUMULATE_MODES = ("fma", "hopper")
FEATURE_BLOCK = 16
LARGEST_STEP = 1 << 30  # of a stride, a dilation or a pad: their products with an index stay inside 64 bits

Ints = int | Sequence[int]


class Sweep(NamedTuple):
    """Along one axis, the outputs that share a list of taps.

    For j < outputs and u < taps, output `first_output + j * output_step` takes input `origin + j * stride +
    u * dilation` times the weight at `first_tap + u * tap_step`. An input outside the tensor is a padded position.
    """

    outputs: int
    taps: int
    origin: int = 0
    stride: int = 1
    dilation: int = 1  # negative in a deconvolution
    first_output: int = 0
    output_step: int = 1
    first_tap: int = 0
    tap_step: int = 1


class Window(NamedTuple):
    """One spatial axis of a convolution."""

    size: int
    kernel: int
    stride: int
    dilation: int
    lower: int
    upper: int

    @property
    def reach(self) -> int:
        """The length of the dilated kernel."""
        return (self.kernel - 1) * self.dilation + 1


@dataclass(frozen=True)
class Conv(Op):
    """y = post(sum + bias) for x [B, Cin, ...] and weights [Cout, Cin / groups, ...], with 1 to 3 spatial axes.

    Output o and tap t read input o * stride + t * dilation - lower pad.

    8-bit input: the sum of (x - zero_point) * (w - weight_zero_point) is exact, and padded positions add nothing. An
    i32 bias is added in i32; kernels wrap, which `opspec.overflows` refuses. If nothing else follows, an integer
    output saturates; otherwise the sum is rounded to f32 first.

    Floats: k runs over blocks of 16 input features of the group, then the taps in row-major order, then the features
    of the block. A padded position is a zero that is multiplied like any other value, and a short last block is
    filled with zeros on both sides. From c = 0, "fma" takes c = fma(x, w, c) for each k, and "hopper" takes one step
    for each block and tap:

    1. A product's exponent is exp(x) + exp(w), where exp(v) = floor(log2 |v|), but at least -14 for f16 and -126
       for bf16 and for c. E is the largest exponent among the non-zero products and a non-zero c, but at least -133.
    2. The 16 exact products and c are truncated toward zero to multiples of 2^(E - 25), and added exactly.
    3. That is truncated toward zero to f32; from 2^128 up it is infinite. Infinite and NaN terms add as in IEEE.

    A zero sum is +0. A float bias is added to the sum in f32.

    Unless `residual_at` is None, the last input has the output's shape, and is added in f32 after that many post-ops.
    An 8-bit one holds codes: the addend is (code - residual_zero_point) * residual_scale, rounded to f32.
    """

    name = "conv"
    implementation = "conv.conv"
    input_names = ("x", "weights", "bias or residual", "residual")
    f32_inputs = ("bias or residual",)
    cost_class = "compute"
    strides: Ints = 1
    pads: PairsLike = 0
    dilations: Ints = 1
    groups: int = 1
    zero_point: int = 0
    weight_zero_point: Ints = 0
    accumulate: str = "fma"
    residual_at: int | None = None
    residual_scale: float = 1.0
    residual_zero_point: int = 0

    def __post_init__(self) -> None:
        pads: Any = 0 if self.pads is None else self.pads
        self._store(
            strides=steps(self.strides, "strides", 1),
            pads=pairs(pads, len(pads), "pads") if is_sequence(pads) else integer(pads, "pads", 0),
            dilations=steps(self.dilations, "dilations", 1),
            groups=integer(self.groups, "groups", 1),
            zero_point=integer(self.zero_point, "zero_point"),
            weight_zero_point=integers(self.weight_zero_point, "weight_zero_point"),
            accumulate=one_of(self.accumulate, ACCUMULATE_MODES, "accumulate"),
            residual_at=None if self.residual_at is None else integer(self.residual_at, "residual_at", 0),
            residual_scale=finite_f32(self.residual_scale, "residual_scale"),
            residual_zero_point=integer(self.residual_zero_point, "residual_zero_point"),
        )
        if self.residual_scale <= 0:
            raise ArgumentError(f"residual_scale must be above 0 in f32, not {self.residual_scale}")

    @classmethod
    def operand_arguments(cls) -> tuple[str, ...]:
        return ("x", "weights", "bias", "residual")

    def results(self, inputs: Sequence[Layout]) -> tuple[Result, ...]:
        if not 2 <= len(inputs) - (self.residual_at is not None) <= 3:
            raise ArgumentError("give x, weights, optionally a bias, and a residual just if residual_at is set")
        x, weights = inputs[:2]
        self._check_dtypes(x, weights)
        if x.rank not in (3, 4, 5) or weights.rank != x.rank:
            raise ArgumentError(
                f"x has shape {list(x.shape)} and weights {list(weights.shape)}; "
                "give each two leading axes and the same 1 to 3 spatial ones"
            )
        if 0 in weights.shape[2:]:
            raise ArgumentError(f"weights has shape {list(weights.shape)}; a kernel needs at least one tap")
        features, windows = self.output_features(x, weights), self.windows(x, weights)
        shape = (x.shape[0], features, *self.output_sizes(windows))
        self._check_zero_points(x, weights, features)
        self._check_residual_codes(self.residual_of(inputs))
        epilogue = self.epilogue(inputs)
        dtype = epilogue.checked_dtype(x.dtype, shape)
        if (bias := epilogue.bias) is not None and bias.shape != (features,):
            raise ArgumentError(f"bias has shape {list(bias.shape)}; give one value per feature: [{features}]")
        return (Result(shape, dtype),)

    def epilogue(self, inputs: Sequence[Layout]) -> EpilogueForm:
        residual = self.residual_of(inputs)
        has_codes = residual is not None and residual.dtype in BYTES
        decoding = Dequantize(self.residual_scale, self.residual_zero_point) if has_codes else None
        return EpilogueForm(inputs[0].dtype in BYTES, self.bias_of(inputs), residual, self.residual_at, decoding)

    def bias_of(self, inputs: Sequence[Layout]) -> Layout | None:
        return inputs[2] if len(inputs) - (self.residual_at is not None) == 3 else None

    def residual_of(self, inputs: Sequence[Layout]) -> Layout | None:
        return None if self.residual_at is None else inputs[-1]

    def windows(self, x: Layout, weights: Layout) -> list[Window]:
        count = x.rank - 2
        pads = pairs(self.pads, count, "pads")
        steps([side for pair in pads for side in pair], "pads", 0)
        strides, dilations = per_axis(self.strides, count, "strides"), per_axis(self.dilations, count, "dilations")
        sides = zip(x.shape[2:], weights.shape[2:], strides, dilations, pads, strict=True)
        return [Window(size, kernel, stride, dilation, *pad) for size, kernel, stride, dilation, pad in sides]

    def output_features(self, x: Layout, weights: Layout) -> int:
        if weights.shape[0] % self.groups or weights.shape[1] * self.groups != x.shape[1]:
            raise ArgumentError(
                f"weights has shape {list(weights.shape)} for {x.shape[1]} input features and groups={self.groups}; "
                "give [output features, input features / groups, ...], with both counts multiples of groups"
            )
        return weights.shape[0]

    def output_sizes(self, windows: Sequence[Window]) -> list[int]:
        for axis, w in enumerate(windows, 2):
            if w.lower + w.size + w.upper < w.reach:
                raise ArgumentError(
                    f"on axis {axis} the kernel spans {w.reach} positions, but x with its pads has only "
                    f"{w.lower + w.size + w.upper}; use a larger input or more pads"
                )
        return [(w.lower + w.size + w.upper - w.reach) // w.stride + 1 for w in windows]

    def sweeps(self, window: Window, outputs: int) -> list[Sweep]:
        """Together they hold each output of the axis once."""
        return [Sweep(outputs, window.kernel, -window.lower, window.stride, window.dilation)]

    def most_taps(self, window: Window) -> int:
        """Of any sweep."""
        return window.kernel

    def _check_dtypes(self, x: Layout, weights: Layout) -> None:
        require_dtype(x, FLOATS + BYTES, "x")
        require_dtype(weights, FLOATS if x.dtype in FLOATS else BYTES, f"with {x.dtype} input, weights")
        check_accumulate(self.accumulate, x.dtype, weights.dtype, "x and weights")

    def _check_residual_codes(self, residual: Layout | None) -> None:
        if residual is not None and residual.dtype in BYTES:
            largest_difference((self.residual_zero_point,), residual.dtype, "residual_zero_point")
        elif (self.residual_scale, self.residual_zero_point) != (1, 0):
            raise ArgumentError("residual_scale and residual_zero_point are for an 8-bit residual; leave them out")

    def _check_zero_points(self, x: Layout, weights: Layout, features: int) -> None:
        weight_zeros = integers(self.weight_zero_point, "weight_zero_point")
        if len(weight_zeros) not in (1, features):
            raise ArgumentError(
                f"weight_zero_point has {len(weight_zeros)} values; give 1, or one for each of the {features} features"
            )
        if x.dtype in FLOATS:
            if self.zero_point or any(weight_zeros):
                raise ArgumentError(f"zero_point and weight_zero_point are for 8-bit input; leave them 0 for {x.dtype}")
            return
        largest_x = largest_difference((self.zero_point,), x.dtype, "zero_point")
        largest_weight = largest_difference(weight_zeros, weights.dtype, "weight_zero_point")
        length = x.shape[1] // self.groups * math.prod(map(self.most_taps, self.windows(x, weights)))
        check_sum_fits(length, largest_x * largest_weight, "the input features")


def check_accumulate(accumulate: str, left: str, right: str, operands: str) -> None:
    """`left` and `right` are the dtypes of a dot product's factors."""
    if accumulate == "hopper" and left in FLOATS and not left == right != "f32":
        raise ArgumentTypeError(
            f"accumulate='hopper' needs {operands} both f16 or both bf16, not {left} and {right}; "
            "convert them, or use 'fma'"
        )


def largest_difference(zero_points: Sequence[int], code_type: str, argument: str) -> int:
    """Checks the zero points, and returns the greatest |code - zero point|."""
    low, high = CODE_RANGES[code_type]
    if not all(low <= zero <= high for zero in zero_points):
        raise ArgumentError(f"{argument} must be from {low} to {high} for {code_type}")
    return max(high - min(zero_points, default=0), max(zero_points, default=0) - low)


def check_sum_fits(length: int, largest_product: int, to_split: str) -> None:
    if length > (most := integer_range("i32")[1] // largest_product):
        raise ArgumentError(
            f"a sum of {length} products could overflow i32; the limit for these dtypes and zero points is {most}, "
            f"so split {to_split}"
        )


def steps(value: Any, argument: str, least: int) -> tuple[int, ...]:
    numbers = integers(value, argument, least)
    if max(numbers, default=0) > LARGEST_STEP:
        raise ArgumentError(f"{argument} must be at most {LARGEST_STEP}, not {max(numbers)}")
    return numbers


def per_axis(value: Ints, count: int, argument: str) -> tuple[int, ...]:
    numbers = integers(value, argument)
    if len(numbers) not in (1, count):
        raise ArgumentError(f"{argument} must be one integer, or {count}: one per spatial axis; not {list(numbers)}")
    return numbers * (count // len(numbers))


def conv(
    backend: Backend,
    x: Any,
    weights: Any,
    bias: Any = None,
    *,
    strides: Ints = 1,
    pads: PairsLike = 0,
    dilations: Ints = 1,
    groups: int = 1,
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
    """Convolves x [B, Cin, ...] with weights [Cout, Cin / groups, ...]. 8-bit input gives i32 by default.

    `residual` is added after the first `residual_at` post-ops; by default after all of them. 8-bit codes there
    stand for (code - residual_zero_point) * residual_scale.
    """
    last, position = epilogue_operands("conv", bias, residual, residual_at, post)
    of_sums = (strides, pads, dilations, groups, zero_point, weight_zero_point, accumulate)
    parameters = (*of_sums, position, residual_scale, residual_zero_point)
    return backend.call(Conv, parameters, (x, weights, *last), format, dtype, padding, post, out)
