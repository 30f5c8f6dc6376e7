"""Reductions. The rule is in `opspec.ops.reduce`."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from layouts import Layout, Tensor
from layouts.dtypes import DTYPES, FLOATS, Array, integer_range
from opspec.op import Problem
from opspec.ops.reduce import REDUCTIONS, Reduce
from refimpl.access import grids
from refimpl.access.elements import read
from refimpl.access.grids import STRIP, Source, gather
from refimpl.access.memory import Reader, Runs, load, reader
from refimpl.access.staging import staged
from refimpl.access.tiling import outer_sum
from refimpl.arithmetic.intrinsics import address_of, pointer
from refimpl.arithmetic.scalars import NAN_32, canonical, f32, minimum, of_rank, rank_of
from refimpl.arithmetic.vectors import LANES, add_vector
from refimpl.runtime.cpu import Compute
from refimpl.runtime.jit import jit
from refimpl.runtime.threads import in_parallel

SUM, MEAN, MAX, MIN = map(REDUCTIONS.index, ("sum", "mean", "max", "min"))


def build(problem: Problem[Reduce]) -> Compute:
    is_exact = problem.inputs[0].dtype not in FLOATS and problem.op.function != "mean"
    return staged(problem, "i64" if is_exact else "f32", _dense)


def groups_of(x: Layout, reduced: Sequence[int]) -> tuple[Array, Runs]:
    """Where each group starts, and the runs that list its elements in order."""
    origins = outer_sum(x.offsets(axis) for axis in range(x.rank) if axis not in reduced)
    outer, length, step = list(reduced), 1, 1
    while outer and x.axes[outer[-1]].block == 1 and (length == 1 or x.axes[outer[-1]].stride == length * step):
        axis = outer.pop()
        step = x.axes[axis].stride if length == 1 else step
        length *= x.shape[axis]
        origins = origins + x.axes[axis].offset(0)
    starts = outer_sum(x.offsets(axis) for axis in outer)
    return origins, Runs(starts, np.arange(len(starts)) * length, length, step, 1)


def _dense(problem: Problem[Reduce]) -> Compute:
    (x,), function = problem.inputs, REDUCTIONS.index(problem.op.function)
    origins, runs = groups_of(x, problem.op.split_axes(x.rank)[1])
    length = len(runs.starts) * runs.length
    if x.dtype in FLOATS and function in (SUM, MEAN) and length and grids.starts_with_vector(origins):
        return _in_lanes(origins, outer_sum([runs.starts, np.arange(runs.length) * runs.step]), function == MEAN)

    def part(source: Array, y: Array, start: int, stop: int) -> None:
        if x.dtype in FLOATS:
            _floats(function, reader(source), origins[start:stop], runs, np.empty(length, np.float32), y[start:stop])
            return
        least, greatest = integer_range(x.dtype)
        totals = np.full(stop - start, {MAX: least, MIN: greatest}.get(function, 0), np.int64)
        _integers(function, source.ctypes.data, DTYPES.index(x.dtype), origins[start:stop], runs, totals)
        if function != MEAN:
            y[start:stop] = totals
        else:
            y[start:stop] = totals.astype(f32) / f32(length) if length else np.int32(NAN_32).view(f32)

    def compute(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        in_parallel(partial(part, inputs[0].buffer, outputs[0].buffer), len(origins), length)

    return compute


def _in_lanes(origins: Array, positions: Array, is_mean: bool) -> Compute:
    """For groups that lie side by side, as the features of a blocked format do."""
    origins = np.pad(origins, (0, -len(origins) % LANES), constant_values=-1)
    divisor = f32(len(positions) if is_mean else 1)

    def part(source: Source, y: Array, start: int, stop: int) -> None:
        rows, own = np.empty((len(positions) // STRIP + STRIP, LANES), f32), slice(start * LANES, stop * LANES)
        _sums_in_lanes(divisor, source, origins[own], positions, rows, y[own])

    def compute(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        source = grids.source(inputs[0].buffer.ctypes.data, inputs[0].dtype)
        in_parallel(partial(part, source, outputs[0].buffer), len(origins) // LANES, len(positions) * LANES)

    return compute


@jit
def tree_sum(values: Array) -> f32:
    """Overwrites the values."""
    count = len(values)
    while count >= 16:  # three levels at once
        for i in range(count // 8):
            v = pointer(address_of(values) + 32 * i, np.float32)
            values[i] = ((v[0] + v[1]) + (v[2] + v[3])) + ((v[4] + v[5]) + (v[6] + v[7]))
        if count % 8:
            values[count // 8] = _short_sum(values[count - count % 8 : count])
        count = (count + 7) // 8
    return _short_sum(values[:count]) + f32(0) if count else f32(0)


@jit
def _short_sum(values: Array) -> f32:
    count = len(values)
    while count > 1:
        for i in range(count // 2):
            values[i] = values[2 * i] + values[2 * i + 1]
        if count % 2:
            values[count // 2] = values[count - 1]
        count = (count + 1) // 2
    return values[0]


@jit
def greatest_of(values: Array) -> f32:
    greatest = rank_of(f32(-np.inf))
    for i in range(len(values)):
        greatest = max(greatest, rank_of(values[i]))
    return of_rank(greatest)


@jit
def _sums_in_lanes(divisor: f32, x: Source, origins: Array, positions: Array, rows: Array, y: Array) -> None:
    """`tree_sum` for LANES groups at once. Each STRIP positions are a whole subtree, and leave one row."""
    for group in range(0, len(origins), LANES):
        lanes, strips = origins[group : group + LANES], -(-len(positions) // STRIP)
        for strip in range(strips):
            some = positions[strip * STRIP : (strip + 1) * STRIP]
            gather(x, some, lanes, address_of(rows[strip]))
            _fold_rows(address_of(rows[strip]), len(some))
        _fold_rows(address_of(rows), strips)
        for lane in range(min(LANES, len(y) - group)):
            y[group + lane] = canonical((rows[0, lane] + f32(0)) / divisor)


@jit
def _fold_rows(rows: int, count: int) -> None:
    """Leaves the tree's sums in the first row."""
    span = 1
    while span < count:
        for row in range(0, count - span, 2 * span):
            add_vector(rows + 4 * LANES * row, rows + 4 * LANES * (row + span))
        span *= 2


@jit
def _floats(function: int, x: Reader, origins: Array, runs: Runs, values: Array, y: Array) -> None:
    for group in range(len(origins)):
        load(x, origins[group], runs, values)
        if function == MAX:
            result = greatest_of(values)
        elif function == MIN:
            result = f32(np.inf)
            for value in values:
                result = minimum(result, value)
        else:
            result = tree_sum(values) / f32(len(values) if function == MEAN else 1)
        y[group] = canonical(result)


@jit
def _integers(function: int, address: int, dtype: int, origins: Array, runs: Runs, totals: Array) -> None:
    for group in range(len(origins)):
        total = totals[group]
        for start in runs.starts:
            for j in range(runs.length):
                value = read(address, dtype, origins[group] + start + j * runs.step)
                wrapped = np.int64(np.uint64(total) + np.uint64(value))
                total = max(total, value) if function == MAX else min(total, value) if function == MIN else wrapped
        totals[group] = total
