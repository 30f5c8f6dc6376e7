"""Moves between a buffer and a tile of [position, lane], where an element lies at a position's offset plus a lane's.

An offset of -1 stands for no element. As in `refimpl.memory`, callers compile once for all dtypes.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import types

from layouts.dtypes import INTEGERS, Array, dtype_name, integer_range
from refimpl.intrinsics import call_at, pointer
from refimpl.jit import entry_point, jit
from refimpl.memory import ELEMENTS, decode, encode
from refimpl.scalars import f32

_OFFSETS = types.int64[::1]


class Source(NamedTuple):
    """A buffer for `gather`. The caller keeps its owner alive."""

    address: int
    function: int
    zero_point: f32


class Target(NamedTuple):
    """A buffer for `scatter`. The caller keeps its owner alive."""

    address: int
    function: int
    low: int
    high: int


def source(buffer: Array, zero_point: int = 0) -> Source:
    return Source(buffer.ctypes.data, _compiled(_gather, dtype_name(buffer.dtype), types.float32), f32(zero_point))


def target(buffer: Array, from_integers: bool) -> Target:
    """The tile holds f32, or with `from_integers` i32, which saturate."""
    dtype = dtype_name(buffer.dtype)
    function = _compiled(_scatter_integers if from_integers else _scatter, dtype, types.int64, types.int64)
    return Target(buffer.ctypes.data, function, *(integer_range(dtype) if dtype in INTEGERS else (0, 0)))


@cache
def _compiled(function: Any, dtype: str, *more: Any) -> int:
    return entry_point(function, types.CPointer(ELEMENTS[dtype]), _OFFSETS, _OFFSETS, types.int64, *more)


@jit
def gather(source: Source, positions: Array, lanes: Array, tile: int) -> None:
    """Fills the f32 tile at an address with element - zero point, and with 0 where there is no element."""
    call_at(source.function, (source.address, positions, lanes, np.int64(tile), source.zero_point))


@jit
def scatter(target: Target, positions: Array, lanes: Array, tile: int) -> None:
    """Every position must exist."""
    call_at(target.function, (target.address, positions, lanes, np.int64(tile), target.low, target.high))


@jit
def _gather(data: Any, positions: Array, lanes: Array, tile: int, zero_point: f32) -> None:
    values, width = pointer(tile, np.float32), len(lanes)
    for lane in range(width):
        offset = lanes[lane]
        for p in range(len(positions)):
            exists = (positions[p] | offset) >= 0
            values[p * width + lane] = decode(data, positions[p] + offset) - zero_point if exists else f32(0)


@jit
def _scatter(data: Any, positions: Array, lanes: Array, tile: int, low: int, high: int) -> None:
    values, width = pointer(tile, np.float32), len(lanes)
    for lane in range(width):
        offset = lanes[lane]
        for p in range(len(positions) if offset >= 0 else 0):
            encode(data, positions[p] + offset, values[p * width + lane])


@jit
def _scatter_integers(data: Any, positions: Array, lanes: Array, tile: int, low: int, high: int) -> None:
    values, width = pointer(tile, np.int32), len(lanes)
    for lane in range(width):
        offset = lanes[lane]
        for p in range(len(positions) if offset >= 0 else 0):
            data[positions[p] + offset] = min(max(values[p * width + lane], low), high)
