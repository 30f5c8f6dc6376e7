"""Max pooling. The rule is in `opspec.ops.max_pool`."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from layouts import Tensor
from layouts.dtypes import FLOATS, Array, integer_range
from opspec.op import Problem
from opspec.ops.max_pool import MaxPool, Window
from refimpl.access.memory import Reader, Runs, load, reader
from refimpl.access.staging import staged
from refimpl.arithmetic.scalars import canonical, f32, maximum
from refimpl.ops.reduce.reduce import groups_of
from refimpl.runtime.cpu import Compute
from refimpl.runtime.jit import jit
from refimpl.runtime.threads import in_parallel


def build(problem: Problem[MaxPool]) -> Compute:
    return staged(problem, "f32", _dense)


def _dense(problem: Problem[MaxPool]) -> Compute:
    (x,), missing = problem.inputs, 5 - problem.output.rank
    origins, runs = groups_of(x, range(2, x.rank))
    windows = np.array([Window(1, 1, 1, 0, 0)] * missing + problem.op.windows(x.rank - 2), np.int64)
    sizes, pooled = ((*[1] * missing, *layout.shape[2:]) for layout in (x, problem.output))
    least = f32(-np.inf if x.dtype in FLOATS else integer_range(x.dtype)[0])

    def part(source: Array, y: Array, start: int, stop: int) -> None:
        plane = np.empty(math.prod(sizes), np.float32)
        _pool(reader(source), origins[start:stop], runs, plane, plane.reshape(sizes), windows, least, y[start:stop])

    def compute(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        y = outputs[0].buffer.reshape(-1, *pooled)
        in_parallel(partial(part, inputs[0].buffer, y), len(origins), math.prod(pooled) * int(windows[:, 0].max()))

    return compute


@jit
def _covered(window: Array, output: int, size: int) -> range:
    """The positions inside the input that an output's window has taps on."""
    taps, stride, dilation, lower = window[0], window[1], window[2], window[3]
    first = output * stride - lower
    return range(first if first >= 0 else first % dilation, min(first + taps * dilation, size), dilation)


@jit
def _pool(
    source: Reader, origins: Array, runs: Runs, flat: Array, plane: Array, windows: Array, least: f32, pooled: Array
) -> None:
    for number in range(len(origins)):
        load(source, origins[number], runs, flat)
        for out_z in range(pooled.shape[1]):
            for out_y in range(pooled.shape[2]):
                for out_x in range(pooled.shape[3]):
                    greatest = least
                    for z in _covered(windows[0], out_z, plane.shape[0]):
                        for y in _covered(windows[1], out_y, plane.shape[1]):
                            for x in _covered(windows[2], out_x, plane.shape[2]):
                                greatest = maximum(greatest, plane[z, y, x])
                    pooled[number, out_z, out_y, out_x] = canonical(greatest)
