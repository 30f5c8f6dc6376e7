"""The indices and weights that resample's kernels read, for all outputs of an axis at once."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from gpu.ops.movement.index_select import IN_PADS, OUTSIDE
from layouts.dtypes import Array
from opspec.ops.resample import PILLOW_MODES, Resample, Stretch


class Taps(NamedTuple):
    """Output o weighs input first[o] + k by weights[k, o]. Every window lies inside the input."""

    first: Array
    weights: Array

    def moved(self, first: Array, count: int) -> "Taps | None":
        """The same taps in windows of `count` from `first` on, if they fit there."""
        taps, outputs = np.nonzero(self.weights)
        places = taps + (self.first - first)[outputs]
        if ((places < 0) | (places >= count)).any():
            return None
        weights = np.zeros((count, len(first)), self.weights.dtype)
        weights[places, outputs] = self.weights[taps, outputs]
        return Taps(first, weights)


def positions(op: Resample, stretch: Stretch) -> Array:
    n, m, scale = stretch.n, stretch.m, stretch.scale
    o, kind = np.arange(m), op.coordinates
    if stretch.is_copied:
        return o.astype(np.float64)
    if kind == "tf_crop_and_resize":
        start, end = stretch.roi
        along = o * (end - start) * (n - 1) / (m - 1) if m > 1 else np.array([(end - start) * (n - 1) / 2])
        return along + start * (n - 1)
    if m == 1 and kind in ("pytorch_half_pixel", "align_corners"):
        return np.zeros(1)
    if isinstance(scale, Fraction):
        p, q = scale.as_integer_ratio()
        slope, shift, denominator = {
            "asymmetric": (q, 0, p),
            "tf_half_pixel_for_nn": (2 * q, q, 2 * p),
            "align_corners": (n - 1, 0, m - 1),
            "half_pixel_symmetric": (2 * q, (1 - m) * q + (n - 1) * p, 2 * p),
        }.get(kind, (2 * q, q - p, 2 * p))
        return (slope * o + shift) / denominator
    f32 = np.float32
    if kind == "align_corners":
        return (o.astype(f32) * f32(n - 1) / f32(m - 1)).astype(np.float64)
    c = (o.astype(f32) + f32(0 if kind == "asymmetric" else 0.5)) / f32(scale)
    if kind == "half_pixel_symmetric":
        c = f32(n) / 2 * (1 - f32(m) / (f32(scale) * f32(n))) + c
    return (c - f32(0.5 if kind.removeprefix("pytorch_").startswith("half_pixel") else 0)).astype(np.float64)


def outside(op: Resample, stretch: Stretch) -> Array:
    """Which outputs take the extrapolation value."""
    if op.roi is None:
        return np.zeros(stretch.m, bool)
    c = positions(op, stretch)
    return (c < 0) | (c > stretch.n - 1)


def nearest_indices(op: Resample, stretch: Stretch) -> Array:
    c = positions(op, stretch).clip(0, stretch.n - 1)
    below = np.floor(c)
    goes_up = {
        "round_prefer_floor": c - below > 0.5,
        "round_prefer_ceil": c - below >= 0.5,
        "floor": False,
        "ceil": c > below,
        "simple": (c > below) & (stretch.scale < 1),
    }[op.rounding]
    indices = below.astype(np.int64) + goes_up - stretch.lower
    return np.where(
        outside(op, stretch), OUTSIDE, np.where((indices < 0) | (indices >= stretch.size), IN_PADS, indices)
    )


def taps_of(op: Resample, stretch: Stretch, is_fixed_point: bool) -> Taps:
    if stretch.is_copied:
        indices, weights = np.arange(stretch.m)[None], np.ones((1, stretch.m))
    else:
        indices, weights = (_pillow_taps if op.mode in PILLOW_MODES else _scaled_taps)(op, stretch)
        total = np.cumsum(weights, axis=0)[-1]
        indices, weights = _onto_edges(indices, weights, stretch.n)
        weights = weights / np.where(total == 0, 1, total)
    if is_fixed_point:
        weights = np.trunc(weights * 2**22 + np.copysign(0.5, weights)).astype(np.int32)
    else:
        weights = weights.astype(np.float32)
    return _narrowest(indices - stretch.lower, weights, stretch.size)


def _kernel(op: Resample, t: Array) -> Array:
    if "cubic" not in op.mode:
        return np.maximum(1 - t, 0)
    a = op.cube_coeff or 0.0
    return np.where(t < 1, ((a + 2) * t - (a + 3)) * t * t + 1, np.where(t < 2, (((t - 5) * t + 8) * t - 4) * a, 0))


def _between(first: Array, stop: Array) -> tuple[Array, Array]:
    """[tap, output] indices from `first` on, and which of them come before `stop`."""
    indices = first.astype(np.int64) + np.arange(int((stop - first).max(initial=1)))[:, None]
    return indices, indices < stop


def _scaled_taps(op: Resample, stretch: Stretch) -> tuple[Array, Array]:
    g = float(stretch.scale) if op.antialias and stretch.scale < 1 else 1.0
    c, reach = np.where(outside(op, stretch), 0, positions(op, stretch)), (2 if "cubic" in op.mode else 1) / g
    indices, counts = _between(np.floor(c - reach) + 1, np.floor(c + reach) + 1)
    if op.mode == "linear" or op.exclude_outside:
        counts &= (indices >= 0) & (indices < stretch.n)
    return indices, np.where(counts, _kernel(op, g * abs(c - indices)), 0)


def _pillow_taps(op: Resample, stretch: Stretch) -> tuple[Array, Array]:
    ratio = stretch.n / stretch.m
    widening = max(ratio, 1)
    centres, reach = (np.arange(stretch.m) + 0.5) * ratio, (2 if "cubic" in op.mode else 1) * widening
    indices, counts = _between(
        *(np.trunc(edge + 0.5).clip(0, stretch.n) for edge in (centres - reach, centres + reach))
    )
    return indices, np.where(counts, _kernel(op, abs((indices - centres + 0.5) * (1 / widening))), 0)


def _onto_edges(indices: Array, weights: Array, length: int) -> tuple[Array, Array]:
    """Adds the weights of taps outside the axis to those of its ends, in ascending order."""
    clamped = indices.clip(0, length - 1)
    merged = np.zeros_like(weights)
    np.add.at(merged, (clamped - clamped[0], np.arange(indices.shape[1])), weights)
    return clamped[0] + np.arange(len(indices))[:, None], merged


def _narrowest(indices: Array, weights: Array, size: int) -> Taps:
    counts = (weights != 0) & (indices >= 0) & (indices < size)
    first, last = np.where(counts, indices, size).min(axis=0), np.where(counts, indices, -1).max(axis=0)
    width = int((last - first).max(initial=0)) + 1
    # An output with no taps keeps its place, so that the windows of neighbours stay near each other.
    first = np.where(last < 0, indices[0], first).clip(0, size - width)
    dense = np.zeros((width, len(first)), weights.dtype)
    dense[(indices - first)[counts], np.nonzero(counts)[1]] = weights[counts]
    return Taps(first, dense)
