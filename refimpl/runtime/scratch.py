"""Scratch arrays for kernels. All plans share one block of memory on each thread, so it stays in cache."""

import math
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np

from layouts.dtypes import Array

Arrays = TypeVar("Arrays")
Specifications = dict[str, tuple[tuple[int, ...], Any]]  # each array's shape and dtype

CACHE_LINE = 64

_shared = threading.local()


def aligned(shape: tuple[int, ...], dtype: Any) -> Array:
    """It starts on a cache line, so that no vector straddles two."""
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    spare = np.empty(nbytes + CACHE_LINE, np.uint8)
    skipped = -spare.ctypes.data % CACHE_LINE
    return spare[skipped : skipped + nbytes].view(dtype).reshape(shape)


class ThreadScratch(threading.local, Generic[Arrays]):
    """`arrays` is `kind` of the calling thread's arrays, by shape and dtype. They keep nothing between two kernels."""

    def __init__(self, kind: Callable[..., Arrays], **specifications: tuple[tuple[int, ...], Any]) -> None:
        sizes = [math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in specifications.values()]
        starts = np.cumsum([0, *(size + -size % CACHE_LINE for size in sizes)]).tolist()
        if len(getattr(_shared, "block", ())) <= starts[-1]:
            _shared.block = aligned((2 * starts[-1] + 1,), np.uint8)  # earlier plans keep the block that they have
        parts = zip(specifications.items(), starts, strict=False)
        self.arrays = kind(**{name: np.ndarray(*form, _shared.block, start) for (name, form), start in parts})
