"""Max pooling of LANES features at once, for formats in which they lie side by side."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from layouts import Tensor
from layouts.dtypes import Array
from opspec.op import Problem
from opspec.ops.conv_geometry import spatial
from opspec.ops.max_pool import MaxPool
from refimpl.access import grids
from refimpl.access.grids import STRIP, Source, Target, gather, scatter
from refimpl.access.memory import fill
from refimpl.access.sides import Side, position_of, ramp, side_of
from refimpl.arithmetic.intrinsics import address_of, float_of, pointer
from refimpl.arithmetic.scalars import f32, of_rank, rank_of
from refimpl.arithmetic.vectors import LANES, keep_greater
from refimpl.ops.pool.planes import covered
from refimpl.runtime.cpu import Compute
from refimpl.runtime.jit import jit
from refimpl.runtime.threads import in_parallel


def has_lanes(problem: Problem[MaxPool]) -> bool:
    x = problem.inputs[0]
    return grids.starts_with_vector(x.offsets(1)) and not problem.post and x.dtype == problem.output.dtype


def in_lanes(problem: Problem[MaxPool], least: f32) -> Compute:
    (x,), y = problem.inputs, problem.output
    features = np.pad(np.arange(x.shape[1]), (0, -x.shape[1] % LANES), constant_values=-1).reshape(-1, LANES)
    windows, sizes = np.array(problem.op.windows_3d(x.rank), np.int64), np.array([spatial(x.shape), spatial(y.shape)])
    geometry = least, windows, sizes, side_of(x, features), side_of(y, features)
    width, lines = max(x.shape[-1], STRIP), x.shape[0] * len(features) * math.prod(y.shape[2:-1])

    def part(source: Source, target: Target, start: int, stop: int) -> None:
        ranks = np.empty((2, width * LANES), np.int32)
        _pool_lines(*geometry, source, target, np.empty(width, np.int64), ranks, start, stop)

    def compute(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        source = grids.source(inputs[0].buffer.ctypes.data, x.dtype)
        target = grids.target(outputs[0].buffer.ctypes.data, y.dtype, from_integers=False)
        in_parallel(partial(part, source, target), lines, width * LANES)

    return compute


@jit
def _pool_lines(
    least: f32,
    windows: Array,
    sizes: Array,
    x: Side,
    y: Side,
    source: Source,
    target: Target,
    positions: Array,
    ranks: Array,
    start: int,
    stop: int,
) -> None:
    """`sizes` has a row for x and one for y. Lines count along y, then z, then sets of lanes, then the batch."""
    line, tile, width = ranks[0], ranks[1], sizes[0, 2]
    for number in range(start, stop):
        rest, out_y = divmod(number, sizes[1, 1])
        rest, out_z = divmod(rest, sizes[1, 0])
        batch, lanes = divmod(rest, len(x.features))
        fill(line[: width * LANES], rank_of(least))
        for at_z in covered(windows[0], out_z, sizes[0, 0]):
            for at_y in covered(windows[1], out_y, sizes[0, 1]):
                ramp(positions, width, position_of(x, batch, at_z, at_y, 0), x.strides[2])
                gather(source, positions[:width], x.features[lanes], address_of(tile))
                for i in range(width * LANES):
                    line[i] = max(line[i], rank_of(float_of(tile[i])))
        for first in range(0, sizes[1, 2], STRIP):
            count = min(sizes[1, 2] - first, STRIP)
            fill(tile[: count * LANES], rank_of(least))
            for i in range(count):
                for at_x in covered(windows[2], first + i, width):
                    keep_greater(address_of(tile) + 4 * LANES * i, address_of(line) + 4 * LANES * at_x)
            for i in range(count * LANES):
                pointer(address_of(tile), np.float32)[i] = of_rank(tile[i])
            ramp(positions, count, position_of(y, batch, out_z, out_y, first), y.strides[2])
            scatter(target, positions[:count], y.features[lanes], address_of(tile))
