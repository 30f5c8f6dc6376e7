"""Compares two tensors by their logical values, whatever their formats and dtypes."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from layouts import ArgumentError
from layouts.dtypes import NUMPY, Array, dtype_name
from layouts.dumps import SUFFIXES, read_dump
from layouts.files import read_arrays
from validation.checks.compare import shown
from validation.checks.tolerance import Tolerance, is_float, ulps_apart

_COARSE_FIRST = ("bf16", "f16", "f32", "f64")
_TEXT_ERROR = 1e-6  # a text dump has six decimals
_RANGES_SHOWN = 6


class Values(NamedTuple):
    array: Array
    is_text: bool = False


def read_dumped(path: Path) -> Values:
    return Values(np.asarray(read_dump(path)), path.suffix.lower() == ".txt")


def read_values(path: Path) -> dict[str, Values]:
    """The arrays of an .npz file by name, or that of a dump or any other array file under an empty name."""
    if path.suffix.lower() in SUFFIXES:
        return {"": read_dumped(path)}
    return {name: Values(_comparable(array, path)) for name, array in read_arrays(path).items()}


def _comparable(array: Array, path: Path) -> Array:
    """float64 stays as it is; other dtypes that no op has become i64."""
    native = array.dtype.newbyteorder("=")
    if native not in (*NUMPY.values(), np.float64):
        if native.kind not in "biu":
            raise ArgumentError(f"{path} holds {array.dtype}; save it as float64, or as one of {', '.join(NUMPY)}")
        native = NUMPY["i64"]
    return array.astype(native, order="C", copy=False)


def name_of(array: Array) -> str:
    return "f64" if array.dtype == np.float64 else dtype_name(array.dtype)


def same_shape(a: tuple[int, ...], b: tuple[int, ...]) -> bool:
    """Engines add axes of length 1 as they please."""
    return [size for size in a if size != 1] == [size for size in b if size != 1]


def non_finite(array: Array) -> str | None:
    """How many values are NaN or infinite, and where the first one is."""
    with np.errstate(invalid="ignore"):
        bad = ~np.isfinite(array)
        nans = int(np.isnan(array).sum())
    if not bad.any():
        return None
    return f"{nans} NaN and {int(bad.sum()) - nans} infinite of {array.size} values, first at {list(_first(bad))}"


@dataclass(frozen=True)
class Comparison:
    """Both arrays have one shape and one dtype."""

    expected: Array
    actual: Array
    wrong: Array
    tolerance: Tolerance
    note: str = ""

    @classmethod
    def of(cls, first: Values, second: Values, tolerance: Tolerance) -> "Comparison":
        """Floats meet in the coarser of their dtypes. A text dump is allowed the decimals that it has lost."""
        a, b = first.array, second.array
        if not same_shape(a.shape, b.shape):
            raise ArgumentError(f"the shapes differ: {list(a.shape)} and {list(b.shape)}")
        names, notes = {name_of(a), name_of(b)}, []
        if all(map(is_float, (a, b))):
            dtype = min(names, key=_COARSE_FIRST.index)
        else:  # an integer meets a float, as from a text dump, in f64
            dtype = "f64" if any(map(is_float, (a, b))) else "i64" if len(names) > 1 else name_of(a)
        if len(names) > 1:
            notes.append(f"{name_of(a)} and {name_of(b)}, compared as {dtype}")
        with np.errstate(all="ignore"):
            a, b = (np.atleast_1d(x.reshape(a.shape)).astype(NUMPY.get(dtype, np.float64), copy=False) for x in (a, b))
        if (first.is_text or second.is_text) and is_float(a):
            # Half a last decimal, and as much again from rounding the decimal to the dtype.
            tolerance = replace(tolerance, atol=tolerance.atol + _TEXT_ERROR)
            notes.append("text has six decimals")
        return cls(a, b, tolerance.exceeded(a, b), tolerance, "; ".join(notes))

    @property
    def count(self) -> int:
        return int(np.count_nonzero(self.wrong))

    def summary(self) -> str:
        note = f" ({self.note})" if self.note else ""
        if self.count:
            beyond = "differ" if self.tolerance.is_exact else f"are not {self.tolerance}"
            return f"{self.count} of {self.wrong.size} values {beyond}{self._largest()}{note}"
        if not Tolerance().exceeded(self.expected, self.actual).any():
            return f"the same bits{note}"
        return f"{self.tolerance}{self._largest()}{note}"

    def details(self) -> list[str]:
        """Where the differences lie. A fault at a tail, an edge or a tile shows in the ranges."""
        if not self.count:
            return []
        first = _first(self.wrong)
        lines = [f"first at {list(first)}: expected {shown(self.expected, first)}, got {shown(self.actual, first)}"]
        for axis, size in enumerate(self.wrong.shape):
            if size > 1:
                hit = np.asarray(self.wrong.any(axis=tuple(other for other in range(self.wrong.ndim) if other != axis)))
                lines.append(f"axis {axis}, of length {size}: {'everywhere' if hit.all() else _ranges(hit)}")
        return lines

    def _largest(self) -> str:
        with np.errstate(invalid="ignore"):
            gaps = np.abs(self.expected.astype(np.float64) - self.actual.astype(np.float64))
        finite = np.isfinite(gaps)
        ulps = ulps_apart(self.expected, self.actual).max(where=finite, initial=0)
        return f"; at most {gaps.max(where=finite, initial=0):.3g} or {ulps} ULPs apart" if ulps else ""


def _first(mask: Array) -> tuple[int, ...]:
    return tuple(int(i) for i in np.unravel_index(mask.argmax(), mask.shape))


def _ranges(hit: Array) -> str:
    edges = np.flatnonzero(np.diff(hit, prepend=False, append=False)).reshape(-1, 2)
    words = [f"{start}" if stop == start + 1 else f"{start}-{stop - 1}" for start, stop in edges[:_RANGES_SHOWN]]
    more = f" and {len(edges) - _RANGES_SHOWN} more ranges" if len(edges) > _RANGES_SHOWN else ""
    return f"at {', '.join(words)}{more}"
