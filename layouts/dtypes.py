"""Element types, known by their short names."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from layouts.errors import ArgumentTypeError
from layouts.ieee import ieee_arithmetic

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

_BY_DTYPE = {dtype: name for name, dtype in NUMPY.items()}
# "i4" means 32 bits to NumPy and 4 bits to our users, so only NumPy's long names count.
_BY_TEXT = {text: name for name, dtype in NUMPY.items() for text in (name, dtype.name)}


def dtype_name(dtype: Any, argument: str = "dtype") -> str:
    """The short name of a short name or of a NumPy dtype in either byte order."""
    try:
        if isinstance(dtype, str):
            return _BY_TEXT[dtype]
        parsed = np.dtype(dtype)
        return _BY_DTYPE[parsed if parsed.isnative else parsed.newbyteorder("=")]
    except (TypeError, ValueError, KeyError):
        subject = argument if argument.endswith("dtype") else f"{argument}: dtype"
        shown = getattr(dtype, "__name__", dtype)
        raise ArgumentTypeError(f"{subject} {shown} is not supported; use one of {', '.join(DTYPES)}") from None


def integer_range(dtype: str) -> tuple[int, int]:
    """The least and greatest value of an integer dtype."""
    info = np.iinfo(NUMPY[dtype])
    return int(info.min), int(info.max)


def rounded_to_f32(array: Array) -> Array:
    """A copy of real numbers. It keeps subnormals on any thread, and is infinite past f32's range."""
    with ieee_arithmetic(), np.errstate(all="ignore"):
        return array.astype(np.float32, casting="same_kind")


def as_bits(array: Array) -> Array:
    """The same memory as unsigned integers, so that copies and comparisons keep every bit."""
    return array.view(f"u{array.itemsize}")
