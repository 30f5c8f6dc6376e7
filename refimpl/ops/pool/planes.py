"""What pooling ops share: each batch and feature is one plane [z, y, x], which is pooled in f32."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from layouts import Tensor
from layouts.dtypes import Array
from opspec.op import Problem
from opspec.pooling import Pool
from refimpl.access.memory import reader
from refimpl.access.staging import staged
from refimpl.ops.reduce.reduce import groups_of
from refimpl.runtime.cpu import Compute
from refimpl.runtime.jit import jit
from refimpl.runtime.threads import in_parallel


def by_planes(problem: Problem[Pool], pool: Callable[..., None]) -> Compute:
    """`pool(source, origins, runs, flat, plane, windows, pooled)` loads each origin's plane into `flat` and pools it.

    `plane` is the same memory as `flat`, and `windows` has a row for each of its axes.
    """
    (x,), missing = problem.inputs, 5 - problem.output.rank
    origins, runs = groups_of(x, range(2, x.rank))
    windows = np.array(problem.op.windows_3d(x.rank), np.int64)
    sizes, pooled = ((*[1] * missing, *layout.shape[2:]) for layout in (x, problem.output))

    def part(source: Array, y: Array, start: int, stop: int) -> None:
        flat = np.empty(math.prod(sizes), np.float32)
        pool(reader(source), origins[start:stop], runs, flat, flat.reshape(sizes), windows, y[start:stop])

    def compute(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        y = outputs[0].buffer.reshape(-1, *pooled)
        in_parallel(partial(part, inputs[0].buffer, y), len(origins), math.prod(pooled) * int(windows[:, 0].max()))

    return staged(problem, "f32", lambda _: compute)


@jit
def covered(window: Array, output: int, size: int) -> range:
    """The positions inside the input that an output's window has taps on."""
    taps, stride, dilation, lower = window[0], window[1], window[2], window[3]
    first = output * stride - lower
    return range(first if first >= 0 else first % dilation, min(first + taps * dilation, size), dilation)
