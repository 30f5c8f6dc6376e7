"""Weights as 4-bit or 8-bit codes, with a scale for each group of them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from layouts import ArgumentError, ArgumentTypeError, Layout, Tensor
from layouts.arguments import integer
from layouts.dtypes import FLOATS, NUMPY, Array, dtype_name
from layouts.host_arrays import host_array
from layouts.ieee import ieee_arithmetic
from layouts.tensor import BaseTensor, alias
from opspec.checks import flag, one_of, require_dtype

CODE_RANGES = {"u4": (0, 15), "i4": (-8, 7), "u8": (0, 255), "i8": (-128, 127)}


def codes_per_byte(code_type: str) -> int:
    return 8 // int(code_type[1])


def byte_type(code_type: str) -> str:
    """The dtype that holds one code, or one zero point."""
    return f"{code_type[0]}8"


@dataclass(frozen=True, eq=False)
class CompressedWeights:
    """Weights [..., N, K]. Weight k of a row is (code - zero point) * scale, with those of group k div `group_size`.

    `codes` is [..., N, K] in u8 or i8. 4-bit codes come in pairs as u8 [..., N, K / 2], the even one in the low nibble.
    `scales` is [..., N, K / group_size], and so is `zero_points`: one byte each, signed like the codes.
    """

    codes: Any
    scales: Any
    zero_points: Any = None
    code_type: str = "u4"

    def __post_init__(self) -> None:
        try:
            self._check()
        except (ArgumentError, ArgumentTypeError) as error:
            raise type(error)(f"CompressedWeights: {error}") from None
        if getattr(self.codes, "packed", None) is not None:
            # Kernels keep their packed forms with the codes, but those forms hold these scales and zero points too.
            vars(self)["codes"] = alias(self.codes, self.codes.layout)

    @cached_property
    def parts(self) -> tuple[Any, ...]:
        return (self.codes, self.scales) + (() if self.zero_points is None else (self.zero_points,))

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.codes.shape[:-1], self.codes.shape[-1] * codes_per_byte(self.code_type))

    @property
    def group_size(self) -> int:
        return self.shape[-1] // self.scales.shape[-1]

    def with_parts(self, convert: Callable[[Any], Any]) -> "CompressedWeights":
        """The same weights with each of their arrays converted."""
        zero_points = None if self.zero_points is None else convert(self.zero_points)
        return CompressedWeights(convert(self.codes), convert(self.scales), zero_points, self.code_type)

    def decompress(self) -> Array:
        """The weights as an array of the scales' dtype. With float activations, both give the same bits."""
        codes, scales = np.asarray(self.codes), np.asarray(self.scales)
        if codes_per_byte(self.code_type) == 2:
            codes = np.stack([codes << 4, codes], -1).view(NUMPY[byte_type(self.code_type)]) >> 4
        steps = codes.reshape(*scales.shape, self.group_size).astype(np.float32)
        with ieee_arithmetic(), np.errstate(all="ignore"):
            if self.zero_points is not None:
                steps -= np.asarray(self.zero_points)[..., None]
            steps *= scales.astype(np.float32)[..., None]
            return steps.astype(NUMPY[dtype_name(scales.dtype)]).reshape(self.shape)

    def _check(self) -> None:
        one_of(self.code_type, CODE_RANGES, "code_type")
        layouts = []
        for name in ("codes", "scales") + (() if self.zero_points is None else ("zero_points",)):
            part = getattr(self, name)
            if not isinstance(part, BaseTensor):
                part = vars(self)[name] = host_array(part, name)
            layouts.append(Layout(part.shape, dtype_name(part.dtype, name)))
        check_parts(self.code_type, *layouts)
        if isinstance(self.zero_points, (np.ndarray, Tensor)):
            zeros, (low, high) = np.asarray(self.zero_points), CODE_RANGES[self.code_type]
            if np.any((zeros < low) | (zeros > high)):
                raise ArgumentError(f"zero_points must be from {low} to {high} for {self.code_type}, one in each byte")


