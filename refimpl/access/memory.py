"""Loads and stores between a buffer of any dtype and an f32 tile.

The dtype is a run-time value, so a kernel that works on tiles compiles once for all of them.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import extending, typeof, types

from layouts.dtypes import Array, dtype_name
from refimpl.arithmetic.intrinsics import address_of, call_at
from refimpl.arithmetic.scalars import canonical, f32, from_bf16, from_f16, to_bf16, to_byte, to_f16, to_integer
from refimpl.runtime.jit import entry_point, jit

ELEMENTS = {
    "f32": types.float32,
    "f16": types.uint16,
    "bf16": types.int16,
    "i8": types.int8,
    "u8": types.uint8,
    "i32": types.int32,
    "i64": types.int64,
}


class Reader(NamedTuple):
    """A buffer for `load`. The caller keeps its owner alive."""

    address: int
    function: int


class Writer(NamedTuple):
    """A buffer for `store`. The caller keeps its owner alive."""

    address: int
    function: int


class Runs(NamedTuple):
    """Pairs elements of a buffer with slots of a tile: starts[r] + j * step goes with slots[r] + j * slot_step."""

    starts: Array
    slots: Array
    length: int
    step: int
    slot_step: int


def reader(buffer: Array) -> Reader:
    return reader_at(buffer.ctypes.data, dtype_name(buffer.dtype))


def writer(buffer: Array) -> Writer:
    return writer_at(buffer.ctypes.data, dtype_name(buffer.dtype))


def reader_at(address: int, dtype: str) -> Reader:
    return Reader(address, _for_dtype(_load, dtype))


def writer_at(address: int, dtype: str) -> Writer:
    return Writer(address, _for_dtype(_store, dtype))


@cache
def _for_dtype(function: Any, dtype: str) -> int:
    runs = typeof(Runs(np.zeros(1, np.int64), np.zeros(1, np.int64), 0, 0, 0))
    return entry_point(function, types.CPointer(ELEMENTS[dtype]), types.int64, runs, types.CPointer(types.float32))


def runs_between(offsets: Array, slots: Array) -> Runs:
    """The longest runs of one length that pair each offset with its slot, in the order of either."""
    candidates = []
    for order in (np.argsort(slots, kind="stable"), np.argsort(offsets, kind="stable")):
        starts, places = offsets[order].astype(np.int64), slots[order].astype(np.int64)
        steps, slot_steps = np.diff(starts), np.diff(places)
        step, slot_step = (int(steps[0]), int(slot_steps[0])) if len(steps) else (1, 1)
        breaks = np.flatnonzero((steps != step) | (slot_steps != slot_step)) + 1
        length = int(np.gcd.reduce(breaks, initial=len(starts)))
        candidates.append(Runs(starts[::length].copy(), places[::length].copy(), length, step, slot_step))
    return max(candidates, key=lambda runs: runs.length * (8 if runs.step == runs.slot_step == 1 else 1))


def decode(data: Any, index: int) -> f32:
    """Element `index` as f32. A pointer to uint16 holds f16, and one to int16 holds bf16. Compiled code only."""
    raise NotImplementedError


def encode(data: Any, index: int, value: f32) -> None:
    """Rounds and stores element `index`. Pointers are as for `decode`. Compiled code only."""
    raise NotImplementedError


def _decode(data, index):  # type: ignore[no-untyped-def]
    if data.dtype == types.uint16:
        return lambda data, index: from_f16(data[index])
    if data.dtype == types.int16:
        return lambda data, index: from_bf16(data[index])
    return lambda data, index: f32(data[index])


def _encode(data, index, value):  # type: ignore[no-untyped-def]
    floats: dict[Any, Any] = {types.float32: canonical, types.uint16: to_f16, types.int16: to_bf16}
    if data.dtype in floats:
        convert = floats[data.dtype]

        def store_float(data, index, value):  # type: ignore[no-untyped-def]
            data[index] = convert(value)

        return store_float
    low, high = data.dtype.minval, data.dtype.maxval
    saturate: Any = to_byte if data.dtype.bitwidth == 8 else to_integer

    def store_integer(data, index, value):  # type: ignore[no-untyped-def]
        data[index] = saturate(value, low, high)

    return store_integer


extending.overload(decode, jit_options={"_nrt": False})(_decode)
extending.overload(encode, jit_options={"_nrt": False})(_encode)


@jit
def fill(tile: Array, value: Any) -> None:
    for i in range(len(tile)):
        tile[i] = value


@jit
def load(source: Reader, origin: int, runs: Runs, tile: Array) -> None:
    """Fills slots of a contiguous f32 tile from the elements at `origin` plus the runs' offsets."""
    call_at(source.function, (source.address, np.int64(origin), runs, address_of(tile)))


@jit
def store(target: Writer, origin: int, runs: Runs, tile: Array) -> None:
    """The reverse of `load`, with the rounding of the buffer's dtype."""
    call_at(target.function, (target.address, np.int64(origin), runs, address_of(tile)))


@jit
def _load(data: Any, origin: int, runs: Runs, values: Any) -> None:
    for run in range(len(runs.starts)):
        start, slot = origin + runs.starts[run], runs.slots[run]
        if runs.step == 1 and runs.slot_step == 1:  # these two vectorise
            for j in range(runs.length):
                values[slot + j] = decode(data, start + j)
        elif runs.step == 0 and runs.slot_step == 1:
            value = decode(data, start)
            for j in range(runs.length):
                values[slot + j] = value
        else:
            for j in range(runs.length):
                values[slot + j * runs.slot_step] = decode(data, start + j * runs.step)


@jit
def _store(data: Any, origin: int, runs: Runs, values: Any) -> None:
    for run in range(len(runs.starts)):
        start, slot = origin + runs.starts[run], runs.slots[run]
        if runs.step == 1 and runs.slot_step == 1:
            for j in range(runs.length):
                encode(data, start + j, values[slot + j])
        else:
            for j in range(runs.length):
                encode(data, start + j * runs.step, values[slot + j * runs.slot_step])
