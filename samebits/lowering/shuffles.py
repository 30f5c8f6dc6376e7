"""A reshape, a transpose and a reshape, between which a tensor may have more axes than any op takes.

A Swin transformer cuts a volume into windows so, through eight axes.
"""

import math
from collections.abc import Sequence

from layouts import ArgumentError
from layouts.arguments import integers
from layouts.formats import MAX_RANK
from opspec.checks import distinct_axes
from samebits.ir.steps import Value
from samebits.lowering.tracer import Tracer

MOST_AXES = 32


def resolved_sizes(shape: Sequence[int], wanted: Sequence[int], zero_copies: bool) -> list[int]:
    """What a reshape makes of `shape`. One size may be -1. With `zero_copies`, 0 is that of the same axis."""
    sizes = [shape[a] if size == 0 and zero_copies else size for a, size in enumerate(integers(wanted, "shape", -1))]
    rest = math.prod(size for size in sizes if size != -1)
    resolved = [math.prod(shape) // max(rest, 1) if size == -1 else size for size in sizes]
    if sizes.count(-1) > 1 or (-1 in sizes and not rest) or math.prod(resolved) != math.prod(shape):
        raise ArgumentError(f"{list(shape)} cannot become {list(wanted)}; keep the number of elements")
    return resolved


def shuffled(ops: Tracer, x: Value, sizes: Sequence[int], order: Sequence[int], shape: Sequence[int]) -> Value:
    """x.reshape(sizes).transpose(order).reshape(shape)."""
    if len(sizes) > MOST_AXES:
        raise ArgumentError(f"rank {len(sizes)} is more than the limit of {MOST_AXES}; merge some axes")
    order = distinct_axes(order, len(sizes), "the order")
    if len(order) != len(sizes):
        raise ArgumentError(f"the order must list each of the {len(sizes)} axes")
    wanted = [axis for axis in order if sizes[axis] != 1 and x.layout.count]
    present = sorted(wanted)
    while len(runs := _runs(present, wanted)) > MAX_RANK:
        # Bringing one more run behind the first joins the two.
        first, second = runs[:2]
        rest = [axis for axis in present if axis not in second]
        place = rest.index(first[-1]) + 1
        closer = [*rest[:place], *second, *rest[place:]]
        x, present = _transposed(ops, x, sizes, present, closer), closer
    return ops.reshape(_transposed(ops, x, sizes, present, wanted) if len(runs) > 1 else x, shape)


def _runs(present: Sequence[int], wanted: Sequence[int]) -> list[list[int]]:
    """The wanted order, cut into the longest runs of axes that are neighbours already."""
    runs: list[list[int]] = []
    for axis in wanted:
        if runs and present.index(axis) == present.index(runs[-1][-1]) + 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs


def _transposed(ops: Tracer, x: Value, sizes: Sequence[int], present: Sequence[int], wanted: Sequence[int]) -> Value:
    runs = _runs(present, wanted)
    stored = sorted(runs, key=lambda run: present.index(run[0]))
    merged = ops.reshape(x, [math.prod(sizes[axis] for axis in run) for run in stored])
    return ops.value(ops.transpose(merged, [stored.index(run) for run in runs]))
