"""Reads the logical values of a dump or an array file."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from layouts import ArgumentError
from layouts.dtypes import NUMPY, Array, dtype_name
from layouts.dumps import SUFFIXES, named_layout, read_dump
from layouts.files import read_arrays
from layouts.text_dumps import LAST_DECIMAL, read_header


class Values(NamedTuple):
    array: Array
    is_text: bool = False


def read_dumped(path: Path) -> Values:
    array, is_text = np.asarray(read_dump(path)), path.suffix.lower() == ".txt"
    if is_text and "original shape" in (read_header(path) or ""):
        raise ArgumentError(f"{path} holds only a part of its batch; dump without a batch limit")
    if is_text and named_layout(path) is None and array.dtype == np.float32:
        array = _as_f16_if_every_value_is(array)
    return Values(array, is_text)


def read_values(path: Path) -> dict[str, Values]:
    """The arrays of an .npz file by name, or that of a dump or any other array file under an empty name."""
    if path.suffix.lower() in SUFFIXES:
        return {"": read_dumped(path)}
    return {name: comparable(array, str(path)) for name, array in read_arrays(path).items()}


def comparable(array: Array, origin: str) -> Values:
    """float64 stays as it is; other dtypes that no op has become i64."""
    native = array.dtype.newbyteorder("=")
    if native not in (*NUMPY.values(), np.float64):
        if native.kind not in "biu":
            raise ArgumentError(f"{origin} holds {array.dtype}; save it as float64, or as one of {', '.join(NUMPY)}")
        if native == np.uint64 and array.max(initial=0) >= 2**63:
            raise ArgumentError(f"{origin} holds uint64 values that i64 cannot; save its `view(np.int64)`")
        native = NUMPY["i64"]
    return Values(array.astype(native, order="C", copy=False))


def name_of(array: Array) -> str:
    return "f64" if array.dtype == np.float64 else dtype_name(array.dtype)


def non_finite(array: Array) -> str | None:
    """How many values are NaN or infinite, and where the first one is."""
    with np.errstate(invalid="ignore"):
        bad = ~np.isfinite(array)
        nans = int(np.isnan(array).sum())
    if not bad.any():
        return None
    return f"{nans} NaN and {int(bad.sum()) - nans} infinite of {array.size} values, first at {list(first_of(bad))}"


def first_of(mask: Array) -> tuple[int, ...]:
    return tuple(int(i) for i in np.unravel_index(mask.argmax(), mask.shape))


def _as_f16_if_every_value_is(array: Array) -> Array:
    """OpenVINO's text does not say its dtype. An f16 printed to six decimals is within half the last one of itself."""
    with np.errstate(over="ignore", invalid="ignore"):
        halves = array.astype(np.float16)
        allowed = LAST_DECIMAL / 2 + np.minimum(np.spacing(np.abs(array)) / 2, LAST_DECIMAL / 2)  # and reading as f32
        is_near = np.abs(halves.astype(np.float32) - array) <= allowed
    return halves if np.all(is_near | ~np.isfinite(array)) else array
