"""Ops that pick or rearrange elements. Splits, and slices with a step of 1, are views."""

import itertools
from typing import Any

from layouts import ArgumentError
from layouts.arguments import axis_index
from opspec.checks import distinct_axes
from samebits.frontends.onnx.converters.shapes import numbers
from samebits.frontends.onnx.registry import Ints, converter
from samebits.ir.steps import Value
from samebits.lowering.tracer import Tracer


@converter("Transpose")
def transpose(ops: Tracer, x: Value, *, perm: Ints = None) -> Any:
    return ops.transpose(x, perm)


@converter("Expand")
def expand(ops: Tracer, x: Value, shape: Value) -> Any:
    result = ops.expand(x, numbers(ops, shape))
    return ops.reshape(x, result.shape) if result.layout.count == x.layout.count else result


@converter("Tile")
def tile(ops: Tracer, x: Value, repeats: Value) -> Any:
    if repeats.shape != (x.rank,):
        raise ArgumentError(f"repeats must have one entry for each of the {x.rank} axes")
    return ops.tile(x, numbers(ops, repeats))


@converter("Split")
def split_(
    ops: Tracer,
    x: Value,
    given: Value | None = None,
    *,
    outputs: int,
    axis: int = 0,
    num_outputs: int | None = None,
    split: Ints = None,
) -> list[Value]:
    length = x.shape[axis_index(axis, x.rank)]
    each = -(-length // (num_outputs or outputs))
    sizes = numbers(ops, given, split) or [max(0, min(each, length - each * part)) for part in range(outputs)]
    if len(sizes) != outputs or sum(sizes) != length or min(sizes) < 0:
        raise ArgumentError(f"the sizes {sizes} must be {outputs} numbers from 0 that add up to {length}")
    return [ops.view(x, axis, *bounds) for bounds in itertools.pairwise([0, *itertools.accumulate(sizes)])]


@converter("Slice")
def slice_(
    ops: Tracer,
    x: Value,
    given_starts: Value | None = None,
    given_ends: Value | None = None,
    given_axes: Value | None = None,
    given_steps: Value | None = None,
    *,
    starts: Ints = None,
    ends: Ints = None,
    axes: Ints = None,
) -> Any:
    starts, ends = numbers(ops, given_starts, starts), numbers(ops, given_ends, ends)
    axes = distinct_axes(numbers(ops, given_axes, axes) or range(len(starts)), x.rank)
    steps = numbers(ops, given_steps) or [1] * len(starts)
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


@converter("Gather")
def gather(ops: Tracer, x: Value, indices: Value, *, axis: int = 0) -> Any:
    return _gathered(ops, x, indices, axis, elements=False)


@converter("GatherElements")
def gather_elements(ops: Tracer, x: Value, indices: Value, *, axis: int = 0) -> Any:
    return _gathered(ops, x, indices, axis, elements=True)


def _gathered(ops: Tracer, x: Value, indices: Value, axis: int, elements: bool) -> Any:
    """Constant indices that are out of range are a fault of the model. Any others are checked in each run."""
    size = x.shape[axis_index(axis, x.rank)]
    if indices.is_static and indices.layout.count:
        known = ops.known(indices)
        if not -size <= int(known.min()) <= int(known.max()) < size:
            raise ArgumentError(f"its indices run from {known.min()} to {known.max()}, but axis {axis} has size {size}")
    return ops.gather(x, indices, axis=axis, elements=elements)


@converter("TopK")
def topk(
    ops: Tracer, x: Value, given: Value | None = None, *, axis: int = -1, k: int = 0, largest: int = 1, sorted: int = 1
) -> Any:
    """The winners come sorted even where `sorted` is 0, which leaves their order open."""
    count = k if given is None else ops.known(given).item()
    return ops.topk(x, count, axis=axis, largest=bool(largest), index_dtype="i64")
