"""Elements of any dtype as i64: an integer is its value, and a float its bits."""

from functools import cache
from typing import Any

import numpy as np
from numba import types

from layouts.dtypes import DTYPES
from refimpl.access.memory import ELEMENTS
from refimpl.arithmetic.intrinsics import pointer
from refimpl.runtime.jit import entry_point, jit

F32, F16, BF16, I8, U8, I32, I64 = map(DTYPES.index, ("f32", "f16", "bf16", "i8", "u8", "i32", "i64"))

_STORED = ELEMENTS | {"f32": types.int32, "bf16": types.uint16}


@jit
def read(address: int, dtype: int, offset: int) -> np.int64:
    """The dtype is its number in DTYPES, a run-time value, so that a kernel compiles once for all of them."""
    if dtype == I8:
        return np.int64(pointer(address, np.int8)[offset])
    if dtype == U8:
        return np.int64(pointer(address, np.uint8)[offset])
    if dtype in (F16, BF16):
        return np.int64(pointer(address, np.uint16)[offset])
    if dtype == I64:
        return pointer(address, np.int64)[offset]
    return np.int64(pointer(address, np.int32)[offset])


@cache
def mover(dtype: str, writes: bool = False) -> int:
    """For `call_at` with a buffer's address, an origin, the addresses of offsets and of elements, and their count."""
    row = types.CPointer(types.int64)
    return entry_point(_write if writes else _read, types.CPointer(_STORED[dtype]), types.int64, row, row, types.int64)


@jit
def _read(data: Any, origin: int, offsets: Any, elements: Any, count: int) -> None:
    if _are_adjacent(offsets, count):
        first = origin + offsets[0]
        for i in range(count):
            elements[i] = data[first + i]
        return
    for i in range(count):
        elements[i] = data[origin + offsets[i]]


@jit
def _write(data: Any, origin: int, offsets: Any, elements: Any, count: int) -> None:
    if _are_adjacent(offsets, count):
        first = origin + offsets[0]
        for i in range(count):
            data[first + i] = elements[i]
        return
    for i in range(count):
        data[origin + offsets[i]] = elements[i]


@jit
def _are_adjacent(offsets: Any, count: int) -> bool:
    """Then the elements move as vectors."""
    differences = 0
    for i in range(count):
        differences |= offsets[i] - offsets[0] - i
    return count > 0 and differences == 0
