"""Seeded inputs. They come from SHAKE-256 by exact arithmetic, since NumPy's generators may change between versions."""

import hashlib

import ml_dtypes
import numpy as np

from layouts.dtypes import BYTES, FLOATS, NUMPY, Array

_BLOCK = 1 << 20  # elements from one hash


def random_input(name: str, shape: tuple[int, ...], dtype: str, seed: int) -> Array:
    """The elements, in row-major order, depend on the seed, the input's name and its dtype alone."""
    array = np.empty(shape, np.bool_ if dtype == "bool" else NUMPY[dtype])
    flat = array.reshape(-1)
    for number, start in enumerate(range(0, flat.size, _BLOCK)):
        block = flat[start : start + _BLOCK]
        digest = hashlib.shake_256(f"{seed} {number} {name}".encode()).digest(4 * block.size)
        block[:] = _values(np.frombuffer(digest, "<i4"), dtype)
    return array


def _values(words: Array, dtype: str) -> Array:
    if dtype in FLOATS:  # in [-1, 1), in steps that the dtype holds exactly
        bits = int(ml_dtypes.finfo(NUMPY[dtype]).nmant)
        return (words >> (31 - bits)).astype(np.float32) / np.float32(1 << bits)
    if dtype in BYTES:
        return (words & 255).astype(np.uint8).view(NUMPY[dtype])
    return words & 1  # wider integers are mostly indices and masks, for which 0 and 1 are valid
