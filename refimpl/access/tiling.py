"""Cuts a logical shape into cache-sized tiles, and tells where each operand keeps a tile's elements."""

import itertools
import math
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from layouts.dtypes import Array
from layouts.layout import Axis

TILE = 2048  # an f32 tile and a few rows of parameters fit in L1
_CACHE_LINE = 32  # elements, roughly

Placement = Sequence[Axis]


class Tiles(NamedTuple):
    """Tiles of one shape. Slot i of tile t lies at origins[o][t] + offsets[o][i] in operand o."""

    origins: list[Array]
    offsets: list[Array]


def strided(strides: Iterable[int]) -> Placement:
    """An operand without blocks or padding. A stride of 0 broadcasts it."""
    return [Axis(0, 1, stride, 0) for stride in strides]


def outer_sum(vectors: Iterable[Array]) -> Array:
    """Every sum of one entry from each vector, in row-major order."""
    return reduce(np.add.outer, vectors, np.zeros((), np.int64)).reshape(-1)


def tilings(shape: Sequence[int], operands: Sequence[Placement], slots: int = TILE) -> list[Tiles]:
    """Whole tiles and the smaller ones at the edges. Slots follow the memory order of the first operand."""
    tile = _tile_shape(shape, operands, slots)
    cuts = []
    for size, step in zip(shape, tile, strict=True):
        whole = size - size % step
        cuts.append([(0, whole, step)] + ([(whole, size, size - whole)] if whole < size else []))
    found = []
    for box in itertools.product(*cuts):
        origins, offsets = [], []
        for operand in operands:
            sides = list(zip(operand, box, strict=True))
            origins.append(outer_sum(axis.offset(np.arange(*cut)) for axis, cut in sides))
            first_tile = outer_sum(axis.offset(start + np.arange(step)) for axis, (start, _, step) in sides)
            offsets.append(first_tile - origins[-1][0])
        order = np.argsort(offsets[0], kind="stable")
        found.append(Tiles(origins, [each[order] for each in offsets]))
    return found


def _tile_shape(shape: Sequence[int], operands: Sequence[Placement], slots: int) -> list[int]:
    """Whole blocks, so that all tiles look alike; then whole cache lines of the first two operands; then more."""
    blocks = [max(operand[axis].block for operand in operands) for axis in range(len(shape))]
    tile = [min(size, block) for size, block in zip(shape, blocks, strict=True)]
    for goal, operand in itertools.product((_CACHE_LINE, slots), operands[:2]):
        run = 1
        for axis in sorted(range(len(shape)), key=lambda a: operand[a].inner_stride or operand[a].stride):
            if operand[axis].block == 1:
                room = slots * tile[axis] // math.prod(tile)
                wanted = min(-(-goal // run), room) // blocks[axis] * blocks[axis]
                tile[axis] = min(shape[axis], max(tile[axis], wanted))
            run *= tile[axis]
    for axis in reversed(range(len(shape))):  # blocked axes take what room is left
        room = slots * tile[axis] // math.prod(tile) // blocks[axis] * blocks[axis]
        tile[axis] = min(shape[axis], max(tile[axis], room))
    return tile
