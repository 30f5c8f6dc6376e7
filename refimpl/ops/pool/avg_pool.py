"""Average pooling. The rule is in `opspec.ops.avg_pool`."""

from functools import partial

from layouts.dtypes import Array
from opspec.op import Problem
from opspec.ops.avg_pool import AvgPool
from refimpl.access.memory import Reader, Runs, load
from refimpl.arithmetic.scalars import canonical, f32
from refimpl.ops.pool.planes import by_planes, covered
from refimpl.runtime.cpu import Compute
from refimpl.runtime.jit import jit


def build(problem: Problem[AvgPool]) -> Compute:
    return by_planes(problem, partial(_pool, problem.op.count_include_pad))


@jit
def _pool(
    with_pads: bool,
    source: Reader,
    origins: Array,
    runs: Runs,
    flat: Array,
    plane: Array,
    windows: Array,
    pooled: Array,
) -> None:
    depth, height, width = plane.shape
    for number in range(len(origins)):
        load(source, origins[number], runs, flat)
        for z in range(pooled.shape[1]):
            for y in range(pooled.shape[2]):
                zs, ys = covered(windows[0], z, depth), covered(windows[1], y, height)
                lines = _count(windows[0], z, depth, with_pads) * _count(windows[1], y, height, with_pads)
                for x in range(pooled.shape[3]):
                    total = _sum(plane, zs, ys, covered(windows[2], x, width))
                    pooled[number, z, y, x] = canonical(total / (lines * _count(windows[2], x, width, with_pads)))


@jit
def _sum(values: Array, zs: range, ys: range, xs: range) -> f32:
    total = f32(0)
    for z in zs:
        plane = f32(0)
        for y in ys:
            line = f32(0)
            for x in xs:
                line += values[z, y, x]
            plane += line
        total += plane
    return total


@jit
def _count(window: Array, output: int, size: int, with_pads: bool) -> f32:
    if not with_pads:
        return f32(len(covered(window, output, size)))
    taps, stride, dilation, lower, upper = window[0], window[1], window[2], window[3], window[4]
    return f32(min(taps, len(range(output * stride, lower + size + upper, dilation))))
