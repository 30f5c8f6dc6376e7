"""One pass of resample's weighted sums. The lanes of a tile are lines along the resampled axis, summed side by side."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from layouts import Tensor
from layouts.dtypes import Array
from layouts.layout import Axis
from opspec.op import Problem
from refimpl.access.memory import Reader, Writer, load, reader, runs_between, store, writer
from refimpl.access.tiling import strided, tilings
from refimpl.arithmetic.intrinsics import fma
from refimpl.arithmetic.post import Chain, apply_chain, chain_of
from refimpl.arithmetic.scalars import f32
from refimpl.ops.movement.transform import Walk
from refimpl.ops.resample.resample_taps import Taps
from refimpl.runtime.jit import jit
from refimpl.runtime.threads import in_parallel

_WINDOW = 6144  # f32 values of a window that stay in L1
_SCATTERED_LANES = 64  # where each lane has cache lines of its own


class _Line(NamedTuple):
    """Offsets along the resampled axis, and the taps. `fixed` has the weights if they are fixed-point ones."""

    source: Array
    target: Array
    feature_step: int
    first: Array
    weights: Array
    fixed: Array
    rounds: bool


class Pass:
    """Reads the problem's input and writes its output, which differ in length on one axis."""

    def __init__(self, problem: Problem[Any], axis: int, taps: Taps, rounds: bool) -> None:
        x, y = problem.inputs[0], problem.output
        varying = problem.feature_axis if problem.post_varies else None
        self._chain = chain_of(problem.post, problem.features if problem.post_varies else 1)
        fixed = taps.weights if taps.weights.dtype == np.int32 else np.empty((0, 0), np.int32)
        offsets = x.offsets(axis), y.offsets(axis)
        self._line = _Line(*offsets, int(varying == axis), taps.first, taps.weights.astype(f32), fixed, rounds)

        operands = [list(y.axes), list(x.axes), list(strided(int(each == varying) for each in range(x.rank)))]
        for operand in operands:
            operand[axis] = Axis(0, 1, 0, 0)
        is_innermost = x.axes[axis].step < 16
        lanes = _SCATTERED_LANES if is_innermost else min(max(_WINDOW // taps.weights.shape[1], 16), 1024)
        self._tilings = []
        for origins, tile in tilings(
            [1 if each == axis else size for each, size in enumerate(y.shape)], operands, lanes
        ):
            slots = np.arange(len(tile[0]))
            walks = [Walk(origin, runs_between(each, slots)) for origin, each in zip(origins, tile, strict=True)]
            self._tilings.append((len(slots), tuple(walks)))

    def run(self, x: Tensor, y: Tensor) -> None:
        outputs, taps = self._line.weights.shape
        for lanes, walks in self._tilings:
            in_parallel(partial(self._part, x, y, lanes, walks), len(walks[0].origins) * outputs, lanes * taps)

    def _part(self, x: Tensor, y: Tensor, lanes: int, walks: Sequence[Walk], start: int, stop: int) -> None:
        taps, table = self._line.weights.shape[1], self._chain.table
        window = np.empty((taps, lanes), f32), np.empty(taps, np.int64)
        scratch = np.empty(lanes, f32), np.empty(lanes, np.int32), np.empty((len(table), lanes), f32)
        ends = reader(x.buffer), writer(y.buffer), reader(table)
        _blend(start, stop, ends, walks, self._line, self._chain, window, scratch)


@jit
def _blend(
    start: int,
    stop: int,
    ends: tuple[Reader, Writer, Reader],
    walks: Sequence[Walk],
    line: _Line,
    chain: Chain,
    window: tuple[Array, Array],
    scratch: tuple[Array, Array, Array],
) -> None:
    """Makes output `item % m` of tile `item // m`. Input i is kept in row i % taps of the window."""
    (x, y, table), (target, source, features), (rows, held), (sums, whole_sums, parameters) = (
        ends,
        walks,
        window,
        scratch,
    )
    (outputs, taps), lanes, is_fixed = line.weights.shape, len(sums), len(line.fixed) > 0
    for item in range(start, stop):
        tile, o = item // outputs, item % outputs
        is_new_tile = item == start or o == 0
        if is_new_tile:
            for k in range(taps):
                held[k] = -1
        for lane in range(lanes):
            sums[lane], whole_sums[lane] = 0, 1 << 21
        slot = (line.first[o] - 1) % taps
        for k in range(taps):
            i, weight, slot = line.first[o] + k, line.weights[o, k], slot + 1 if slot + 1 < taps else 0
            if weight == 0:
                continue
            values = rows[slot]
            if held[slot] != i:
                load(x, source.origins[tile] + line.source[i], source.runs, values)
                held[slot] = i
            if is_fixed:
                whole_weight = line.fixed[o, k]
                for lane in range(lanes):
                    whole_sums[lane] += whole_weight * np.int32(values[lane])
            else:
                for lane in range(lanes):
                    sums[lane] = fma(weight, values[lane], sums[lane])
        if is_fixed:
            for lane in range(lanes):
                sums[lane] = min(max(whole_sums[lane] >> 22, 0), 255)
        elif line.rounds:
            for lane in range(lanes):
                sums[lane] = np.rint(sums[lane])
        if is_new_tile or line.feature_step:
            for row in range(len(parameters)):
                origin = row * chain.table.shape[1] + features.origins[tile] + o * line.feature_step
                load(table, origin, features.runs, parameters[row])
        apply_chain(chain, parameters, sums, lanes)
        store(y, target.origins[tile] + line.target[o], target.runs, sums)
