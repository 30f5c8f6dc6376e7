"""Ops that pick or rearrange elements. Splits, and slices with a step of 1, are views."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from layouts import ArgumentError
from layouts.arguments import axis_index
from opspec.checks import distinct_axes
from samebits.ir.steps import Value
from samebits.lowering.arithmetic import is_literal
from samebits.lowering.tracer import Tracer


def expanded(ops: Tracer, x: Value, shape: Sequence[int]) -> Any:
    """x and the shape broadcast to each other."""
    result = ops.expand(x, shape)
    return ops.reshape(x, result.shape) if result.layout.count == x.layout.count else result


def joined(ops: Tracer, tensors: Sequence[Value], axis: int) -> Any:
    if all(is_literal(each) and each.dtype == tensors[0].dtype for each in tensors):
        return np.concatenate([np.asarray(each) for each in tensors], axis)
    return ops.concat(tensors, axis)


def parts(ops: Tracer, x: Value, axis: int, sizes: Sequence[int], outputs: int) -> list[Value]:
    length = x.shape[axis_index(axis, x.rank)]
    if len(sizes) != outputs or sum(sizes) != length or min(sizes) < 0:
        raise ArgumentError(f"the sizes {sizes} must be {outputs} numbers from 0 that add up to {length}")
    return [ops.view(x, axis, *bounds) for bounds in itertools.pairwise([0, *itertools.accumulate(sizes)])]


def sliced(
    ops: Tracer, x: Value, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int], steps: Sequence[int]
) -> Any:
    axes = distinct_axes(axes, x.rank)
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise ArgumentError("starts, ends, axes and steps must have one length")
    bounds = dict(zip(axes, zip(starts, ends, steps, strict=True), strict=True))
    if any(step != 1 for step in steps):
        every_axis = (bounds.get(axis, (0, size, 1)) for axis, size in enumerate(x.shape))
        return ops.strided_slice(x, *zip(*every_axis, strict=True))
    for axis, (start, end, _) in bounds.items():
        taken = range(x.shape[axis])[start:end]
        x = ops.view(x, axis, taken.start, taken.start + len(taken))
    return x


def gathered(ops: Tracer, x: Value, indices: Value, axis: int, elements: bool) -> Any:
    """Constant indices that are out of range are a fault of the model. Any others are checked in each run."""
    size = x.shape[axis_index(axis, x.rank)]
    if indices.is_static and indices.layout.count:
        known = ops.known(indices)
        if not -size <= int(known.min()) <= int(known.max()) < size:
            raise ArgumentError(f"its indices run from {known.min()} to {known.max()}, but axis {axis} has size {size}")
    return ops.gather(x, indices, axis=axis, elements=elements)


def batch_gathered(ops: Tracer, x: Value, indices: Value, axis: int, batch_axes: int) -> Any:
    """A gather for each index of the leading axes that x and the indices share."""
    axis = axis_index(axis, x.rank)
    if not 0 <= batch_axes <= min(axis, indices.rank) or x.shape[:batch_axes] != indices.shape[:batch_axes]:
        raise ArgumentError(f"x and the indices must share their first {batch_axes} axes, before axis {axis}")
    batch, between, after = (
        math.prod(each) for each in (x.shape[:batch_axes], x.shape[batch_axes:axis], x.shape[axis + 1 :])
    )
    count = math.prod(indices.shape[batch_axes:])
    everywhere = ops.expand(ops.reshape(indices, [batch, 1, count, 1]), [batch, between, count, after])
    picked = gathered(ops, ops.reshape(x, [batch, between, x.shape[axis], after]), everywhere, 2, elements=True)
    return ops.reshape(picked, [*x.shape[:axis], *indices.shape[batch_axes:], *x.shape[axis + 1 :]])


def rolled(ops: Tracer, x: Value, shifts: Sequence[int], axes: Sequence[int]) -> Any:
    """As np.roll."""
    totals = [0] * x.rank
    for shift, axis in zip(shifts, axes, strict=True):
        totals[axis_index(axis, x.rank)] += shift
    places = [
        f"i{axis} - {total % size}" if total and size else f"i{axis}"  # a negative subscript counts from the end
        for axis, (total, size) in enumerate(zip(totals, x.shape, strict=True))
    ]
    return ops.elementwise(f"x0[{', '.join(places)}]", x, shape=x.shape, dtype=x.dtype) if x.layout.count else x
