"""Both prior box ops. The rule is in `opspec.priors`."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from layouts import Layout, Tensor
from layouts.dtypes import Array
from opspec.op import Problem
from opspec.priors import Priors
from opspec.selection import as_reorder
from refimpl.arithmetic.scalars import f32, maximum, minimum
from refimpl.ops.movement import reorder
from refimpl.runtime.cpu import Compute
from refimpl.runtime.jit import jit
from refimpl.runtime.threads import in_parallel


def build(problem: Problem[Priors]) -> Compute:
    op, dense = problem.op, Layout(problem.output.shape, "f32")
    priors, (offset, steps) = np.array(op.priors(), f32), op.spacing()
    image = np.array(op.image[::-1], f32)
    pitches = image / np.array(op.grid[::-1], f32) if steps is None else np.array(steps, f32)
    store = reorder.build(as_reorder(problem, dense))

    def compute(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        rows = np.empty((2, *op.grid, len(priors), 4), f32)
        rows[1] = op.variance
        in_parallel(
            partial(_boxes, rows[0], priors, f32(offset), pitches, image, op.divides), op.grid[0], rows[0, 0].size
        )
        store([Tensor(dense, rows)], outputs)

    return compute


@jit
def _boxes(
    boxes: Array, priors: Array, offset: f32, steps: Array, image: Array, divides: bool, start: int, stop: int
) -> None:
    """A row of `priors` is a `Prior`. `steps` and `image` have x first."""
    for h in range(start, stop):
        for w in range(boxes.shape[1]):
            for p in range(len(priors)):
                root, partner, is_clipped = np.sqrt(priors[p, 2]), priors[p, 3], priors[p, 6] != 0
                for axis in range(2):
                    side = np.sqrt(priors[p, axis] * partner) if partner != 0 else priors[p, axis]
                    half = side * f32(0.5) / root if axis else side * f32(0.5) * root
                    centre = (f32(h if axis else w) + offset) * steps[axis] + priors[p, 4 + axis]
                    for end in range(2):
                        corner = centre + half if end else centre - half
                        corner = corner / image[axis] if divides else corner * (f32(1) / image[axis])
                        boxes[h, w, p, 2 * end + axis] = (
                            minimum(maximum(corner, f32(0)), f32(1)) if is_clipped else corner
                        )
