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
    panels: int = 1  # of a stage

    @property
    def name(self) -> str:
        return f"{self.height}x{self.width}"


FLOAT_TILES = (
    Tile(8, 32, 4),
    Tile(8, 64, 4),
    Tile(16, 32, 4),
    Tile(16, 64, 4),
    Tile(32, 32, 4),
    Tile(32, 64, 2),
    Tile(64, 64, 2),
    Tile(64, 128, 2),
    Tile(64, 192),
    Tile(64, 256),
    Tile(128, 128),
    Tile(128, 192),
    Tile(128, 256),
    Tile(192, 192),
)
CODE_TILES = (Tile(8, 64, 4), Tile(32, 64, 4), Tile(128, 256, 2), Tile(144, 256))


def _panel_cycles(call: GemmCall, tile: Tile, rows: int, is_transposed: bool) -> float:
    if call.code_bits:  # dequantizing, or else the tensor cores
        return max(220 + 2.5 * tile.height, tile.height * tile.width / 28)
    strips = groups_for(tile.height, STRIP_ROWS)
    lines = groups_for(tile.width, PANEL) * PANEL if is_transposed else tile.width
    tensor_cores, local_memory = (
        strips * (2 * tile.width + 28),
        strips * (STRIP_ROWS + tile.width) + tile.height + lines,
    )
    return max(tensor_cores, 0.9 * local_memory, 2 * ((tile.height if call.offsets else rows) + lines))


def cycles(call: GemmCall, tile: Tile, is_transposed: bool, compute_units: int) -> float:
    """About how long the busiest multiprocessor takes. The numbers are fitted to timings."""
    rows, panels = min(call.tile_rows(tile.height), math.ceil(call.rows_each)), groups_for(call.depth, PANEL)
    across = call.tiles(call.rows, tile.width)
    if call.offsets:  # an expert's last tile is half full on average, and tiles that are 16 rows taller avoid it
        down = max(1, call.rows_each / tile.height + (0.5 if tile.height % STRIP_ROWS != 16 else 0.25))
        waves, rows_past_end = max(1, across * down / compute_units + 0.5), 0
    else:
        waves, rows_past_end = groups_for(call.tiles(tile.height, tile.width), compute_units), -call.rows % rows
    work = waves * (panels * _panel_cycles(call, tile, rows, is_transposed) + 1000) + rows * tile.width / 13
    # Rows past the end of a matrix are slow to copy, though they are only zeros.
    memory = call.tiles(call.rows, 1) * call.depth * call.weight_bits / 8 / 1700 + across * panels * rows_past_end / 16
    return float((work**4 + memory**4) ** 0.25)
