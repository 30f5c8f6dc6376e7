"""Element types, known by their short names."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from layouts.errors import ArgumentTypeError

Array = NDArray[Any]

NUMPY: dict[str, np.dtype[Any]] = {
    "f32": np.dtype(np.float32),
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "i8": np.dtype(np.int8),
    "u8": np.dtype(np.uint8),
    "i32": np.dtype(np.int32),
    "i64": np.dtype(np.int64),
}
DTYPES = tuple(NUMPY)
FLOATS = ("f32", "f16", "bf16")
BYTES = ("i8", "u8")
INTEGERS = (*BYTES, "i32", "i64")
ITEMSIZE = {name: dtype.itemsize for name, dtype in NUMPY.items()}

_NAMES = {dtype: name for name, dtype in NUMPY.items()}


def dtype_name(dtype: Any, argument: str = "dtype") -> str:
    """The short name of a short name or of a NumPy dtype in either byte order."""
    if isinstance(dtype, str) and dtype in NUMPY:
        return dtype
    try:
        parsed = np.dtype(dtype)
        # "i4" means 32 bits to NumPy and 4 bits to our users, so only NumPy's long names count.
        if dtype is not None and (not isinstance(dtype, str) or dtype == parsed.name):
            return _NAMES[parsed if parsed.isnative else parsed.newbyteorder("=")]
    except (TypeError, ValueError, KeyError):
        pass
    shown = getattr(dtype, "__name__", dtype)
    raise ArgumentTypeError(f"{argument}: dtype {shown} is not supported; use one of {', '.join(DTYPES)}")


def integer_range(dtype: str) -> tuple[int, int]:
    """The least and greatest value of an integer dtype."""
    info = np.iinfo(NUMPY[dtype])
    return int(info.min), int(info.max)


def as_bits(array: Array) -> Array:
    """The same memory as unsigned integers, so that copies and comparisons keep every bit."""
    return array.view(f"u{array.itemsize}")
