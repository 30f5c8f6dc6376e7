"""Reads and writes DLPack capsules of CUDA memory."""

import ctypes
from typing import Any, NamedTuple

import numpy as np

from layouts.dtypes import ITEMSIZE

CUDA, CUDA_MANAGED = 2, 13  # DLDeviceType

# DLDataType's code and bits
_TYPES = {
    "f32": (2, 32),
    "f16": (2, 16),
    "bf16": (4, 16),
    "i8": (0, 8),
    "u8": (1, 8),
    "i32": (0, 32),
    "i64": (0, 64),
    "bool": (6, 8),
}
_NAMES = {kind: name for name, kind in _TYPES.items()}
_KINDS = {0: "int", 1: "uint", 2: "float", 5: "complex"}


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Strided(NamedTuple):
    address: int  # of the first element
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None  # in elements; None for row-major order
    dtype: str  # a short name, or else a description for an error


def read_capsule(capsule: Any) -> Strided:
    """The capsule stays unconsumed, so the memory lives exactly as long as it does."""
    tensor = _DLTensor.from_address(_contents(capsule, b"dltensor"))
    dtype = _NAMES.get((tensor.code, tensor.bits)) if tensor.lanes == 1 else None
    width = max(tensor.bits // 8, 1)
    return Strided(
        tensor.data + tensor.byte_offset,
        tuple(tensor.shape[: tensor.ndim]),
        tuple(_signed(each, width) for each in tensor.strides[: tensor.ndim]) if tensor.strides else None,
        dtype or f"{_KINDS.get(tensor.code, f'of DLPack code {tensor.code}, width ')}{tensor.bits * tensor.lanes}",
    )


def _signed(stride: int, width: int) -> int:
    """CuPy 14 divides a negative stride in bytes by the width as if it were unsigned."""
    return ctypes.c_int64(stride * width).value // width


def new_capsule(memory: Strided, ordinal: int, owner: object) -> Any:
    """NumPy makes it, for an array that it never reads, because its deleter is C code that any thread may call."""
    capsule = np.asarray(_Impostor(memory, owner)).__dlpack__()
    tensor = _DLTensor.from_address(_contents(capsule, b"dltensor"))
    tensor.device_type, tensor.device_id, tensor.code = CUDA, ordinal, _TYPES[memory.dtype][0]
    return capsule


class _Impostor:
    def __init__(self, memory: Strided, owner: object) -> None:
        size, self._owner = ITEMSIZE[memory.dtype], owner
        self.__array_interface__ = {
            "version": 3,
            "data": (memory.address, False),
            "shape": memory.shape,
            "strides": memory.strides and tuple(stride * size for stride in memory.strides),
            "typestr": f"<u{size}",
        }
