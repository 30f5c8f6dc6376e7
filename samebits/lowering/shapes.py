"""Ops that only change a shape, and ranges."""

import math
from collections.abc import Sequence
from typing import Any

from layouts import ArgumentError
from layouts.dtypes import FLOATS
from opspec.checks import distinct_axes
from samebits.ir.steps import Value
from samebits.lowering.tracer import Tracer


def reshaped(ops: Tracer, x: Value, sizes: Sequence[int], zero_copies: bool) -> Value:
    """With `zero_copies`, a size of 0 stands for that of the same axis of x."""
    if zero_copies and 0 in sizes[x.rank :]:
        raise ArgumentError(f"a 0 in {sizes} copies the size of an axis that x does not have")
    return ops.reshape(x, [x.shape[axis] if size == 0 and zero_copies else size for axis, size in enumerate(sizes)])


def unsqueezed(ops: Tracer, x: Value, axes: Sequence[int]) -> Value:
    sizes = list(x.shape)
    for axis in sorted(distinct_axes(axes, x.rank + len(axes))):
        sizes.insert(axis, 1)
    return ops.reshape(x, sizes)


def squeezed(ops: Tracer, x: Value, axes: Sequence[int]) -> Value:
    """With no axes, all those of size 1 go."""
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    dropped = distinct_axes(axes or ones, x.rank)
    if not set(dropped) <= set(ones):
        raise ArgumentError(f"axes {list(dropped)} must each have size 1")
    return ops.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


def progression(ops: Tracer, start: Value, limit: Value, delta: Value) -> Any:
    """start + i * delta, with one rounding."""
    first, stop, step = (ops.known(each).item() for each in (start, limit, delta))
    if not step or not math.isfinite(stop - first):
        raise ArgumentError("start and limit must be finite, and delta must not be 0")
    is_float = start.dtype in FLOATS
    count = max(0, math.ceil((stop - first) / step) if is_float else -((first - stop) // step))
    operands = (ops.reshape(each, ()) for each in (start, delta))
    expression = "fma(i0, x1, x0)" if is_float else "i0 * x1 + x0"
    return ops.elementwise(expression, *operands, shape=(count,), dtype=start.dtype)
