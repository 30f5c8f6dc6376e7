"""Max pooling. The rule is in `opspec.ops.max_pool`."""

from functools import partial

import numpy as np

from layouts.dtypes import FLOATS, Array, integer_range
from opspec.op import Problem
from opspec.ops.max_pool import MaxPool
from refimpl.access.memory import Reader, Runs, load
from refimpl.arithmetic.scalars import canonical, f32, maximum
from refimpl.ops.pool.planes import by_planes, covered
from refimpl.runtime.cpu import Compute
from refimpl.runtime.jit import jit


def build(problem: Problem[MaxPool]) -> Compute:
    dtype = problem.inputs[0].dtype
    return by_planes(problem, partial(_pool, f32(-np.inf if dtype in FLOATS else integer_range(dtype)[0])))


@jit
def _pool(
    least: f32, source: Reader, origins: Array, runs: Runs, flat: Array, plane: Array, windows: Array, pooled: Array
) -> None:
    for number in range(len(origins)):
        load(source, origins[number], runs, flat)
        for out_z in range(pooled.shape[1]):
            for out_y in range(pooled.shape[2]):
                for out_x in range(pooled.shape[3]):
                    greatest = least
                    for z in covered(windows[0], out_z, plane.shape[0]):
                        for y in covered(windows[1], out_y, plane.shape[1]):
                            for x in covered(windows[2], out_x, plane.shape[2]):
                                greatest = maximum(greatest, plane[z, y, x])
                    pooled[number, out_z, out_y, out_x] = canonical(greatest)
