"""Reorder. The rule is in `opspec.ops.reorder`."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from layouts import Tensor
from layouts.dtypes import Array, integer_range
from layouts.layout import Axis
from opspec.op import Problem
from opspec.ops.reorder import Reorder, conversion, mean_axes
from refimpl.access.copying import Copy
from refimpl.access.tiling import Placement, tilings
from refimpl.ops.movement.transform import Transform
from refimpl.runtime.cpu import Compute
from refimpl.runtime.jit import jit
from refimpl.runtime.threads import in_parallel


def build(problem: Problem[Reorder], source: Placement | None = None) -> Compute:
    """`source` finds the elements, where the input's layout does not."""
    x, y = problem.inputs[0], problem.output
    path, source = conversion(problem), source or x.axes
    if path == "copy":
        copy = Copy(x.shape, source, y.axes, x.itemsize)
        return lambda inputs, outputs: copy.run(inputs[0], outputs[0])
    if path != "float":
        return _between_integers(problem, source, integer_range(y.dtype if path == "saturate" else "i64"))
    if len(problem.inputs) == 1:
        transform = Transform(problem, source=source)
        return lambda inputs, outputs: transform.run(inputs[0], outputs[0])
    return _minus_mean(problem)


def _minus_mean(problem: Problem[Reorder]) -> Compute:
    x, mean = problem.inputs
    own = mean_axes(x, mean)
    first = sum(axis.offset(0) for index, axis in enumerate(mean.axes) if index not in own.values())
    transform = Transform(problem, [mean.axes[own[a]] if a in own else Axis(0, 1, 0, 0) for a in range(x.rank)])
    return lambda inputs, outputs: transform.run(inputs[0], outputs[0], inputs[1].buffer[None, first:])


def _between_integers(problem: Problem[Reorder], source: Placement, limits: tuple[int, int]) -> Compute:
    tiles = tilings(problem.output.shape, [problem.output.axes, source])

    def compute(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        for origins, offsets in tiles:
            task = partial(_convert_integers, inputs[0].buffer, outputs[0].buffer, limits, (*origins, *offsets))
            in_parallel(task, len(origins[0]), len(offsets[0]))

    return compute


@jit
def _convert_integers(
    x: Array, y: Array, limits: tuple[int, int], tiles: Sequence[Array], start: int, stop: int
) -> None:
    """The store keeps the low bits of what the limits let through."""
    y_origins, x_origins, y_offsets, x_offsets = tiles
    for tile in range(start, stop):
        for i in range(len(y_offsets)):
            value = np.int64(x[x_origins[tile] + x_offsets[i]])
            y[y_origins[tile] + y_offsets[i]] = min(max(value, limits[0]), limits[1])
