"""Keeps subnormals on a thread where a fast-math library has switched them off."""

import ctypes
import ctypes.util
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache

_UNCHANGED = nullcontext()


def flushes_subnormals() -> bool:
    return sys.float_info.min / 2 == 0


@cache
def _libm() -> ctypes.CDLL:
    return ctypes.CDLL(ctypes.util.find_library("m"))


def ieee_arithmetic() -> AbstractContextManager[None]:
    """Runs the block in the default floating-point environment, and then restores the caller's."""
    return _default_environment() if flushes_subnormals() else _UNCHANGED


@contextmanager
def _default_environment() -> Iterator[None]:
    if sys.platform != "linux":
        raise RuntimeError("this thread flushes subnormals to zero; undo that, as with torch.set_flush_denormal(False)")
    saved = ctypes.create_string_buffer(256)
    _libm().fegetenv(saved)
    _libm().fesetenv(ctypes.c_void_p(-1))  # FE_DFL_ENV
    try:
        yield
    finally:
        _libm().fesetenv(saved)
