"""Cuts an output into vectors of neighbouring elements, and lists where each one lies, for offset_table.h.

An offset is a sum with one term per axis, so three small tables describe any layout: columns, rows and planes.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from gpu.include.addressing import INDEX_LIMIT, divisor
from gpu.runtime.launch import GROUP, Constant, groups_for, require
from gpu.runtime.structs import Struct, table_bytes
from layouts.dtypes import Array
from opspec.op import Problem

PADDED = -(1 << 40)  # an offset in the pads; sums with it stay negative
_FROM, _TO, _LANE, _FEATURE = range(4)
_FIELDS = 6  # an OffsetEntry, and two more numbers for the kernel's own use
_IN_PADS, _IN_TAILS = 1 << 26, 1 << 29
_LONGEST_AXIS = 1 << 20

_GRID = Struct("offset_table.h", "Grid")
_ENTRY = Struct("offset_table.h", "OffsetEntry")


class _Digit(NamedTuple):
    """A part of a vector's position, and what each of its values adds to an entry."""

    stride: int
    axis: int | None  # None along the vectors
    entries: Array


class OffsetTable(NamedTuple):
    entries: Constant
    extras: Constant
    columns: int
    rows: int
    planes: int


class Vectors:
    """`problem` has the layouts of one pass. Short lines are joined into longer ones along the `joinable` axes."""

    def __init__(self, problem: Problem[Any], most: int, joinable: Collection[int]) -> None:
        self.x, self.y = x, y = problem.inputs[0], problem.output
        require(max(x.size, y.size) < (1 << 32) - GROUP, "an offset needs more than 32 bits")
        require(max(y.written, default=1) <= _LONGEST_AXIS, "an axis is too long for a table")
        order = [axis for axis in reversed(y.memory_order) if y.written[axis] > 1]
        require(order and y.axes[order[0]].step == 1, "no elements of the output lie side by side")
        self._feature = problem.feature_axis if problem.post_varies else None
        first = y.axes[order[0]]
        self.length = most if first.block == 1 else math.gcd(most, first.block, first.lower)
        self.axes = [order[0]]  # slowest first
        for axis in order[1:] if first.block == 1 else ():
            wants_more = self.lanes < 256 and self.lanes % most and self.lanes * y.shape[axis] <= 1 << 16
            is_next = y.axes[axis].block == 1 and y.axes[axis].stride == self.lanes
            if not (wants_more and is_next and axis in joinable and self._feature not in (axis, *self.axes)):
                break
            self.axes.insert(0, axis)

    @property
    def lanes(self) -> int:
        return math.prod(self.y.shape[axis] for axis in self.axes)

    @property
    def defines(self) -> dict[str, Any]:
        return {"VECTOR": self.length, "LANES_ARE_FEATURES": self._feature in self.axes}

    def by_lane(self, terms: Mapping[int, Array] | Sequence[Array]) -> Array:
        """For each [vector, lane], the sum of its axes' terms. Lanes past the end repeat the last."""
        sums = reduce(np.add.outer, (terms[axis] for axis in self.axes)).reshape(-1)
        return np.pad(sums, (0, -len(sums) % self.length), "edge").reshape(-1, self.length)

    def repeats(self, offsets: Array, times: int) -> bool:
        """Whether each vector reads neighbouring elements, each so many times."""
        fits = offsets == offsets[:, :1] + np.arange(self.length) // times
        return times <= self.length and bool(offsets.min() >= 0 and fits.reshape(-1)[: self.lanes].all())

    def is_aligned(self, sources: Sequence[Array], starts: Array, count: int) -> bool:
        """Whether all loads of `count` elements are aligned, if they lie at `starts` plus the other axes' terms."""
        others = [source for axis, source in enumerate(sources) if axis not in self.axes]
        return not any((terms % count).any() for terms in (starts, *others))

    def offset_table(
        self, sources: Sequence[Array], row_axis: int | None = None, extras: Sequence[int] = ()
    ) -> OffsetTable:
        """`sources` has each axis's terms of the input offset. An entry's extras are its indices on those axes."""
        digits = self._lane_digits()
        digits += [self._digit(axis, sources[axis], extras) for axis in range(self.y.rank) if axis not in self.axes]
        columns, rows, planes = list[_Digit](), list[_Digit](), list[_Digit]()
        for digit in sorted(digits, key=lambda digit: digit.stride):
            if row_axis is not None:
                level = rows if digit.axis == row_axis else planes if rows else columns
            elif len(digit.entries) == 1 or (_count(columns) < 32 and _count([*columns, digit]) <= 1 << 14):
                level = columns
            elif digit.axis is None:
                level = planes if _count(columns) > 1 else columns
            else:
                level = rows if _count(rows) < 16 else planes
            level.append(digit)
        counts = [_count(level) for level in (columns, rows, planes)]
        require(16 * sum(counts) <= max(1 << 20, self.y.nbytes // 4), "the tables would be too large")
        sums = np.concatenate([_sums(level) for level in (columns, rows, planes)]).astype(np.uint32)
        entries = _ENTRY.table(len(sums))
        for field, column in {"from": _FROM, "to": _TO, "lane": _LANE, "feature": _FEATURE}.items():
            entries[field] = sums[:, column]
        return OffsetTable(Constant(table_bytes(entries)), Constant(sums[:, 4:].copy()), *counts)

    def grid(self, table: OffsetTable, depth: int, group_size: int = GROUP) -> tuple[bytes, int]:
        """The Grid for items that each take `depth` rows, and the number of work-groups."""
        chunks = groups_for(table.rows, depth)
        items = table.columns * chunks * table.planes
        require(items < INDEX_LIMIT - GROUP, "an index needs more than 31 bits")
        written = math.prod(self.y.written[axis] for axis in self.axes)
        vectors = groups_for(self.lanes, self.length)
        grid = _GRID(
            columns=divisor(table.columns),
            chunks=divisor(chunks),
            rows=table.rows,
            planes=table.planes,
            lanes=self.lanes,
            written_lanes=written,
            vectors=vectors,
            source_size=self.x.size,
            depth=depth,
        )
        return grid, groups_for(items, group_size)

    def _lane_digits(self) -> list[_Digit]:
        """The vectors of a block are neighbours in memory, and the blocks are not."""
        axis = self.y.axes[self.axes[-1]]
        written = math.prod(self.y.written[each] for each in self.axes)
        origin = sum(self.y.axes[each].offset(0) for each in self.axes)
        inside = axis.block if axis.block > 1 and axis.lower % axis.block == 0 else self.length
        lanes = np.arange(0, inside, self.length), np.arange(0, written, inside)
        inner, outer = (np.zeros((len(each), _FIELDS), np.int64) for each in lanes)
        inner[:, _TO] = inner[:, _LANE] = lanes[0]
        outer[:, _TO], outer[:, _LANE] = origin + axis.offset(lanes[1]) - axis.offset(0), lanes[1]
        return [_Digit(0, None, inner), _Digit(axis.stride, None, outer)]

    def _digit(self, axis: int, source: Array, extras: Sequence[int]) -> _Digit:
        size, entries = self.y.shape[axis], np.zeros((self.y.written[axis], _FIELDS), np.int64)
        entries[:, _TO] = self.y.axes[axis].offset(np.arange(len(entries)))
        entries[:size, _FROM] = np.maximum(source, 0)
        entries[:size, _FEATURE] = np.arange(size) * (axis == self._feature) + (source < 0) * _IN_PADS
        entries[size:, _FEATURE] = _IN_TAILS
        if axis in extras:
            entries[:size, 4 + extras.index(axis)] = np.arange(size)
        return _Digit(self.y.axes[axis].step, axis, entries)


def _count(digits: Sequence[_Digit]) -> int:
    return math.prod(len(digit.entries) for digit in digits)


def _sums(digits: Sequence[_Digit]) -> Array:
    """Every combination of the digits, of which the first is the fastest."""
    sums = np.zeros((1, _FIELDS), np.int64)
    for digit in digits:
        sums = (digit.entries[:, None] + sums).reshape(-1, _FIELDS)
    return sums
