"""Moves between a buffer and a tile of [position, lane], where an element lies at a position's offset plus a lane's.

An offset of -1 stands for no element. As in `refimpl.access.memory`, callers compile once for all dtypes.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils

from layouts.dtypes import INTEGERS, Array, integer_range
from refimpl.access.memory import ELEMENTS, decode, encode
from refimpl.arithmetic.intrinsics import call_at, intrinsic, pointer
from refimpl.arithmetic.scalars import f32
from refimpl.arithmetic.vectors import LANES
from refimpl.runtime.jit import entry_point, jit

STRIP = 64  # the most positions for `scatter`

_STACK = STRIP * LANES
_OFFSETS = types.int64[::1]


class Source(NamedTuple):
    """A buffer for `gather`. The caller keeps its owner alive."""

    address: int
    function: int
    zero_point: int


class Target(NamedTuple):
    """A buffer for `scatter`. The caller keeps its owner alive."""

    address: int
    function: int
    low: int
    high: int


def source(address: int, dtype: str, zero_point: int = 0) -> Source:
    return Source(address, _compiled(_gather, dtype, 2), zero_point)


def target(address: int, dtype: str, from_integers: bool) -> Target:
    """The tile holds f32, or with `from_integers` i32, which saturate."""
    function = _compiled(_scatter_integers if from_integers else _scatter, dtype, 3)
    return Target(address, function, *(integer_range(dtype) if dtype in INTEGERS else (0, 0)))


def starts_with_vector(lanes: Array) -> bool:
    """Whether the first LANES offsets lie side by side."""
    return np.array_equal(np.diff(lanes[:LANES]), np.ones(LANES - 1))


@cache
def _compiled(function: Any, dtype: str, integers: int) -> int:
    return entry_point(function, types.CPointer(ELEMENTS[dtype]), _OFFSETS, _OFFSETS, *[types.int64] * integers)


@jit
def gather(source: Source, positions: Array, lanes: Array, tile: int) -> None:
    """Fills the f32 tile at an address with element - zero point, and with 0 where there is no element."""
    call_at(source.function, (source.address, positions, lanes, np.int64(tile), source.zero_point))


@jit
def scatter(target: Target, positions: Array, lanes: Array, tile: int) -> None:
    """Takes LANES lanes, and up to STRIP positions, which must all exist."""
    call_at(target.function, (target.address, positions, lanes, np.int64(tile), target.low, target.high))


@jit
def _gather(data: Any, positions: Array, lanes: Array, tile: int, zero_point: int) -> None:
    """Elements move as they are. All but f32 are then converted in one flat loop, which vectorises."""
    values, width, is_whole = pointer(tile, np.float32), len(lanes), _is_one_vector(lanes)
    for first in range(0, len(positions), _STACK // width):
        some = positions[first : first + _STACK // width]
        raw = _pointer_like(data, tile + 4 * first * width) if _holds_f32(data) else _stack_like(data)
        if is_whole:
            for p in range(len(some)):
                if some[p] >= 0:
                    _copy_vector(raw, p * LANES, data, some[p] + lanes[0])
                else:
                    for lane in range(LANES):
                        raw[p * LANES + lane] = zero_point
        else:
            for lane in range(width):
                offset = lanes[lane]
                for p in range(len(some)):
                    raw[p * width + lane] = data[some[p] + offset] if (some[p] | offset) >= 0 else zero_point
        for i in range(0 if _holds_f32(data) else len(some) * width):
            values[first * width + i] = decode(raw, i) - f32(zero_point)


@jit
def _scatter(data: Any, positions: Array, lanes: Array, tile: int, low: int, high: int) -> None:
    values, raw = pointer(tile, np.float32), _stack_like(data)
    for i in range(len(positions) * LANES):
        encode(raw, i, values[i])
    _place(data, positions, lanes, raw)


@jit
def _scatter_integers(data: Any, positions: Array, lanes: Array, tile: int, low: int, high: int) -> None:
    values, raw = pointer(tile, np.int32), _stack_like(data)
    for i in range(len(positions) * LANES):
        raw[i] = min(max(values[i], low), high)
    _place(data, positions, lanes, raw)


@jit
def _place(data: Any, positions: Array, lanes: Array, raw: Any) -> None:
    if _is_one_vector(lanes):
        for p in range(len(positions)):
            _copy_vector(data, positions[p] + lanes[0], raw, p * LANES)
        return
    for lane in range(LANES):
        offset = lanes[lane]
        for p in range(len(positions) if offset >= 0 else 0):
            data[positions[p] + offset] = raw[p * LANES + lane]


@jit
def _is_one_vector(lanes: Array) -> bool:
    is_whole = len(lanes) == LANES and lanes[0] >= 0
    for lane in range(len(lanes)):
        is_whole &= lanes[lane] == lanes[0] + lane
    return bool(is_whole)


@intrinsic
def _stack_like(_: Any, data: Any) -> Any:
    """Room for _STACK elements of a pointer's type, until the caller returns."""

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        return cgutils.alloca_once(builder, context.get_value_type(data.dtype), size=_STACK)

    return data(data), generate


@intrinsic
def _pointer_like(_: Any, data: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.inttoptr(values[1], context.get_value_type(data))

    return data(data, types.int64), generate


@intrinsic
def _holds_f32(_: Any, data: Any) -> Any:
    return types.boolean(data), lambda context, *_: context.get_constant(types.boolean, data.dtype == types.float32)


@intrinsic
def _copy_vector(_: Any, to: Any, to_index: Any, source: Any, source_index: Any) -> Any:
    """LANES elements between two pointers."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        ends = builder.gep(values[0], [values[1]]), builder.gep(values[2], [values[3]])
        cgutils.raw_memcpy(builder, *ends, context.get_constant(types.int64, LANES), to.dtype.bitwidth // 8)
        return context.get_dummy_value()

    return types.none(to, types.int64, source, types.int64), generate