def check_parts(code_type: str, codes: Layout, scales: Layout, zero_points: Layout | None = None) -> None:
    is_paired = codes_per_byte(code_type) == 2
    require_dtype(codes, ("u8",) if is_paired else (code_type,), f"for code_type {code_type}, codes")
    require_dtype(scales, FLOATS, "scales")
    if codes.rank < 2 or scales.rank != codes.rank or scales.shape[:-1] != codes.shape[:-1]:
        raise ArgumentError(
            f"codes has shape {list(codes.shape)} and scales {list(scales.shape)}; "
            f"give [..., N, {'K / 2' if is_paired else 'K'}] and [..., N, groups]"
        )
    depth, groups = codes.shape[-1] * codes_per_byte(code_type), scales.shape[-1]
    if not 0 < groups <= depth or depth % groups:
        raise ArgumentError(f"scales has {groups} groups for K = {depth}; give a number of groups that divides K")
    if zero_points is not None:
        require_dtype(zero_points, (byte_type(code_type),), f"for code_type {code_type}, zero_points")
        if zero_points.shape != scales.shape:
            raise ArgumentError(
                f"zero_points has shape {list(zero_points.shape)}; give {list(scales.shape)}, as scales"
            )


def compress_weights(
    weights: Any, code_type: str = "u4", group_size: int | None = None, *, symmetric: bool = False, dtype: Any = None
) -> CompressedWeights:
    """Rounds float weights [..., N, K] to the nearest codes. `group_size=None` gives each row one scale.

    Asymmetric groups span their least and greatest value, and zero. A symmetric group's largest magnitude takes the
    lowest code, so its scale may be negative. `dtype`, by default that of the weights, is that of the scales: give the
    dtype of the activations if those are floats.
    """
    try:
        values = np.asarray(weights) if isinstance(weights, BaseTensor) else host_array(weights, "weights")
        require_dtype(Layout(values.shape, dtype_name(values.dtype, "weights")), FLOATS, "weights")
        low, high = CODE_RANGES[one_of(code_type, CODE_RANGES, "code_type")]
        scale_type = NUMPY[one_of(dtype_name(values.dtype if dtype is None else dtype), FLOATS, "dtype")]
        depth = values.shape[-1] if values.ndim >= 2 else 0
        if depth == 0 or depth % codes_per_byte(code_type):
            raise ArgumentError(f"weights has shape {list(values.shape)}; give [..., N, K], with K even for 4 bits")
        size = depth if group_size is None else integer(group_size, "group_size", 1)
        if depth % size:
            raise ArgumentError(f"group_size {size} does not divide K = {depth}; choose one that does")
        symmetric = flag(symmetric, "symmetric")
        groups = values.reshape(-1, size)
        codes = np.empty(groups.shape, NUMPY[byte_type(code_type)])
        scales, zeros = np.empty(len(groups), scale_type), np.empty(len(groups), codes.dtype)
        step = max(1, (1 << 20) // size)  # bounds the float64 copies
        for part in (slice(start, start + step) for start in range(0, len(groups), step)):
            codes[part], scales[part], zeros[part] = _nearest_codes(groups[part], low, high, symmetric, scale_type)
    except (ArgumentError, ArgumentTypeError) as error:
        raise type(error)(f"compress_weights: {error}") from None
    codes, shape = codes.reshape(values.shape), (*values.shape[:-1], depth // size)
    if codes_per_byte(code_type) == 2:
        codes = (codes[..., ::2] & 15 | codes[..., 1::2] << 4).view(np.uint8)
    zero_points = None if symmetric and low < 0 else zeros.reshape(shape)
    return CompressedWeights(codes, scales.reshape(shape), zero_points, code_type)


def _nearest_codes(groups: Array, low: int, high: int, symmetric: bool, scale_type: Any) -> tuple[Array, Array, Array]:
    with ieee_arithmetic(), np.errstate(all="ignore"):
        values, middle = groups.astype(np.float64), (low + high + 1) // 2
        least, greatest = values.min(1, initial=0), values.max(1, initial=0)
        if symmetric:
            ideal = np.where(-least > greatest, least, greatest) / (low - middle)
        else:
            ideal = (greatest - least) / (high - low)
        scales = ideal.astype(np.float32).astype(scale_type)
        steps = scales.astype(np.float64)
        if not np.isfinite(steps).all():
            raise ArgumentError(f"weights must be finite, and small enough for scales in {scale_type}")
        steps[steps == 0] = np.inf
        zeros = np.full(len(values), middle) if symmetric else np.clip(low - np.rint(least / steps), low, high)
        return np.clip(np.rint(values / steps[:, None]) + zeros[:, None], low, high), scales, zeros
