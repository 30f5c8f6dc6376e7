"""The tiles of conv_im2col.cl, and a model of an H100 that chooses among them."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from gpu.ops.conv.conv_mma_tiling import Schedule, limits_of
from gpu.runtime.launch import Traits, groups_for, require

STEP_COUNTS = (9, 8, 7, 5, 4, 3, 2)  # of a stage
MOST_STEPS = STEP_COUNTS[0]
_FEWEST_SLOTS, _MOST_SLOTS = 3, 6
_WARPGROUP_ROWS = 64
_OWN_MEMORY = 1024 + 512  # what the driver, alignment and the mbarriers take of each work-group's share


class Kernel(NamedTuple):
    columns: int
    warpgroups: int
    resident: int  # work-groups on a multiprocessor


KERNELS = tuple(
    Kernel(*each)
    for each in (
        (256, 2, 1),
        (128, 2, 2), (128, 2, 1), (128, 1, 3), (128, 1, 1),
        (96, 2, 2),
        (64, 2, 3), (64, 1, 2), (64, 1, 1),
        (32, 2, 4), (32, 1, 2), (32, 1, 1),
        (16, 2, 4),
    )
)  # fmt: skip
# With mma.sync a warp waits for its own products, so it takes more warps to keep the tensor cores busy.
WARP_KERNELS = tuple(
    Kernel(*each)
    for each in (
        (128, 3, 1), (128, 2, 1), (128, 1, 1),
        (64, 4, 1), (64, 2, 2), (64, 1, 2), (64, 1, 1),
        (32, 2, 2), (32, 1, 1),
        (16, 2, 2),
    )
)  # fmt: skip
# Where the instructions are emulated, every further program only costs a build.
EMULATED_KERNELS = (Kernel(32, 2, 2),)


class Work(NamedTuple):
    """What decides the tiling."""

    rows: int
    columns: int
    steps: int
    step_counts: tuple[int, ...]  # that a stage may have
    is_strided: bool
    is_gathered: bool
    pads_with_codes: bool
    output_instructions: int
    parameter_bytes: tuple[int, int]  # of the post-ops: for each column, and for all


class Tiling(NamedTuple):
    work: Work
    kernel: Kernel
    steps: int  # of a stage
    slots: int  # of the ring
    has_wgmma: bool

    @property
    def name(self) -> str:
        return f"{self.rows}x{self.kernel.columns} r{self.kernel.resident} s{self.steps}"

    @property
    def rows(self) -> int:
        return _WARPGROUP_ROWS * self.kernel.warpgroups

    @property
    def lag(self) -> bool:
        return self.has_wgmma and self.kernel.resident == 1 and self.slots > _FEWEST_SLOTS

    @property
    def tiles(self) -> int:
        return groups_for(self.work.rows, self.rows)

    @property
    def column_sets(self) -> int:
        return groups_for(self.work.columns, self.kernel.columns)

    def workers(self, processors: int) -> int:
        """The work-groups for each set of columns."""
        return min(self.tiles, max(self.kernel.resident * processors // self.column_sets, 1))

    def cycles(self, processors: int) -> float:
        """An estimate that compares with that of conv_mma_tiling.py, fitted to an H100's times on models' layers."""
        work, (columns, warpgroups, resident) = self.work, self.kernel
        stages = groups_for(work.steps, self.steps)
        steps = stages * self.steps
        products = steps * warpgroups * (columns / 2 if self.has_wgmma else 16 + columns)
        slices, streamed = steps * self.rows, steps * columns * (stages > self.slots)
        loads = slices * ((0.86 if work.is_strided else 0.5) + 0.53 * work.pads_with_codes)
        stores = columns * (work.output_instructions + 4.7) / 2  # of one warpgroup
        schedule = Schedule(self.tiles, self.column_sets, self.workers(processors), resident)
        rivals = warpgroups * min(resident, groups_for(schedule.workers * self.column_sets, processors)) - 1
        waits = 0.33 * max(products, loads) if self.has_wgmma else 1.3 * products + 100 * stages
        alone = waits + 416 * stages + (1.4 + 0.7 * rivals) * stores
        instructions = warpgroups * (stores + 117) + slices * (1.1 if work.is_gathered else 0.41)
        on_processor = schedule.cycles(alone, math.hypot(products, loads, instructions), processors)
        # All multiprocessors share the L2 cache, from which each set of columns fetches the rows again.
        fetched = self.tiles * self.column_sets * (slices * (1.82 if work.is_strided else 0.89) + 0.35 * streamed)
        return 3070 + math.cbrt(on_processor**3 + (fetched / processors) ** 3)


def _tilings(work: Work, kernel: Kernel, local_memory: int, has_wgmma: bool) -> Iterator[Tiling]:
    """The longest stages that fit, and for pointwise layers shorter ones if they leave fewer steps empty."""
    each, shared = work.parameter_bytes
    room = local_memory // kernel.resident - _OWN_MEMORY - (each + 20) * kernel.columns - shared
    steps = room // (32 * (_WARPGROUP_ROWS * kernel.warpgroups + kernel.columns))
    counts = [count for count in work.step_counts if count * _FEWEST_SLOTS <= steps]
    if set(work.step_counts) >= {8, 4, 2}:
        counts = [count for count in counts if count in (8, 4, 2)]
    least_empty = MOST_STEPS
    for count in counts:
        if -work.steps % count < least_empty:
            least_empty = -work.steps % count
            yield Tiling(work, kernel, count, min(steps // count, _MOST_SLOTS), has_wgmma)


def ranked_tilings(work: Work, traits: Traits) -> Sequence[Tiling]:
    """Best first."""
    local_memory, has_wgmma = limits_of(traits)
    kernels = EMULATED_KERNELS if traits.is_emulated else KERNELS if has_wgmma else WARP_KERNELS
    return _ranked(kernels, work, local_memory, has_wgmma, traits.compute_units)[: 1 if traits.is_emulated else None]


@lru_cache(maxsize=512)
def _ranked(
    kernels: tuple[Kernel, ...], work: Work, local_memory: int, has_wgmma: bool, processors: int
) -> list[Tiling]:
    candidates = [tiling for kernel in kernels for tiling in _tilings(work, kernel, local_memory, has_wgmma)]
    require(candidates, "no stage of its taps fits in local memory")
    return sorted(candidates, key=lambda tiling: tiling.cycles(processors))
