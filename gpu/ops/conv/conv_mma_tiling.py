"""Cuts a convolution into tiles for conv_mma.cl, and chooses their size by a model of an H100."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from gpu.arch import HOPPER, Feature
from gpu.runtime.launch import Traits, groups_for, require

MOST_STEPS = 360  # of a stage
MOST_TILES = 64  # of a work-group
MOST_STAGES = 4  # stages in the ring
COORD_LIMITS = (127, 511, 8191)
_BLOCK_ROWS = 64
_OWN_MEMORY = 2048  # what the driver and the kernel's small tables take of each work-group's share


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


class Work(NamedTuple):
    """What decides the tiling."""

    reaches: tuple[Reach, ...]
    batches: int
    slices: int
    tap_lists: tuple[tuple[int, int], ...]  # (columns, taps): these columns read the same inputs
    groups: int
    output_instructions: int
    parameter_bytes: tuple[int, int]  # of the post-ops: for each column, and for all
    local_memory: int  # of a multiprocessor
    has_wgmma: bool


def limits_of(traits: Traits) -> tuple[int, bool]:
    """The last two fields of Work. An emulation takes Hopper's."""
    arch = HOPPER if traits.is_emulated else traits.arch
    return (arch.local_memory or traits.local_memory) + 1024, Feature.WGMMA in arch.features


KERNELS = tuple(
    Kernel(*each)
    for each in (
        (128, 1, 2, 3),
        (64, 2, 2, 2), (64, 2, 2, 1), (64, 2, 1, 2), (64, 2, 1, 1),
        (32, 2, 4, 2), (32, 2, 2, 2), (32, 2, 1, 2), (32, 2, 1, 1), (32, 1, 1, 1),
        (16, 2, 4, 2), (16, 2, 1, 2), (16, 1, 1, 1),
        (8, 2, 4, 2),
    )
)  # fmt: skip
# With mma.sync the fragments take registers too, and only several blocks make up for loading those of the weights.
WARP_KERNELS = tuple(
    Kernel(*each)
    for each in (
        (64, 2, 4, 1), (64, 2, 2, 2), (64, 2, 2, 1),
        (32, 2, 4, 2), (32, 2, 4, 1), (32, 2, 2, 2), (32, 2, 2, 1), (32, 2, 1, 1), (32, 1, 1, 1),
        (16, 2, 4, 2), (16, 2, 1, 1), (16, 1, 1, 1),
        (8, 2, 4, 2),
    )
)  # fmt: skip
# Where the instructions are emulated, every further program only costs a build.
EMULATED_KERNELS = (Kernel(32, 2, 2, 1),)


class Schedule(NamedTuple):
    """Each set of columns has `workers` persistent work-groups, which share its tiles."""

    tiles: int
    column_sets: int
    workers: int
    resident: int

    def cycles(self, alone: float, busy: float, processors: int) -> float:
        """A tile takes `alone` from start to end, and keeps the units that work-groups share `busy` for so long."""
        rounds, groups = groups_for(self.tiles, self.workers), groups_for(self.workers * self.column_sets, processors)
        share = (groups * rounds + groups_for(self.tiles * self.column_sets, processors)) / 2
        return math.cbrt((rounds * groups_for(groups, self.resident) * alone) ** 3 + (share * busy) ** 3)


