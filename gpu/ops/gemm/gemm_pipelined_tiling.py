"""The tiles of gemm_pipelined.cl, and an estimate of which is the fastest for a product."""

import math
from typing import NamedTuple

from gpu.ops.gemm.gemm import GemmCall
from gpu.runtime.launch import groups_for

STRIP_ROWS = 64
PANEL = 64
LINE_BYTES = 128


class Tile(NamedTuple):
    height: int
    width: int
    maps: bool = False
    cluster: int = 1
    pingpong: bool = False
    panels: int = 0

    @property
    def name(self) -> str:
        options = {"maps": self.maps, "cluster": self.cluster > 1, "pingpong": self.pingpong}
        return "-".join([f"{self.height}x{self.width}", *(name for name, is_set in options.items() if is_set)])


FLOAT_TILES = (
    Tile(16, 8),
    Tile(16, 16),
    Tile(16, 32),
    Tile(16, 48),
    Tile(16, 64),
    Tile(16, 128),
    Tile(32, 32),
    Tile(64, 32),
    Tile(64, 48),
    Tile(64, 64),
    Tile(64, 128),
    Tile(128, 64),
    Tile(128, 96),
    Tile(64, 256, maps=True),
    Tile(128, 128, maps=True),
    Tile(128, 192, maps=True),
    Tile(128, 256, maps=True),
    Tile(128, 256, maps=True, cluster=2),
    Tile(128, 192, maps=True, pingpong=True),
    Tile(128, 192, maps=True, cluster=2, pingpong=True),
)
CODE_TILES = (Tile(128, 256),)


def cycles(call: GemmCall, tile: Tile, compute_units: int) -> float:
    """About how long the busiest multiprocessor takes."""
    rows = min(tile.height, math.ceil(call.rows_each))
    multiply = 4 * groups_for(rows, STRIP_ROWS) * max(tile.width / 2, 16 + tile.width / 4, 24)
    load = (rows + tile.width * (1 if tile.cluster == 1 else 0.8)) * LINE_BYTES / (50 if tile.maps else 44)
    loop, store = groups_for(call.depth, PANEL) * max(multiply, load), 400 + rows * tile.width / 12
    waves = groups_for(call.tiles(tile.cluster * tile.height, tile.width), max(compute_units // tile.cluster, 1))
    total = waves * max(loop, store) + 1.5 * store if tile.pingpong else waves * (loop + store)
    if tile.cluster > 1:
        total = total * (1.2 if call.offsets else 0.96) + 500
    memory = call.tiles(call.rows, 1) * call.depth * 2 / 2000
    return max(total, memory) + 0.05 * min(total, memory) + 2000 * tile.maps + tile.height
