"""Copies that keep every bit, between any two placements."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from layouts import Tensor
from layouts.dtypes import Array
from refimpl.access.memory import Runs, runs_between
from refimpl.access.tiling import Placement, tilings
from refimpl.arithmetic.intrinsics import pointer
from refimpl.runtime.jit import jit
from refimpl.runtime.threads import in_parallel


class Copy:
    def __init__(self, shape: Sequence[int], source: Placement, target: Placement, itemsize: int) -> None:
        self._jobs = []
        for (writes, reads), (write_offsets, read_offsets) in tilings(shape, [target, source]):
            runs = runs_between(read_offsets, write_offsets)
            # Contiguous runs move in the widest words that divide them and their positions.
            words = 1
            if runs.step == runs.slot_step == 1:
                positions = np.concatenate([reads, writes, runs.starts, runs.slots])
                words = int(np.gcd.reduce(positions, initial=np.gcd(runs.length, 8 // itemsize)))
            runs = runs._replace(starts=runs.starts // words, slots=runs.slots // words, length=runs.length // words)
            self._jobs.append((np.dtype(f"u{itemsize * words}").type(), reads // words, writes // words, runs))

    def run(self, x: Tensor, y: Tensor) -> None:
        for word, reads, writes, runs in self._jobs:
            task = partial(_copy, word, x.buffer.ctypes.data, y.buffer.ctypes.data, reads, writes, runs)
            in_parallel(task, len(reads), len(runs.starts) * runs.length)


@jit
def _copy(word: Any, x: int, y: int, reads: Array, writes: Array, runs: Runs, start: int, stop: int) -> None:
    """`word` is any value of the type to move."""
    for tile in range(start, stop):
        _copy_tile(pointer(x, word), reads[tile], pointer(y, word), writes[tile], runs)


@jit
def _copy_tile(x: Any, x_origin: int, y: Any, y_origin: int, runs: Runs) -> None:
    for run in range(len(runs.starts)):
        read, write = x_origin + runs.starts[run], y_origin + runs.slots[run]
        if runs.step == 1 and runs.slot_step == 1:
            for j in range(runs.length):
                y[write + j] = x[read + j]
        else:
            step, slot_step, j = runs.step, runs.slot_step, 0
            while j + 4 <= runs.length:  # the compiler unrolls nothing
                source, target = read + j * step, write + j * slot_step
                y[target], y[target + slot_step] = x[source], x[source + step]
                y[target + 2 * slot_step], y[target + 3 * slot_step] = x[source + 2 * step], x[source + 3 * step]
                j += 4
            while j < runs.length:
                y[write + j * slot_step] = x[read + j * step]
                j += 1
