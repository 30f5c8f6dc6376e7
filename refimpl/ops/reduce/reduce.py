"""Reductions. The rule is in `opspec.ops.reduce`."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from layouts import Layout, Tensor
from layouts.dtypes import DTYPES, FLOATS, Array, integer_range
from opspec.op import Problem
from opspec.ops.reduce import REDUCTIONS, Reduce
from refimpl.access.elements import read
from refimpl.access.memory import Reader, Runs, load, reader
from refimpl.access.staging import staged
from refimpl.access.tiling import outer_sum
from refimpl.arithmetic.scalars import NAN_32, canonical, f32, maximum, minimum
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


@jit
def tree_sum(values: Array) -> f32:
    """Overwrites the values."""
    count = len(values)
    while count > 1:
        for i in range(count // 2):
            values[i] = values[2 * i] + values[2 * i + 1]
        if count % 2:
            values[count // 2] = values[count - 1]
        count = (count + 1) // 2
    return values[0] + f32(0) if count else f32(0)


@jit
def greatest_of(values: Array) -> f32:
    greatest = f32(-np.inf)
    for value in values:
        greatest = maximum(greatest, value)
    return greatest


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
