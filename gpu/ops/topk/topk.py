"""TopK's variants. All are portable, and all take any axis and format."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpu.include.addressing import INDEX_LIMIT, axis_struct, divisor, placement_struct, shape_struct
from gpu.ops.movement.zero_tails import zero_tails
from gpu.runtime.launch import (
    GROUP,
    Input,
    Launch,
    Output,
    Program,
    Scratch,
    Traits,
    Variant,
    groups_for,
    power_of_two_above,
    require,
)
from gpu.runtime.structs import Struct
from layouts import Layout
from opspec.op import Problem
from opspec.ops.topk import Topk

_LOCAL_INDEX_BITS = 16  # of a position in a short row, or in the list of winners in local memory
_ANY_INDEX_BITS = 48
_SORT_BYTES = 1 << 14  # the local memory of the histograms, which the sort takes over
_CHUNK_SHIFTS = (4, 5, 6)
_LAUNCH_COST = 24_000  # elements that one work-group selects from in the time of a launch
_LEAST_RANKED = 16  # topk_ranks.cl's BATCH
_MOST_PACKS_IN_TURN = 8
_LONGEST_RUN = 1024
_LEAST_PART = 4096  # elements
_CUT_BYTES, _TALLY_BYTES = 32, 16  # at their widest

_ROWS = Struct("topk.h", "Rows")
_ORDER = Struct("topk.h", "Order")
_PARTS = Struct("topk_merge.cl", "Parts")
_PYRAMID = Struct("topk_radix.cl", "Pyramid")


class Pyramid(NamedTuple):
    """The lengths of a row and of the levels above it."""

    chunk_shift: int
    lengths: tuple[int, ...]

    def cost(self, k: int) -> int:
        return self.lengths[-1] + (len(self.lengths) - 1) * ((k << self.chunk_shift) + _LAUNCH_COST)


class Selection:
    """A problem as `rows` rows of `length` elements."""

    def __init__(self, problem: Problem[Topk], traits: Traits) -> None:
        self.op, self.traits, self.x, (self.values, self.indices) = problem.op, traits, *problem.inputs, problem.outputs
        self.across, self.along = self.op.split_axes(self.x.rank)
        self.k, self.length = self.op.k, self.x.shape[self.along]
        self.rows = math.prod(self.x.shape[axis] for axis in self.across)
        self.pack = 4 if self.x.itemsize == 8 else 8
        self.by_value = self.op.sort == "value"
        self.order = _ORDER(
            largest=self.op.largest, by_value=self.by_value, has_wide_indices=self.indices.dtype == "i64"
        )
        self.operands = Input(0), Output(0), Output(1)
        self.source, self.results = self._rows_struct(self.x), self._rows_struct(self.values)
        require(self.values.axes == self.indices.axes, "the two outputs differ in format or padding")

    def ranks(self) -> list[Launch]:
        require(self.length <= GROUP, f"a row has more than {GROUP} elements")
        require(self.by_value, "the results are not sorted by value")
        require(self.rows < INDEX_LIMIT, "a row's number needs more than 31 bits")
        lanes = max(_LEAST_RANKED, power_of_two_above(self.length))
        shape = np.uint32(self.rows), np.uint32(lanes.bit_length() - 1)
        arguments = *self.operands, self.source, self.results, self.order, *shape
        program = self._program("topk_ranks.cl", _LOCAL_INDEX_BITS)
        return [Launch(program, "topk_ranks", groups_for(self.rows * lanes), arguments)]

    def ranks_is_slow(self) -> str | None:
        pairs = self.rows * max(_LEAST_RANKED, self.length) ** 2
        return "the rows are many" if pairs > self.k * self.traits.compute_units << 14 else None

    def best(self) -> list[Launch]:
        require(self.k == 1, "k is above 1")
        self._require_narrow_indices()
        # The parts fill the device several times over before any item takes a second pack.
        packs = groups_for(self.rows * self.length, 16 * self.traits.compute_units * GROUP * self.pack)
        part = min(packs, _MOST_PACKS_IN_TURN) * GROUP * self.pack
        parts = groups_for(self.length, part)
        require(self.rows * parts < INDEX_LIMIT, "a part's number needs more than 31 bits")
        program = self._program("topk_best.cl", 32, IS_GPU=self.traits.is_gpu)
        bests = Scratch(self.rows * parts * self._entry_bytes(32))
        first = Input(0), bests, self.source, self.order, divisor(parts), np.uint32(part)
        last = *self.operands, bests, self.source, self.results, self.order, np.uint32(parts)
        return [
            Launch(program, "topk_best_of_part", self.rows * parts, first),
            Launch(program, "topk_best_of_row", self.rows, last),
        ]

    def best_is_slow(self) -> str | None:
        if not self._is_contiguous:
            return "a row's elements lie apart"
        return "the rows are short" if self.length < _LAUNCH_COST else None

    def short(self) -> list[Launch]:
        depth = 1 if self.k == 1 else max(4, power_of_two_above(self.k))
        most = _SORT_BYTES // (GROUP // 2 * self._entry_bytes(_LOCAL_INDEX_BITS))
        require(depth <= most, f"k is above {most}")
        require(self.length < (1 << _LOCAL_INDEX_BITS) - self.pack, "an index needs more than 16 bits")
        require(self.rows < INDEX_LIMIT, "a row's number needs more than 31 bits")
        program = self._program("topk_short.cl", _LOCAL_INDEX_BITS, DEPTH=depth, IS_GPU=self.traits.is_gpu)
        shape = np.uint32(self.rows), np.uint32(self._lanes.bit_length() - 1)
        arguments = *self.operands, self.source, self.results, self.order, *shape
        return [Launch(program, "topk_short", groups_for(self.rows * self._lanes), arguments)]

    def short_is_slow(self) -> str | None:
        is_long = self.length // self._lanes * self.k > 1024 and self.rows < 64 * self.traits.compute_units
        return "the rows are long" if is_long or self.length * self.k > 1 << 16 else None

    def radix(self) -> list[Launch]:
        return self._descend(Pyramid(0, (self.length,)))

    def radix_is_slow(self) -> str | None:
        if self._pyramid is None or self.k > self._most_local_k:
            return None
        turns = max(1, self.rows / (2 * self.traits.compute_units))
        saved = self.length - (self._pyramid.cost(self.k) - _LAUNCH_COST)
        return "the rows are long" if (saved - 4096) * turns > _LAUNCH_COST else None

    def pyramid(self) -> list[Launch]:
        require(self._pyramid, "a row has fewer than k chunks")
        assert self._pyramid is not None
        return self._descend(self._pyramid)

    def large_k(self) -> list[Launch]:
        self._require_narrow_indices()
        program = self._program("topk_merge.cl", 32, LONGEST_RUN=_LONGEST_RUN)
        lists = Scratch(self.rows * self.k * self._entry_bytes(32))
        arguments = Input(0), lists, self.source, self.order, np.uint64(self.k)
        return [Launch(program, "topk_list_row", self.rows, arguments), *self._sort(program, lists)]

    def large_k_is_slow(self) -> str | None:
        is_starved = self.length > 6 * _LAUNCH_COST and self.rows < self.traits.compute_units
        return "one work-group for each row would leave the device idle" if is_starved else None

    def general(self) -> list[Launch]:
        program = self._program("topk_merge.cl", _ANY_INDEX_BITS, LONGEST_RUN=_LONGEST_RUN)
        part = max(_LEAST_PART, groups_for(self.length, GROUP * self.pack) * self.pack)
        count = groups_for(self.length, part)
        parts, groups = _PARTS(k=self.k, packs=part // self.pack, count=count), self.rows * count
        cuts, next_cuts = Scratch(self.rows * _CUT_BYTES), Scratch(self.rows * _CUT_BYTES)
        counts, tallies = Scratch(groups * GROUP * 4), Scratch(groups * _TALLY_BYTES)
        lists = Scratch(self.rows * self.k * self._entry_bytes(_ANY_INDEX_BITS))
        row = self.source, self.order, parts
        launches = []
        for shift in map(np.int32, range(8 * self.x.itemsize - 8, -1, -8)):
            launches.append(Launch(program, "topk_count", groups, (Input(0), cuts, counts, *row, shift)))
            launches.append(Launch(program, "topk_narrow", self.rows, (cuts, counts, next_cuts, parts, shift)))
            cuts, next_cuts = next_cuts, cuts
        launches.append(Launch(program, "topk_tally", groups, (Input(0), cuts, tallies, *row)))
        launches.append(Launch(program, "topk_list_part", groups, (Input(0), cuts, tallies, lists, *row)))
        return launches + self._sort(program, lists)

    def _descend(self, pyramid: Pyramid) -> list[Launch]:
        require(self.k <= self._most_local_k, f"k is above {self._most_local_k}")
        self._require_narrow_indices()
        program = self._program("topk_radix.cl", _LOCAL_INDEX_BITS, MOST_K=self._most_local_k)
        levels = pyramid.lengths[1:]
        pitch = sum(groups_for(length, self.pack) * self.pack for length in levels)
        shape = _PYRAMID(levels=len(levels), chunk_shift=pyramid.chunk_shift, pitch=pitch)
        maxima = Scratch(self.rows * pitch * self.x.itemsize) if levels else None
        launches = []
        for level, length in enumerate(levels, 1):
            items, by_rows = self.rows * length, level == 1 and not self._is_contiguous
            require(items < INDEX_LIMIT, "a chunk's number needs more than 31 bits")
            walk = np.uint32(level), np.uint32(items), divisor(self.rows if by_rows else length), np.uint32(by_rows)
            arguments = Input(0), maxima, self.source, self.order, shape, *walk
            launches.append(Launch(program, "topk_maxima", groups_for(items), arguments))
        sort_size = np.uint32(max(4, power_of_two_above(self.k)) if self.by_value else 4)
        last = *self.operands, maxima, self.source, self.results, self.order, shape, sort_size
        return [*launches, Launch(program, "topk_radix", self.rows, last)]

    def _sort(self, program: Program, lists: Scratch) -> list[Launch]:
        """From each row's list of winners to the outputs."""
        total, launches, shifts = self.rows * self.k, [], [0, 0]
        if self.by_value:
            run = max(4, min(_LONGEST_RUN, power_of_two_above(self.k)))
            arguments = lists, np.uint64(self.k), np.uint32(run)
            launches.append(Launch(program, "topk_sort_runs", self.rows * groups_for(self.k, run), arguments))
            # Merging many runs at once saves launches, and costs more searches.
            step, last = 4 if total <= 1 << 18 else 1, (max(self.k, run) - 1).bit_length()
            first = run.bit_length() - 1
            shifts = [first, *range(first + step, last, step), last]
        *merges, final = zip(map(np.uint32, shifts), map(np.uint32, shifts[1:]), strict=False)
        spare = Scratch(lists.nbytes)
        for merge in merges:
            merging = lists, spare, np.uint64(self.k), np.uint64(total), *merge
            launches.append(Launch(program, "topk_merge", groups_for(total), merging))
            lists, spare = spare, lists
        finishing = *self.operands, lists, self.source, self.results, self.order, np.uint64(total), *final
        return [*launches, Launch(program, "topk_finish", groups_for(total), finishing)]

    @cached_property
    def _pyramid(self) -> Pyramid | None:
        """The cheapest one whose top has at least k elements."""
        pyramids = []
        for shift in _CHUNK_SHIFTS:
            lengths: tuple[int, ...] = (self.length,)
            while lengths[-1] > 1 and (above := groups_for(lengths[-1], 1 << shift)) >= self.k:
                lengths += (above,)
                pyramids.append(Pyramid(shift, lengths))
        return min(pyramids, key=lambda pyramid: pyramid.cost(self.k), default=None)

    @cached_property
    def _lanes(self) -> int:
        """Enough to fill the device, but with more elements to read than entries to merge."""
        wanted = groups_for(self.traits.compute_units * 4 * GROUP, self.rows)
        wanted = max(wanted, self.length // 256) if self._is_contiguous else wanted
        return min(GROUP, power_of_two_above(min(wanted, self.length // max(self.pack, 8 * self.k))))

    @property
    def _is_contiguous(self) -> bool:
        axis = self.x.axes[self.along]
        return axis.block == axis.stride == 1

    @property
    def _most_local_k(self) -> int:
        return min(2048, _SORT_BYTES // self._entry_bytes(_LOCAL_INDEX_BITS))

    def _require_narrow_indices(self) -> None:
        require(max(self.length, self.rows) < INDEX_LIMIT, "an index needs more than 31 bits")

    def _entry_bytes(self, index_bits: int) -> int:
        return max(4, power_of_two_above(self.x.itemsize + index_bits // 8))

    def _program(self, file: str, index_bits: int, **defines: int) -> Program:
        return Program.of(file, {"DTYPE": self.x.dtype.upper(), "INDEX_BITS": index_bits, **defines})

    def _rows_struct(self, layout: Layout) -> bytes:
        is_dense = layout.is_dense and self.rows < INDEX_LIMIT
        return _ROWS(
            across=placement_struct([layout.axes[axis] for axis in self.across]),
            shape=shape_struct([layout.shape[axis] for axis in self.across]),
            along=axis_struct(layout.axes[self.along]),
            length=layout.shape[self.along],
            inner=divisor(math.prod(layout.shape[self.along + 1 :]) if is_dense else 1),
            is_dense=is_dense,
        )


def _variant(
    launches: Callable[[Selection], list[Launch]], slow_when: Callable[[Selection], str | None] = lambda _: None
) -> Variant:
    def with_tails(problem: Problem[Topk], traits: Traits) -> list[Launch]:
        tails = [launch for number, y in enumerate(problem.outputs) for launch in zero_tails(y, traits, number)]
        return launches(Selection(problem, traits)) + tails

    return Variant(launches.__name__, with_tails, lambda problem, traits: slow_when(Selection(problem, traits)))


VARIANTS = (
    _variant(Selection.ranks, Selection.ranks_is_slow),
    _variant(Selection.best, Selection.best_is_slow),
    _variant(Selection.short, Selection.short_is_slow),
    _variant(Selection.radix, Selection.radix_is_slow),
    _variant(Selection.pyramid),
    _variant(Selection.large_k, Selection.large_k_is_slow),
    _variant(Selection.general),
)
