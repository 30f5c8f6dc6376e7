"""Max pooling. The rule is in `opspec.ops.max_pool`.

A maximum has no order, so this takes that of a window's lines first, and then that along the result.
"""

import numpy as np

from layouts.dtypes import FLOATS, Array, integer_range
from opspec.op import Problem
from opspec.ops.max_pool import MaxPool
from refimpl.access.memory import Reader, Runs, load
from refimpl.arithmetic.intrinsics import address_of, float_of, pointer
from refimpl.arithmetic.scalars import f32, of_rank, rank_of
from refimpl.ops.pool.max_pool_lanes import has_lanes, in_lanes
from refimpl.ops.pool.planes import by_planes, covered
from refimpl.runtime.cpu import Compute
from refimpl.runtime.jit import jit


def build(problem: Problem[MaxPool]) -> Compute:
    x = problem.inputs[0]
    least = f32(-np.inf if x.dtype in FLOATS else integer_range(x.dtype)[0])
    if has_lanes(problem):
        return in_lanes(problem, least)
    return by_planes(problem, lambda *arguments: _pool(least, np.empty(x.shape[-1], np.int32), *arguments))


@jit
def _pool(
    least: f32,
    line: Array,
    source: Reader,
    origins: Array,
    runs: Runs,
    flat: Array,
    plane: Array,
    windows: Array,
    pooled: Array,
) -> None:
    (depth, height, width), ranks = plane.shape, pointer(address_of(flat), np.int32)
    taps, stride, dilation, lower = windows[2, 0], windows[2, 1], windows[2, 2], windows[2, 3]
    for number in range(len(origins)):
        load(source, origins[number], runs, flat)
        for i in range(len(flat)):
            ranks[i] = rank_of(float_of(ranks[i]))
        for out_z in range(pooled.shape[1]):
            for out_y in range(pooled.shape[2]):
                for x in range(width):
                    line[x] = rank_of(least)
                for z in covered(windows[0], out_z, depth):
                    for y in covered(windows[1], out_y, height):
                        for x in range(width):
                            line[x] = max(line[x], ranks[(z * height + y) * width + x])
                for out_x in range(pooled.shape[3]):
                    first, greatest = out_x * stride - lower, rank_of(least)
                    x, end = first if first >= 0 else first % dilation, min(first + taps * dilation, width)
                    while x < end:  # `covered`, without the division that counts a range
                        greatest, x = max(greatest, line[x]), x + dilation
                    pooled[number, out_z, out_y, out_x] = of_rank(greatest)
