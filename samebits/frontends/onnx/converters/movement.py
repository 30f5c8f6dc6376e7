"""Ops that pick or rearrange elements. Splits, and slices with a step of 1, are views."""

from typing import Any

from layouts import ArgumentError
from layouts.arguments import axis_index
from samebits.frontends.onnx.converters.shapes import numbers
from samebits.frontends.onnx.registry import Ints, converter
from samebits.ir.steps import Value
from samebits.lowering.movement import expanded, gathered, parts, sliced
from samebits.lowering.tracer import Tracer


@converter("Transpose")
def transpose(ops: Tracer, x: Value, *, perm: Ints = None) -> Any:
    return ops.transpose(x, perm)


@converter("Expand")
def expand(ops: Tracer, x: Value, shape: Value) -> Any:
    return expanded(ops, x, numbers(ops, shape))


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
    return parts(ops, x, axis, sizes, outputs)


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
    axes = numbers(ops, given_axes, axes) or range(len(starts))
    steps = numbers(ops, given_steps) or [1] * len(starts)
    return sliced(ops, x, starts, ends, axes, steps)


@converter("Gather")
def gather(ops: Tracer, x: Value, indices: Value, *, axis: int = 0) -> Any:
    return gathered(ops, x, indices, axis, elements=False)


@converter("GatherElements")
def gather_elements(ops: Tracer, x: Value, indices: Value, *, axis: int = 0) -> Any:
    return gathered(ops, x, indices, axis, elements=True)


@converter("TopK")
def topk(
    ops: Tracer, x: Value, given: Value | None = None, *, axis: int = -1, k: int = 0, largest: int = 1, sorted: int = 1
) -> Any:
    """The winners come sorted even where `sorted` is 0, which leaves their order open."""
    count = k if given is None else ops.known(given).item()
    return ops.topk(x, count, axis=axis, largest=bool(largest), index_dtype="i64")
