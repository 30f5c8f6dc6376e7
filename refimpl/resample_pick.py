"""Copies the elements that a list of indices for each axis picks."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from layouts import Layout, Tensor
from layouts.dtypes import Array, as_bits
from refimpl.intrinsics import pointer
from refimpl.jit import jit
from refimpl.threads import in_parallel
from refimpl.tiling import outer_sum

# Marks in place of an offset. A sum of offsets keeps the stronger mark.
IN_PADS, OUTSIDE = -(1 << 52), -(1 << 58)
_LEAST_ROW = 256


class Pick:
    """`sources` has what each output index adds to the input's offset. An OUTSIDE element is `fill`; IN_PADS, zero."""

    def __init__(self, y: Layout, sources: Sequence[Array], fill: Array) -> None:
        order = sorted(range(y.rank), key=lambda axis: -(y.axes[axis].inner_stride or y.axes[axis].stride))
        cut = y.rank
        while cut and math.prod(y.shape[axis] for axis in order[cut:]) < _LEAST_ROW:
            cut -= 1
        self._rows, columns = (
            (outer_sum(sources[axis] for axis in part), outer_sum(y.offsets(axis) for axis in part))
            for part in (order[:cut], order[cut:])
        )
        in_memory = np.argsort(columns[1], kind="stable")
        self._columns = columns[0][in_memory], columns[1][in_memory]
        self._is_dense = bool(self._columns[0].min() >= 0 and (np.diff(self._columns[1]) == 1).all())
        self._fill = as_bits(fill)[0]

    def run(self, x: Tensor, y: Tensor) -> None:
        addresses = x.buffer.ctypes.data, y.buffer.ctypes.data
        task = partial(_pick, *addresses, self._fill, self._rows, self._columns, self._is_dense)
        in_parallel(task, len(self._rows[0]), len(self._columns[0]))


@jit
def _pick(
    x_address: int,
    y_address: int,
    fill: Any,
    rows: tuple[Array, Array],
    columns: tuple[Array, Array],
    is_dense: bool,
    start: int,
    stop: int,
) -> None:
    """With `is_dense`, a row is contiguous in the output and has no marks."""
    x, y = pointer(x_address, type(fill)), pointer(y_address, type(fill))
    (row_reads, row_writes), (reads, writes) = rows, columns
    for row in range(start, stop):
        read, write = row_reads[row], row_writes[row] + writes[0]
        if not is_dense or read < 0:
            for j in range(len(reads)):
                offset = read + reads[j]
                y[row_writes[row] + writes[j]] = (
                    x[offset] if offset >= 0 else fill if offset < OUTSIDE // 2 else type(fill)(0)
                )
        elif row > start and read == row_reads[row - 1]:
            above = row_writes[row - 1] + writes[0]
            for j in range(len(reads)):
                y[write + j] = y[above + j]
        else:
            for j in range(len(reads)):
                y[write + j] = x[read + reads[j]]
