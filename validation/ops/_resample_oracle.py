"""Resample as one matrix per axis, built from exact fractions and applied in float64."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from layouts.dtypes import FLOATS, Array
from opspec.op import Problem
from opspec.ops.resample import Resample, Stretch, rounds_to_even
from opspec.selection import as_reorder
from validation.ops import reorder
from validation.oracle import ULP, Estimate

_HALF = Fraction(1, 2)
_WEIGHT_ERROR = 1e-12  # of a weight's f64 arithmetic


def oracle(problem: Problem[Resample], inputs: Sequence[Array]) -> list[Array | Estimate]:
    op, layout, x = problem.op, problem.inputs[0], inputs[0]
    stretches, outside = op.stretches(layout), np.zeros(problem.output.shape, bool)
    for stretch in stretches if op.roi else ():
        flags = np.array([not 0 <= float(_position(op, stretch, o)) <= stretch.n - 1 for o in range(stretch.m)])
        np.moveaxis(outside, stretch.axis, 0)[flags] = True
    if not op.blends(layout):
        for stretch in stretches:
            x = np.take(_padded(x, stretch), [_nearest(op, stretch, o) for o in range(stretch.m)], stretch.axis)
        x = np.where(outside, op.extrapolated(layout.dtype)[0], x)
        rounds = layout.dtype in FLOATS and rounds_to_even(problem)
        return reorder.oracle(as_reorder(problem), [np.rint(x.astype(np.float32)) if rounds else x])
    value, error = x.astype(np.float64), np.zeros(x.shape)
    for stretch in stretches:
        matrix = np.array([_weights(op, stretch, o) for o in range(stretch.m)])
        matrix = matrix[:, stretch.lower : stretch.lower + stretch.size]
        value, error = (np.moveaxis(each, stretch.axis, -1) for each in (value, error))
        value, error = (_fixed_point_pass if op.is_fixed_point(layout) else _float_pass)(value, error, matrix)
        value, error = (np.moveaxis(each, -1, stretch.axis) for each in (value, error))
    value, error = np.where(outside, op.extrapolation_value, value), np.where(outside, 0, error)
    if rounds_to_even(problem):
        low, high = np.rint(value - error), np.rint(value + error)
        value, error = (low + high) / 2, np.where(np.isfinite(error), (high - low) / 2, np.inf)
    return [Estimate(value, error)]


def _float_pass(value: Array, error: Array, matrix: Array) -> tuple[Array, Array]:
    """There is no claim next to a value that is not finite, or where f32 may overflow."""
    is_wild, taps = ~(abs(value) + error < 1e37), matrix != 0
    near = taps | np.roll(taps, 1, axis=1) | np.roll(taps, -1, axis=1)  # f64 may leave a trace where the weight is 0
    value, error = np.where(is_wild, 0, value), np.where(is_wild, 0, error)
    size = abs(value) + error
    rounding = (taps.sum(axis=1) + 2) * (size @ abs(matrix.T) * ULP + 2.0**-149) + size @ near.T * _WEIGHT_ERROR
    return value @ matrix.T, np.where(is_wild @ near.T, np.inf, error @ abs(matrix.T) + rounding)


def _fixed_point_pass(value: Array, error: Array, matrix: Array) -> tuple[Array, Array]:
    """Exact, but for weights so near a tie that f64 could round them either way."""
    scaled = abs(matrix) * 2**22
    weights, is_unsure = np.sign(matrix) * np.floor(scaled + 0.5), abs(scaled % 1 - 0.5) < 1e-6
    total, doubt = value @ weights.T + 2**21, error @ abs(weights.T) + 255 * is_unsure.sum(axis=1)
    low, high = (np.floor(each / 2**22).clip(0, 255) for each in (total - doubt, total + doubt))
    return (low + high) / 2, (high - low) / 2


def _padded(x: Array, stretch: Stretch) -> Array:
    shape = [stretch.n if axis == stretch.axis else size for axis, size in enumerate(x.shape)]
    padded = np.zeros(shape, x.dtype)
    np.moveaxis(padded, stretch.axis, 0)[stretch.lower :][: stretch.size] = np.moveaxis(x, stretch.axis, 0)
    return padded


def _position(op: Resample, stretch: Stretch, index: int) -> Fraction:
    if stretch.is_copied:
        return Fraction(index)
    if op.roi:
        start, end = map(Fraction, stretch.roi)
        return (start + (end - start) * (Fraction(index, stretch.m - 1) if stretch.m > 1 else _HALF)) * (stretch.n - 1)
    number: Any = Fraction if op.sizes else np.float32
    o, n, m, s, half = map(number, (index, stretch.n, stretch.m, stretch.scale, 0.5))
    formulas: dict[str, Callable[[], Any]] = {
        "half_pixel": lambda: (o + half) / s - half,
        "pytorch_half_pixel": lambda: (o + half) / s - half if m > 1 else 0,
        "asymmetric": lambda: o / s,
        "tf_half_pixel_for_nn": lambda: (o + half) / s,
        "align_corners": lambda: o * (n - 1) / (m - 1) if m > 1 else 0,
        "half_pixel_symmetric": lambda: n / 2 * (1 - m / (s * n)) + (o + half) / s - half,
    }
    c = formulas[op.coordinates]()
    return Fraction(c if op.sizes else float(c))


def _nearest(op: Resample, stretch: Stretch, o: int) -> int:
    c = _position(op, stretch, o)
    index = {
        "round_prefer_floor": math.ceil(c - _HALF),
        "round_prefer_ceil": math.floor(c + _HALF),
        "floor": math.floor(c),
        "ceil": math.ceil(c),
        "simple": math.ceil(c) if stretch.scale < 1 else int(c),
    }[op.rounding]
    return min(max(index, 0), stretch.n - 1)


def _weights(op: Resample, stretch: Stretch, o: int) -> Array:
    """Output o's weight for each element of the padded axis."""
    n = stretch.n
    if stretch.is_copied:
        return np.eye(1, n, o)[0]
    if "pillow" in op.mode:
        c, gain, drops = (o + _HALF) * n / stretch.m - _HALF, min(stretch.m / n, 1), True
    else:
        c, gain = _position(op, stretch, o), float(min(stretch.scale, 1)) if op.antialias else 1
        drops = op.mode == "linear" or op.exclude_outside
    margin = 0 if drops else math.ceil(2 / gain) + 2
    taps = np.arange(-margin, n + margin)
    t = abs(taps - float(c)) * gain
    if "cubic" in op.mode:
        a = op.cube_coeff or 0.0
        inner, outer = (t - 1) * ((a + 2) * t * t - t - 1), a * (t - 1) * (t - 2) ** 2
        weights = np.select([t < 1, t < 2], [inner, outer])
    else:
        weights = (1 - t).clip(0)
    return np.bincount(taps.clip(0, n - 1), weights, n) / (weights.sum() or 1)
