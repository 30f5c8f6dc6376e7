"""Distances between values, for code that does not follow our order of operations."""

import math
import numbers
from dataclasses import dataclass

import numpy as np

from layouts import ArgumentError
from layouts.dtypes import Array, as_bits


@dataclass(frozen=True)
class Tolerance:
    """An element may be off by `ulps`, or by `atol` plus `rtol` times the largest finite expected magnitude.

    NaN matches only NaN, and an infinity only itself. With no allowance at all, the bits must match.
    """

    ulps: int = 0
    atol: float = 0.0
    rtol: float = 0.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
                raise ArgumentError(f"{name} must be a finite number from 0, not {value!r}")

    def __str__(self) -> str:
        parts = {f"{self.ulps} ULP{'s' * (self.ulps != 1)}": self.ulps, f"{self.atol:g}": self.atol}
        parts[f"{self.rtol:g} of the largest value"] = self.rtol
        return "exact" if self.is_exact else "within " + " or ".join(text for text, value in parts.items() if value)

    @property
    def is_exact(self) -> bool:
        return not (self.ulps or self.atol or self.rtol)

    def exceeded(self, expected: Array, actual: Array) -> Array:
        """Where two arrays of one dtype and shape are too far apart."""
        if self.is_exact:
            return np.asarray(as_bits(expected) != as_bits(actual))
        with np.errstate(invalid="ignore"):
            a, b = expected.astype(np.float64), actual.astype(np.float64)
            allowed = self.atol + self.rtol * np.abs(a).max(where=np.isfinite(a), initial=0)
            apart = ulps_apart(expected, actual)
            gap = np.abs(a - b) if is_float(expected) else apart
            is_near = (apart <= self.ulps) | (gap <= allowed)
        return ~np.where(np.isfinite(a) & np.isfinite(b), is_near, (a == b) | (np.isnan(a) & np.isnan(b)))


def ulps_apart(a: Array, b: Array) -> Array:
    """How many steps of their dtype lie between the values, as u64. Both zeros are one step of the ladder."""
    first, second = _ladder(a), _ladder(b)
    return np.asarray(np.subtract(np.maximum(first, second), np.minimum(first, second))).view(np.uint64)


def is_float(array: Array) -> bool:
    return array.dtype.kind not in "iu"  # NumPy does not know bf16 as a float


def _ladder(values: Array) -> Array:
    if not is_float(values):
        return values.astype(np.int64)
    bits = values.view(f"i{values.itemsize}").astype(np.int64)
    return np.where(bits < 0, -(bits & ((1 << (8 * values.itemsize - 1)) - 1)), bits)
