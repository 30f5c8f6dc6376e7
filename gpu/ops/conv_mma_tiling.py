"""Cuts a convolution into tiles for conv_mma.cl, and chooses their size by a model of an H100."""

import itertools
import math
import os
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from gpu.launch import Traits, groups_for, require

MOST_TAPS = 480  # of all phases together
DEEPEST = 4  # stages in the ring
SPOT_LIMITS = (127, 511, 8191)
_BLOCK_ROWS = 64
_LOCAL_MEMORY = 228 * 1024  # of a multiprocessor
_OWN_MEMORY = 2304  # what the driver and the kernel's small tables take of each work-group's share


class Reach(NamedTuple):
    """Along one axis, row j reads the inputs j * stride + offset."""

    rows: int
    stride: int
    offsets: tuple[int, ...]


class Halo(NamedTuple):
    """Along one axis: the input in each slot, counted from the tile's first, and the slot of row 0 for each offset."""

    inputs: list[int]
    slots: dict[int, int]


@lru_cache(maxsize=1024)
def halo_of(stride: int, offsets: tuple[int, ...], rows: int) -> Halo:
    """Inputs are sorted by their remainder of the stride, so that each offset finds its rows in neighbouring slots."""
    needed = {offset + row * stride for offset in offsets for row in range(rows)}
    inputs = sorted(needed, key=lambda at: (at % stride, at))
    return Halo(inputs, {offset: inputs.index(offset) for offset in offsets})


class Kernel(NamedTuple):
    """What is compiled in."""

    columns: int
    warpgroups: int
    blocks: int  # of 64 rows, for each warpgroup
    resident: int  # work-groups on a multiprocessor

    @property
    def stage_memory(self) -> int:
        return _LOCAL_MEMORY // self.resident // 1024 * 1024 - _OWN_MEMORY


class Work(NamedTuple):
    """What decides the tiling."""

    reaches: tuple[Reach, ...]
    batches: int
    slices: int
    column_sets: tuple[tuple[int, int], ...]  # (columns, taps): the columns of a set read the same inputs
    groups: int


_KERNELS = [
    Kernel(*each)
    for each in (
        (16, 2, 4, 2), (32, 2, 4, 2), (32, 2, 2, 2), (64, 2, 2, 2), (64, 2, 2, 1), (64, 2, 1, 2), (32, 2, 1, 2),
        (128, 2, 1, 2), (16, 1, 1, 2), (32, 1, 1, 2), (32, 2, 1, 1), (16, 1, 1, 1),
    )
]  # fmt: skip
# Where the instructions are emulated, every further program only costs a build.
_EMULATED_KERNELS = [Kernel(32, 2, 2, 1)]


class Tiling:
    """A block is 8 by 8 rows along y and x, or 64 along x. A tile is a box of blocks."""

    def __init__(self, work: Work, kernel: Kernel, block: Sequence[int], blocks: Sequence[int]) -> None:
        self.work, self.kernel, self.block, self.blocks = work, kernel, block, blocks
        self.size = [rows * count for rows, count in zip(block, blocks, strict=True)]
        self.counts = [groups_for(reach.rows, rows) for reach, rows in zip(work.reaches, self.size, strict=True)]
        self.halos = [halo_of(r.stride, r.offsets, rows) for r, rows in zip(work.reaches, self.size, strict=True)]
        self.slots = math.prod(len(halo.inputs) for halo in self.halos)
        self.half_step = (16 * self.slots + 63) // 128 * 128 + 64  # the two halves of a slice lie in different banks
        self.slice_bytes = 2 * self.half_step + 32 * kernel.columns * max(taps for _, taps in work.column_sets)
        self.column_tiles = work.groups * sum(groups_for(columns, kernel.columns) for columns, _ in work.column_sets)
        self.tiles = work.batches * math.prod(self.counts) * self.column_tiles
        room = kernel.stage_memory // self.slice_bytes
        self.stage_slices = groups_for(work.slices, groups_for(work.slices, max(room // 2, 1)))
        self.depth = min(room // self.stage_slices, DEEPEST)

    @property
    def fits(self) -> bool:
        spans = (max(halo.inputs) - min(halo.inputs) for halo in self.halos)
        return self.depth > 0 and all(span < limit for span, limit in zip(spans, SPOT_LIMITS, strict=True))

    @cached_property
    def slot_steps(self) -> tuple[int, int, int]:
        _, height, width = (len(halo.inputs) for halo in self.halos)
        return height * width, width, 1

    def cycles(self, processors: int) -> float:
        """An estimate for the busiest multiprocessor."""
        work, kernel = self.work, self.kernel
        steps = work.groups * sum(groups_for(columns, kernel.columns) * taps for columns, taps in work.column_sets)
        steps, blocks = work.slices * steps / self.column_tiles, kernel.warpgroups * kernel.blocks
        step = max(kernel.columns / 2, 16 + kernel.columns / 4)
        products = steps * blocks * step
        loads = (work.slices * self.slots + steps * kernel.columns) * 32 / 30
        stages = groups_for(work.slices, self.stage_slices)
        issue = blocks * kernel.columns * 7 + work.slices * self.slots / 2 + 200 * kernel.warpgroups
        alone = max(products, steps * 45) + issue + 1000 + 400 * stages
        alone = max(alone, loads) if self.depth > 1 else alone + loads + 800 * stages
        tiles = groups_for(self.tiles, processors)
        return (
            max(groups_for(tiles, kernel.resident) * alone, tiles * max(products, loads, issue)) + 0.2 * tiles * loads
        )


def tilings(work: Work, kernel: Kernel) -> Iterator[Tiling]:
    count = kernel.warpgroups * kernel.blocks
    factors = [factor for factor in range(1, count + 1) if count % factor == 0]
    for block, z, y in itertools.product(((1, 8, 8), (1, 1, _BLOCK_ROWS)), factors, factors):
        if count % (z * y) == 0 and (tiling := Tiling(work, kernel, block, (z, y, count // (z * y)))).fits:
            yield tiling


def best_tiling(work: Work, traits: Traits) -> Tiling:
    kernels = _KERNELS if traits.sm else _EMULATED_KERNELS
    if os.environ.get("T_KERNEL"):
        kernels = [Kernel(*eval(os.environ["T_KERNEL"]))]
    candidates = [tiling for kernel in kernels for tiling in tilings(work, kernel)]
    require(candidates, "a tile's taps and inputs do not fit in local memory")
    return min(candidates, key=lambda tiling: tiling.cycles(traits.compute_units))
