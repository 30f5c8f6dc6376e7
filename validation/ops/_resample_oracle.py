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
from validation.checks.oracle import ULP, Estimate
from validation.ops import reorder

_HALF = Fraction(1, 2)
_WEIGHT_ERROR = 1e-12  # of a weight's f64 arithmetic


def oracle(problem: Problem[Resample], inputs: Sequence[Array]) -> list[Array | Estimate]:
    op, layout, x = problem.op, problem.inputs[0], inputs[0]
    stretches, outside = op.stretches(layout), np.zeros(problem.output.shape, bool)
    for stretch in stretches if op.roi else ():
        c = _positions(op, stretch)
        np.moveaxis(outside, stretch.axis, 0)[(c < 0) | (c > stretch.n - 1)] = True
    if not op.blends(layout):
        for stretch in stretches:
            x = np.take(_padded(x, stretch), _nearest(op, stretch), stretch.axis)
        x = np.where(outside, op.extrapolated(layout.dtype)[0], x)
        rounds = layout.dtype in FLOATS and rounds_to_even(problem)
        return reorder.oracle(as_reorder(problem), [np.rint(x.astype(np.float32)) if rounds else x])
    value, error = x.astype(np.float64), np.zeros(x.shape)
    for stretch in stretches:
        matrix = _weights(op, stretch)
        value, error = (np.moveaxis(_padded(each, stretch), stretch.axis, -1) for each in (value, error))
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


def _positions(op: Resample, stretch: Stretch) -> Array:
    """Each output's place in the padded input. An exact fraction is rounded once, which moves no tie."""
    if stretch.is_copied:
        return np.arange(stretch.m, dtype=np.float64)
    if op.roi:
        start, end = (Fraction(bound) * (stretch.n - 1) for bound in stretch.roi)
        return _on_line(lambda o: start + (end - start) * (o / (stretch.m - 1) if stretch.m > 1 else _HALF), stretch.m)
    number: Any = Fraction if op.sizes else np.float32
    n, m, s, half = map(number, (stretch.n, stretch.m, stretch.scale, 0.5))
    formulas: dict[str, Callable[[Any], Any]] = {
        "half_pixel": lambda o: (o + half) / s - half,
        "pytorch_half_pixel": lambda o: (o + half) / s - half if m > 1 else 0 * o,
        "asymmetric": lambda o: o / s,
        "tf_half_pixel_for_nn": lambda o: (o + half) / s,
        "align_corners": lambda o: o * (n - 1) / (m - 1) if m > 1 else 0 * o,
        "half_pixel_symmetric": lambda o: n / 2 * (1 - m / (s * n)) + (o + half) / s - half,
    }
    if op.sizes:
        return _on_line(formulas[op.coordinates], stretch.m)
    return np.asarray(formulas[op.coordinates](np.arange(stretch.m).astype(np.float32)), np.float64)


def _on_line(line: Callable[[Fraction], Fraction], count: int) -> Array:
    """Its values at 0, 1 and so on. Whole numbers are far quicker than fractions."""
    start, slope = line(Fraction(0)), line(Fraction(1)) - line(Fraction(0))
    first, step = start.numerator * slope.denominator, slope.numerator * start.denominator
    return np.array([(first + o * step) / (start.denominator * slope.denominator) for o in range(count)])


def _nearest(op: Resample, stretch: Stretch) -> Array:
    c = _positions(op, stretch)
    indices = {
        "round_prefer_floor": np.ceil(c - 0.5),
        "round_prefer_ceil": np.floor(c + 0.5),
        "floor": np.floor(c),
        "ceil": np.ceil(c),
        "simple": np.ceil(c) if stretch.scale < 1 else np.trunc(c),
    }[op.rounding]
    return np.asarray(indices.clip(0, stretch.n - 1), np.int64)


def _weights(op: Resample, stretch: Stretch) -> Array:
    """Each output's weight for each element of the padded axis."""
    n, m = stretch.n, stretch.m
    if stretch.is_copied:
        return np.eye(m, n)
    if "pillow" in op.mode:
        c, gain, drops = _on_line(lambda o: (o + _HALF) * n / m - _HALF, m), min(m / n, 1), True
    else:
        c, gain = _positions(op, stretch), float(min(stretch.scale, 1)) if op.antialias else 1
        drops = op.mode == "linear" or op.exclude_outside
    reach, margin = math.ceil(2 / gain) + 1, 0 if drops else math.ceil(2 / gain) + 2
    taps = np.floor(c).astype(np.int64)[:, None] + np.arange(-reach, reach + 1)
    t = abs(taps - c[:, None]) * gain
    if "cubic" in op.mode:
        a = op.cube_coeff or 0.0
        inner, outer = (t - 1) * ((a + 2) * t * t - t - 1), a * (t - 1) * (t - 2) ** 2
        weights = np.select([t < 1, t < 2], [inner, outer])
    else:
        weights = (1 - t).clip(0)
    weights = np.where((-margin <= taps) & (taps < n + margin), weights, 0)
    matrix, totals = np.zeros((m, n)), weights.sum(axis=1, keepdims=True)
    np.add.at(matrix, (np.arange(m)[:, None], taps.clip(0, n - 1)), weights)
    return np.asarray(matrix / np.where(totals == 0, 1, totals))
