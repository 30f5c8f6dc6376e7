"""Single elements of any dtype as i64: an integer is its value, and a float its bits.

A dtype is its number in DTYPES, a run-time value, so that a kernel compiles once for all of them.
"""

import numpy as np

from layouts.dtypes import DTYPES
from refimpl.arithmetic.intrinsics import bits_of, float_of, pointer
from refimpl.arithmetic.scalars import canonical, f32, from_bf16, from_f16, to_bf16, to_f16
from refimpl.runtime.jit import jit

F32, F16, BF16, I8, U8, I32, I64 = map(DTYPES.index, ("f32", "f16", "bf16", "i8", "u8", "i32", "i64"))


@jit
def read(address: int, dtype: int, offset: int) -> np.int64:
    if dtype == I8:
        return np.int64(pointer(address, np.int8)[offset])
    if dtype == U8:
        return np.int64(pointer(address, np.uint8)[offset])
    if dtype in (F16, BF16):
        return np.int64(pointer(address, np.uint16)[offset])
    if dtype == I64:
        return pointer(address, np.int64)[offset]
    return np.int64(pointer(address, np.int32)[offset])


@jit
def write(address: int, dtype: int, offset: int, element: int) -> None:
    if dtype in (I8, U8):
        pointer(address, np.uint8)[offset] = element
    elif dtype in (F16, BF16):
        pointer(address, np.uint16)[offset] = element
    elif dtype == I64:
        pointer(address, np.int64)[offset] = element
    else:
        pointer(address, np.int32)[offset] = element


@jit
def value_of(element: int, dtype: int) -> f32:
    if dtype == F32:
        return float_of(element)
    if dtype == F16:
        return from_f16(np.uint16(element))
    return from_bf16(element) if dtype == BF16 else f32(element)


@jit
def float_element(value: f32, dtype: int) -> np.int64:
    """The bits that a store to a float dtype gives."""
    if dtype == F32:
        return np.int64(bits_of(canonical(value)))
    return np.int64(to_f16(value) if dtype == F16 else to_bf16(value))
