"""Pads, one-hot rows, and reads and writes at tuples of indices."""

import math
from collections.abc import Sequence
from typing import Any

from layouts import ArgumentError
from layouts.arguments import axis_index, integer
from layouts.dtypes import INTEGERS
from opspec.checks import distinct_axes, require_dtype
from samebits.ir.steps import Value
from samebits.lowering.arithmetic import select
from samebits.lowering.shapes import unsqueezed
from samebits.lowering.tracer import Tracer


def padded(
    ops: Tracer,
    x: Value,
    lower: Sequence[int],
    upper: Sequence[int],
    mode: str = "constant",
    value: Value | None = None,
    axes: Sequence[int] | None = None,
) -> Any:
    """As the op `pad`, on some axes or all. `value` has one element, and may vary."""
    axes = range(x.rank) if axes is None else distinct_axes(axes, x.rank)
    if not len(lower) == len(upper) == len(axes):
        raise ArgumentError(f"it needs a lower and an upper pad for each of {len(axes)} axes")
    by_axis = dict(zip(axes, zip(lower, upper, strict=True), strict=True))
    pads = [by_axis.get(axis, (0, 0)) for axis in range(x.rank)]
    if not any(map(any, pads)):
        return ops.reshape(x, x.shape)
    if value is None or mode != "constant":
        return ops.pad(x, pads, mode=mode)
    value = ops.reshape(value, ())
    if value.is_static:
        return ops.pad(x, pads, value=ops.known(value).item())
    is_inside = ops.pad(ops.elementwise("1", shape=x.shape, dtype="u8"), pads)
    return select(ops, is_inside, ops.pad(x, pads), value)


def one_hot(ops: Tracer, indices: Value, depth: int, axis: int, on: Value, off: Value, counts_back: bool) -> Any:
    """An index out of range gives a row that is all `off`. With `counts_back`, -1 is the last position."""
    axis, depth = axis_index(axis, indices.rank + 1), integer(depth, "depth", 1)
    shape = (*indices.shape[:axis], depth, *indices.shape[axis:])
    is_hot = f"(x0 == i{axis}) | (x0 == i{axis} - {depth})" if counts_back else f"x0 == i{axis}"
    hot = ops.elementwise(is_hot, unsqueezed(ops, ops.cast(indices, "i64"), [axis]), shape=shape, dtype="u8")
    return select(ops, hot, ops.reshape(on, ()), ops.reshape(off, ()))


def gathered_at(ops: Tracer, x: Value, indices: Value, batch_axes: int = 0) -> Any:
    """The last axis of `indices` holds positions along x's leading axes. Both share `batch_axes` before those."""
    rows, numbers, shape = _as_rows(ops, x, indices, batch_axes)
    return ops.reshape(ops.gather(rows, numbers), shape)


def scattered_at(ops: Tracer, x: Value, indices: Value, updates: Value, reduction: str = "replace") -> Any:
    """Updates what `gathered_at` would read, by the rule of the op `scatter`."""
    rows, numbers, shape = _as_rows(ops, x, indices, 0)
    if updates.shape != shape:
        raise ArgumentError(f"updates has shape {list(updates.shape)}; these indices need {list(shape)}")
    updates = ops.reshape(updates, (numbers.shape[0], rows.shape[1]))
    return ops.reshape(ops.scatter(rows, numbers, updates, reduction=reduction), x.shape)


def _as_rows(ops: Tracer, x: Value, indices: Value, batch_axes: int) -> tuple[Value, Value, tuple[int, ...]]:
    """x as a matrix, the number of the row that each tuple names, and the shape of all those rows."""
    require_dtype(indices.layout, INTEGERS, "indices")
    if not 0 <= batch_axes < indices.rank or indices.shape[:batch_axes] != x.shape[:batch_axes]:
        raise ArgumentError(f"x and the indices must share {batch_axes} leading axes, and the indices need one more")
    *outer, depth = indices.shape
    if batch_axes + depth > x.rank:
        raise ArgumentError(f"each tuple has {depth} indices, but x has only {x.rank - batch_axes} axes for them")
    sizes, rest = x.shape[batch_axes : batch_axes + depth], x.shape[batch_axes + depth :]
    rows = ops.reshape(x, (math.prod(x.shape[: batch_axes + depth]), math.prod(rest)))
    count = math.prod(outer)
    tuples = ops.reshape(indices, (count, depth))
    if depth == 1 and not batch_axes:
        return rows, ops.reshape(tuples, [count]), (*outer, *rest)
    # A table for each axis makes each index a subscript, which counts from the end and is checked by itself.
    tables = [ops.elementwise(f"i0 * {math.prod(sizes[a + 1 :])}", shape=[size]) for a, size in enumerate(sizes)]
    terms = [f"x{axis + 1}[x0[i0, {axis}]]" for axis in range(depth)]
    terms += [f"i0 // {max(math.prod(outer[batch_axes:]), 1)} * {math.prod(sizes)}"] * bool(batch_axes)
    numbers = ops.elementwise(" + ".join(terms) or "0", tuples, *tables, shape=[count], dtype="i64")
    return rows, numbers, (*outer, *rest)