class Tiling:
    """A block is 8 by 8 rows along y and x, or 64 along x. A tile is a box of blocks."""

    def __init__(self, work: Work, kernel: Kernel, block: Sequence[int], blocks: Sequence[int]) -> None:
        self.work, self.kernel, self.block, self.blocks = work, kernel, block, blocks
        self.size = [rows * count for rows, count in zip(block, blocks, strict=True)]
        self.counts = [groups_for(reach.rows, rows) for reach, rows in zip(work.reaches, self.size, strict=True)]
        self.halos = [halo_of(r.stride, r.offsets, rows) for r, rows in zip(work.reaches, self.size, strict=True)]
        self.slots = math.prod(len(halo.inputs) for halo in self.halos)
        self.slice_bytes = groups_for(self.slots, 8) * 256  # whole periods of the swizzle
        taps = max(1, *(taps for _, taps in work.tap_lists))
        self.column_sets = work.groups * sum(groups_for(columns, kernel.columns) for columns, _ in work.tap_lists)
        self.tiles = work.batches * math.prod(self.counts)
        each, shared = work.parameter_bytes
        tables = 48 * MOST_TILES + (each + 32) * kernel.columns + shared + 64  # of conv_mma.h, beyond _OWN_MEMORY
        self.stage_memory = (work.local_memory // kernel.resident - _OWN_MEMORY - tables) // 256 * 256
        self.slots_at = self.stage_memory - groups_for(self.slots, 2) * 16
        halo_bytes, weight_bytes = self.slice_bytes, 32 * kernel.columns * taps  # of a slice
        room = self.slots_at // (halo_bytes + weight_bytes)
        room_beside_weights = (self.slots_at - work.slices * weight_bytes) // halo_bytes
        self.keeps_weights = room_beside_weights >= max(min(room, 2), 1)
        room = room_beside_weights if self.keeps_weights else room
        self.stages = groups_for(work.slices, max(min(room // 2, MOST_STEPS // taps), 1))  # of a tile
        self.stage_slices = groups_for(work.slices, self.stages)
        self.stage_bytes, self.stage_weight_bytes = self.stage_slices * halo_bytes, self.stage_slices * weight_bytes
        self.depth = min(room // self.stage_slices, MOST_STAGES)
        self.is_staggered = kernel.resident == 1 and kernel.warpgroups > 1 and self.depth > 1

    @property
    def name(self) -> str:
        """The rows along z, y and x, with the shape of a block, and what is compiled in."""
        rows, block = ("x".join(map(str, each)) for each in (self.size, self.block[1:]))
        return f"{rows}/{block} c{self.kernel.columns} w{self.kernel.warpgroups} r{self.kernel.resident}"

    def workers(self, processors: int) -> int:
        """The work-groups for each set of columns."""
        at_once = max(self.kernel.resident * processors // self.column_sets, 1)
        return min(at_once * groups_for(self.tiles, at_once * MOST_TILES), self.tiles)

    @property
    def fits(self) -> bool:
        spans = (max(halo.inputs) - min(halo.inputs) for halo in self.halos)
        return self.depth > 0 and all(span + 1 < limit for span, limit in zip(spans, COORD_LIMITS, strict=True))

    @cached_property
    def slot_steps(self) -> tuple[int, int, int]:
        _, height, width = (len(halo.inputs) for halo in self.halos)
        return height * width, width, 1

    def cycles(self, processors: int) -> float:
        """An estimate for the busiest multiprocessor, good to about 10%.

        The constants are a least-squares fit to an H200's times on the layers of image and volume models.
        """
        work, kernel = self.work, self.kernel
        taps = work.groups * sum(groups_for(columns, kernel.columns) * taps for columns, taps in work.tap_lists)
        steps, blocks = work.slices * taps / self.column_sets, kernel.warpgroups * kernel.blocks
        slots = work.slices * self.slots
        products = steps * blocks * (18 + 0.23 * kernel.columns)
        if not work.has_wgmma:  # not fitted: the cycles of ldmatrix or those of mma.sync, whichever are more
            fragments = 16 * blocks + kernel.warpgroups * kernel.columns
            products = steps * max(fragments, 0.73 * blocks * kernel.columns)
        loads = 0.68 * slots + (0 if self.keeps_weights else 0.62 * steps * kernel.columns)
        instructions = blocks * kernel.columns * (work.output_instructions + 3) / 2 + 1.7 * slots
        waits = (1580 if self.is_staggered else 1400) * self.stages + loads / 2 * (self.depth == 1)
        alone = max(products, 18 * steps) + 1.1 * instructions / kernel.warpgroups + waits
        busy = math.hypot(products, loads, instructions) + 420 * kernel.warpgroups
        schedule = Schedule(self.tiles, self.column_sets, self.workers(processors), kernel.resident)
        return 3600 + schedule.cycles(alone, busy, processors) * (1 if work.has_wgmma else 1.15)


def tilings(work: Work, kernel: Kernel) -> Iterator[Tiling]:
    count = kernel.warpgroups * kernel.blocks
    factors = [factor for factor in range(1, count + 1) if count % factor == 0]
    for block, z, y in itertools.product(((1, 8, 8), (1, 1, _BLOCK_ROWS)), factors, factors):
        if count % (z * y) == 0 and (tiling := Tiling(work, kernel, block, (z, y, count // (z * y)))).fits:
            yield tiling


def ranked_tilings(work: Work, traits: Traits) -> Sequence[Tiling]:
    """Each kernel's best by the model, best first, and the runner-up of the first."""
    kernels = KERNELS if work.has_wgmma else WARP_KERNELS
    return _ranked(EMULATED_KERNELS if traits.is_emulated else kernels, work, traits.compute_units)


@lru_cache(maxsize=512)
def _ranked(kernels: tuple[Kernel, ...], work: Work, processors: int) -> Sequence[Tiling]:
    candidates = [tiling for kernel in kernels for tiling in tilings(work, kernel)]
    require(candidates, "a tile's taps and inputs do not fit in local memory")
    candidates.sort(key=lambda tiling: tiling.cycles(processors))
    by_kernel: dict[Kernel, list[Tiling]] = {}
    for tiling in candidates:
        by_kernel.setdefault(tiling.kernel, []).append(tiling)
    first, *others = by_kernel.values()
    return (*first[:2], *(own[0] for own in others))
