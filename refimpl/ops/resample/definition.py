"""The definition of resample, as plain loops over the taps of `resample_taps.py`. `resample.py` is the fast form."""

import math
from collections.abc import Sequence

import numpy as np

from layouts.dtypes import FLOATS, Array, dtype_name
from opspec.op import Problem
from opspec.ops.resample import Resample, Stretch, rounds_to_even
from refimpl import backend
from refimpl.arithmetic.intrinsics import fma
from refimpl.arithmetic.scalars import f32
from refimpl.ops.epilogue import post_ops_and_store
from refimpl.ops.resample.resample_taps import Taps, is_extrapolated, nearest, weigh
from refimpl.runtime.jit import jit


def evaluate(problem: Problem[Resample], inputs: Sequence[Array]) -> list[Array]:
    """Takes and gives logical values."""
    op, layout, (y,) = problem.op, problem.inputs[0], inputs
    stretches, blends = op.stretches(layout), op.blends(layout)
    for stretch in stretches:  # the last axis first
        y = _blended(y, stretch, weigh(op, stretch, op.is_fixed_point(layout))) if blends else _picked(op, y, stretch)
    for stretch in stretches:
        np.moveaxis(y, stretch.axis, 0)[is_extrapolated(op, stretch)] = op.extrapolated(dtype_name(y.dtype))
    if dtype_name(y.dtype) in FLOATS and rounds_to_even(problem):
        y = np.rint(y)
    if blends:
        return [post_ops_and_store(problem, y.astype(f32))]
    return [np.asarray(backend.reorder(y, dtype=problem.output.dtype, post=problem.post))]  # a copy keeps every bit


def work(problem: Problem[Resample]) -> int:
    """About how many scalar steps `evaluate` takes."""
    return 50 * math.prod(map(max, problem.inputs[0].shape, problem.output.shape))


def _picked(op: Resample, x: Array, stretch: Stretch) -> Array:
    indices = nearest(op, stretch)
    y = x.take(indices, stretch.axis, mode="clip")
    np.moveaxis(y, stretch.axis, 0)[(indices < 0) | (indices >= stretch.size)] = 0  # in the pads
    return y


def _blended(x: Array, stretch: Stretch, taps: Taps) -> Array:
    """One pass. Fixed-point weights give u8, and any others f32."""
    lines, is_fixed_point = np.moveaxis(x, stretch.axis, -1).astype(f32, order="C"), taps.weights.dtype == np.int32
    y = np.empty((*lines.shape[:-1], stretch.m), np.uint8 if is_fixed_point else f32)
    add_taps = _add_fixed_point_taps if is_fixed_point else _add_taps
    add_taps(lines.reshape(-1, stretch.size), taps.first, taps.weights, y.reshape(-1, stretch.m))
    return np.moveaxis(y, -1, stretch.axis)


@jit
def _add_taps(x: Array, first: Array, weights: Array, y: Array) -> None:
    for line, o in np.ndindex(y.shape):
        total = f32(0)
        for k in range(weights.shape[1]):
            if weights[o, k] != 0:  # as it is for every tap in the pads
                total = fma(weights[o, k], x[line, first[o] + k], total)
        y[line, o] = total


@jit
def _add_fixed_point_taps(x: Array, first: Array, weights: Array, y: Array) -> None:
    for line, o in np.ndindex(y.shape):
        total = 1 << 21
        for k in range(weights.shape[1]):
            if weights[o, k] != 0:
                total += weights[o, k] * int(x[line, first[o] + k])
        y[line, o] = min(max(total >> 22, 0), 255)
