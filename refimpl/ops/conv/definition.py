"""The definition of conv and deconv, as plain loops. `conv.py` computes the same bits faster."""

import math
from collections.abc import Sequence

import numpy as np

from layouts.dtypes import Array
from opspec.op import Problem
from opspec.ops.conv import Conv, Window
from opspec.ops.conv_geometry import Geometry
from refimpl.arithmetic.scalars import f32
from refimpl.arithmetic.sums import STEP, Rule, add_step, in_whole_steps
from refimpl.ops.epilogue import finish
from refimpl.runtime.jit import jit

_PADDED, _UNUSED = -1, -2  # in place of an input position


def evaluate(problem: Problem[Conv], inputs: Sequence[Array]) -> list[Array]:
    """Takes and gives logical values. A 1D or 2D problem is a 3D one whose first axes have length 1."""
    op, geometry = problem.op, Geometry(problem)
    groups, group_inputs, group_outputs = geometry.groups, geometry.group_inputs, geometry.group_outputs
    x, weights = (values.astype(f32) for values in inputs[:2])
    x = x.reshape(geometry.batch, groups, group_inputs, *geometry.input_size) - f32(op.zero_point)
    if geometry.is_transposed:
        weights = weights.reshape(groups, group_inputs, group_outputs, *geometry.kernel).swapaxes(1, 2)
    weights = weights.reshape(groups, group_outputs, group_inputs, *geometry.kernel)
    weights = weights - geometry.weight_zero_points.astype(f32).reshape(groups, group_outputs, 1, 1, 1, 1)
    x, weights = (in_whole_steps(np.moveaxis(values, 2, -1)) for values in (x, weights))

    axes = zip(geometry.windows, geometry.output_size, strict=True)
    positions = tuple(_input_positions(window, size, geometry.is_transposed) for window, size in axes)
    sums: Array = np.empty((geometry.batch, groups, group_outputs, *geometry.output_size))
    _convolve(Rule.of(geometry.x.dtype, op.accumulate), x, weights, positions, np.zeros(STEP, f32), sums)

    sums = sums.astype(np.int32 if geometry.is_integer else f32).reshape(problem.output.shape)
    bias = inputs[2].reshape(-1, *[1] * (sums.ndim - 2)) if geometry.bias else None
    residual = inputs[-1] if geometry.residual else None
    if geometry.epilogue.residual_decoding:
        residual = (inputs[-1].astype(f32) - f32(op.residual_zero_point)) * f32(op.residual_scale)
    return [finish(problem, sums, bias, residual)]


def work(problem: Problem[Conv]) -> int:
    """About how many products `evaluate` takes."""
    geometry = Geometry(problem)
    return problem.output.count * math.prod(geometry.kernel) * (geometry.group_inputs + STEP)


def _input_positions(window: Window, outputs: int, is_transposed: bool) -> Array:
    """Along one axis, what each [output, tap] reads."""
    output, tap = np.indices((outputs, window.kernel), np.int64)
    if is_transposed:
        position, remainder = np.divmod(output + window.lower - tap * window.dilation, window.stride)
    else:
        position, remainder = output * window.stride + tap * window.dilation - window.lower, np.zeros_like(tap)
    return np.where(remainder != 0, _UNUSED, np.where((position >= 0) & (position < window.size), position, _PADDED))


@jit
def _convolve(rule: Rule, x: Array, weights: Array, positions: tuple[Array, ...], zeros: Array, sums: Array) -> None:
    """x is [batch, group, z, y, x, input feature], and weights [group, output feature, z, y, x, input feature]."""
    for batch, group, feature, oz, oy, ox in np.ndindex(sums.shape):
        c = 0.0
        for first in range(0, x.shape[-1], STEP):
            for tz, ty, tx in np.ndindex(weights.shape[2:5]):
                iz, iy, ix = positions[0][oz, tz], positions[1][oy, ty], positions[2][ox, tx]
                if _UNUSED in (iz, iy, ix):
                    continue
                xs = zeros if _PADDED in (iz, iy, ix) else x[batch, group, iz, iy, ix, first : first + STEP]
                c = add_step(rule, c, xs, weights[group, feature, tz, ty, tx, first : first + STEP])
        sums[batch, group, feature, oz, oy, ox] = c
