"""Where each output of a resampled axis looks, and with what weights. The rule is in `opspec.ops.resample`."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from layouts.dtypes import Array
from opspec.ops.resample import PILLOW_MODES, Resample, Stretch
from refimpl.arithmetic.scalars import f32
from refimpl.runtime.jit import jit


class Taps(NamedTuple):
    """Output o weighs element first[o] + k of the input, without its pads, by weights[o, k]. Most ends weigh 0."""

    first: Array
    weights: Array


class _Filter(NamedTuple):
    is_pillow: bool
    is_cubic: bool
    cube_coeff: float
    gain: float  # what distances are multiplied by
    reach: float
    drops_outside: bool


def source_positions(op: Resample, stretch: Stretch) -> Array:
    """c for each output, in f64."""
    n, m, o = stretch.n, stretch.m, np.arange(stretch.m)
    if stretch.is_copied or (m == 1 and op.coordinates in ("pytorch_half_pixel", "align_corners")):
        return o.astype(np.float64)
    if op.coordinates == "tf_crop_and_resize":
        start, end = stretch.roi
        steps, whole = (o, m - 1) if m > 1 else (o + 1, 2)
        return steps * (end - start) * (n - 1) / whole + start * (n - 1)
    if isinstance(stretch.scale, Fraction):
        return _exact_positions(op.coordinates, o, n, m, stretch.scale.numerator, stretch.scale.denominator)
    return _f32_positions(op.coordinates, o.astype(f32), n, m, f32(stretch.scale)).astype(np.float64)


def _exact_positions(coordinates: str, o: Array, n: int, m: int, p: int, q: int) -> Array:
    """For s = p / q. Both sides of each division are integers."""
    match coordinates:
        case "asymmetric":
            return o * q / p
        case "tf_half_pixel_for_nn":
            return (2 * o + 1) * q / (2 * p)
        case "align_corners":
            return o * (n - 1) / (m - 1)
        case "half_pixel_symmetric":
            return (n * p - m * q + (2 * o + 1) * q - p) / (2 * p)
    return ((2 * o + 1) * q - p) / (2 * p)


def _f32_positions(coordinates: str, o: Array, n: int, m: int, s: f32) -> Array:
    half = f32(0.5)
    match coordinates:
        case "asymmetric":
            return o / s
        case "tf_half_pixel_for_nn":
            return (o + half) / s
        case "align_corners":
            return o * f32(n - 1) / f32(m - 1)
        case "half_pixel_symmetric":
            return f32(n) * half * (f32(1) - f32(m) / (s * f32(n))) + (o + half) / s - half
    return (o + half) / s - half


def is_extrapolated(op: Resample, stretch: Stretch) -> Array:
    c = source_positions(op, stretch)
    return ((c < 0) | (c > stretch.n - 1)) & (op.coordinates == "tf_crop_and_resize")


def nearest(op: Resample, stretch: Stretch) -> Array:
    """Each output's index in the input without its pads."""
    c, rounding = source_positions(op, stretch), op.rounding
    if rounding == "simple":
        index = np.ceil(c) if stretch.scale < 1 else np.trunc(c)
    elif rounding in ("floor", "ceil"):
        index = np.floor(c) if rounding == "floor" else np.ceil(c)
    else:
        is_tie = c - np.floor(c) == 0.5
        index = np.where(is_tie, np.floor(c) if rounding == "round_prefer_floor" else np.ceil(c), np.rint(c))
    return index.clip(0, stretch.n - 1).astype(np.int64) - stretch.lower


def weigh(op: Resample, stretch: Stretch, is_fixed_point: bool) -> Taps:
    n, m, is_cubic = stretch.n, stretch.m, "cubic" in op.mode
    radius, a = 2.0 if is_cubic else 1.0, op.cube_coeff or 0.0
    if op.mode in PILLOW_MODES:
        widening = max(n / m, 1.0)
        centres = (np.arange(m) + 0.5) * (n / m)
        chosen = _Filter(True, is_cubic, a, 1 / widening, radius * widening, True)
    else:
        gain = float(min(stretch.scale, 1)) if op.antialias else 1.0
        centres = np.where(is_extrapolated(op, stretch), 0, source_positions(op, stretch))
        chosen = _Filter(False, is_cubic, a, gain, radius / gain, op.mode == "linear" or op.exclude_outside)
    if stretch.is_copied:
        first, weights = np.arange(m), np.ones((m, 1))
    else:
        first, weights = np.zeros(m, np.int64), np.zeros((m, min(n, math.ceil(2 * chosen.reach) + 1)))
        _weigh(chosen, centres, n, first, weights)
    first -= stretch.lower
    indices = first[:, None] + np.arange(weights.shape[1])
    weights[(indices < 0) | (indices >= stretch.size)] = 0
    if is_fixed_point:
        return Taps(first, (weights * (1 << 22) + np.where(weights < 0, -0.5, 0.5)).astype(np.int32))
    return Taps(first, weights.astype(f32))


@jit
def _weigh(chosen: _Filter, centres: Array, n: int, first: Array, weights: Array) -> None:
    for o in range(len(centres)):
        c = centres[o]
        if chosen.is_pillow:
            start, stop = int(c - chosen.reach + 0.5), int(c + chosen.reach + 0.5)
        else:
            start, stop = math.floor(c - chosen.reach) + 1, math.floor(c + chosen.reach) + 1
        if chosen.drops_outside:
            start, stop = max(start, 0), min(stop, n)
        first[o] = min(max(start, 0), n - 1)
        total = 0.0
        for i in range(start, stop):
            weight = _kernel(chosen, abs((i - c + 0.5 if chosen.is_pillow else c - i) * chosen.gain))
            weights[o, min(max(i, 0), n - 1) - first[o]] += weight
            total += weight
        if total != 0:
            for k in range(weights.shape[1]):
                weights[o, k] /= total


@jit
def _kernel(chosen: _Filter, t: float) -> float:
    a = chosen.cube_coeff
    if not chosen.is_cubic:
        return max(0.0, 1 - t)
    if t < 1:
        return ((a + 2) * t - (a + 3)) * t * t + 1
    return (((t - 5) * t + 8) * t - 4) * a if t < 2 else 0.0
