"""Copies the elements that a list of indices for each axis picks."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from layouts import Layout, Tensor
from layouts.dtypes import Array, as_bits
from refimpl.access.tiling import outer_sum
from refimpl.arithmetic.intrinsics import pointer
from refimpl.runtime.jit import jit
from refimpl.runtime.threads import in_parallel

# Marks in place of an offset. A sum of offsets keeps the stronger mark.
IN_PADS, OUTSIDE = -(1 << 52), -(1 << 58)
_LEAST_ROW = 256


class Pick:
    """`sources` has what each output index adds to the input's offset. An OUTSIDE element is `fill`; IN_PADS, zero."""

    def __init__(self, y: Layout, sources: Sequence[Array], fill: Array) -> None:
        order = y.memory_order
        cut = y.rank
        while cut and math.prod(y.shape[axis] for axis in order[cut:]) < _LEAST_ROW:
            cut -= 1
        self._rows, columns = (
            (outer_sum(sources[axis] for axis in part), outer_sum(y.offsets(axis) for axis in part))
            for part in (order[:cut], order[cut:])
        )
        in_memory = np.argsort(columns[1], kind="stable")
        reads, writes = columns[0][in_memory], columns[1][in_memory]
        self._width, self._is_dense = len(reads), bool(reads.min() >= 0 and (np.diff(writes) == 1).all())
        starts = np.append(0, 1 + np.flatnonzero((np.diff(reads) != 1) | (np.diff(writes) != 1)))
        self._is_dense &= len(starts) > self._width // 8  # long runs are quicker still
        starts = np.arange(self._width) if self._is_dense else starts
        self._runs = reads[starts], writes[starts], np.diff(starts, append=self._width)
        self._fill = as_bits(fill)[0]

    def run(self, x: Tensor, y: Tensor) -> None:
        addresses = x.buffer.ctypes.data, y.buffer.ctypes.data
        task = partial(_pick, *addresses, self._fill, self._rows, self._runs, self._is_dense)
        in_parallel(task, len(self._rows[0]), self._width)


@jit
def _pick(
    x_address: int,
    y_address: int,
    fill: Any,
    rows: tuple[Array, Array],
    runs: tuple[Array, Array, Array],
    is_dense: bool,
    start: int,
    stop: int,
) -> None:
    """With `is_dense`, a row is contiguous in the output, has no marks, and is listed element by element."""
    x, y = pointer(x_address, type(fill)), pointer(y_address, type(fill))
    (row_reads, row_writes), (reads, writes, lengths) = rows, runs
    for row in range(start, stop):
        read, write = row_reads[row], row_writes[row] + writes[0]
        if not is_dense or read < 0:
            for j in range(len(reads)):
                source, target = read + reads[j], row_writes[row] + writes[j]
                if source >= 0:
                    for i in range(lengths[j]):
                        y[target + i] = x[source + i]
                else:
                    for i in range(lengths[j]):
                        y[target + i] = fill if source < OUTSIDE // 2 else type(fill)(0)
        elif row > start and read == row_reads[row - 1]:
            above = row_writes[row - 1] + writes[0]
            for j in range(len(reads)):
                y[write + j] = y[above + j]
        else:
            for j in range(len(reads)):
                y[write + j] = x[read + reads[j]]
