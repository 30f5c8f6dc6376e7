"""The tiles of fma_tile.h, and the choice among them."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from gpu.runtime.launch import Launch, Launcher, Traits, Variant, groups_for
from opspec.op import Problem

_EPILOGUE_DEPTH = 24  # a tile's start and end take about as long as this much of k
_WAIT_CYCLES = 12  # for each k, that a work-group waits when no other hides it


class FmaTile(NamedTuple):
    """All but the last are macros of fma_tile.h."""

    height: int
    width: int
    rows: int
    columns: int
    depth: int
    buffers: int
    resident: int  # work-groups on a compute unit
    cycles: float  # that a busy compute unit of an H100 takes for each k

    @property
    def items(self) -> int:
        return self.height // self.rows * (self.width // self.columns)

    @property
    def defines(self) -> dict[str, Any]:
        return {name.upper(): getattr(self, name) for name in self._fields[:-1]}

    def time(self, count: int, depth: int, compute_units: int) -> float:
        """An estimate for the busiest compute unit. A last wave that is not full spreads unevenly."""
        share = groups_for(count, compute_units)
        share += share > self.resident and share % self.resident > 0
        return (groups_for(depth, self.depth) * self.depth + _EPILOGUE_DEPTH) * (share * self.cycles + _WAIT_CYCLES)


TILES = (
    FmaTile(128, 64, 8, 8, 16, 2, 3, 83),
    FmaTile(128, 128, 8, 8, 16, 1, 2, 166),
    FmaTile(256, 32, 8, 8, 16, 1, 3, 86),
    FmaTile(48, 128, 6, 8, 32, 1, 3, 72),
    FmaTile(64, 64, 8, 4, 32, 1, 4, 45),
    FmaTile(32, 32, 2, 4, 64, 1, 5, 18),
)
_CPU_TILES = TILES[0], TILES[3]  # on a CPU's driver, every further program only costs a build

Count = Callable[[int, int], int]  # the tiles of this height and width that a problem has


def fma_variant(
    launches: Callable[[FmaTile, Problem[Any], Traits], list[Launch]],
    size_of: Callable[[Problem[Any]], tuple[Count, int]],
    slow_when: Callable[[Problem[Any], Traits], str | None] = lambda *_: None,
) -> Variant:
    """`size_of` also gives the length of a sum."""

    def ranked(problem: Problem[Any], traits: Traits) -> list[FmaTile]:
        count, depth = size_of(problem)
        tiles = TILES if traits.is_gpu else _CPU_TILES
        return sorted(tiles, key=lambda tile: tile.time(count(tile.height, tile.width), depth, traits.compute_units))

    def best(problem: Problem[Any], traits: Traits) -> list[Launch]:
        return launches(ranked(problem, traits)[0], problem, traits)

    def others(problem: Problem[Any], traits: Traits) -> dict[str, Launcher]:
        return {f"{tile.height}x{tile.width}": partial(launches, tile) for tile in ranked(problem, traits)[1:]}

    def is_slow(problem: Problem[Any], traits: Traits) -> str | None:
        return slow_when(problem, traits) if traits.is_gpu else "is made for GPUs"

    return Variant("fma_tiles", best, is_slow, tiles=others)
