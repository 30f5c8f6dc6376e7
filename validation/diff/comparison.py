"""Compares two tensors by their logical values, whatever their formats and dtypes."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from layouts import ArgumentError
from layouts.dtypes import NUMPY, Array
from layouts.text_dumps import LAST_DECIMAL
from validation.checks.compare import shown
from validation.checks.tolerance import Tolerance, is_float, ulps_apart
from validation.diff.values import Values, first_of, name_of

_COARSE_FIRST = ("bf16", "f16", "f32", "f64")
_RANGES_SHOWN = 6
_LEAST_MASK = 8192  # attention masks are -10000 or beyond
_MASK_GAP = 64  # times the largest other value


def same_shape(a: tuple[int, ...], b: tuple[int, ...]) -> bool:
    """Engines add axes of length 1 as they please."""
    return [size for size in a if size != 1] == [size for size in b if size != 1]


@dataclass(frozen=True)
class Comparison:
    """Both arrays have one shape and one dtype."""

    expected: Array
    actual: Array
    wrong: Array
    tolerance: Tolerance
    note: str = ""  # on a conversion, if there was one
    is_void: bool = False  # text has lost every value, so that agreement says nothing

    @classmethod
    def of(
        cls, first: Values, second: Values, tolerance: Tolerance, has_masks: bool = False, may_overflow: bool = False
    ) -> "Comparison":
        """Floats meet in the coarser of their dtypes. A text dump is allowed the decimals that it has lost.

        With `has_masks`, a few vast values do not widen a relative tolerance for the others.
        With `may_overflow`, a tolerance lets an infinity stand for a value that the coarser dtype cannot hold.
        """
        if not same_shape(first.array.shape, second.array.shape):
            raise ArgumentError(f"the shapes differ: {list(first.array.shape)} and {list(second.array.shape)}")
        given = [np.atleast_1d(x.array.reshape(first.array.shape)) for x in (first, second)]
        names, notes = [name_of(x) for x in given], []
        if all(map(is_float, given)):
            dtype = min(names, key=_COARSE_FIRST.index)
        else:  # an integer meets a float, as from a text dump, in f64
            dtype = "f64" if any(map(is_float, given)) else "i64" if names[0] != names[1] else names[0]
        if names[0] != names[1]:
            notes.append(f"{names[0]} and {names[1]}, compared as {dtype}")
        with np.errstate(all="ignore"):
            a, b = (x.astype(NUMPY.get(dtype, np.float64), copy=False) for x in given)
            counts_losses = tolerance.is_exact or (all(map(is_float, given)) and not may_overflow)
            lost = _lost(given[0], a) | _lost(given[1], b) if counts_losses else np.False_
        if lost.any():
            notes.append(f"{np.count_nonzero(lost)} do not fit {dtype}")
        has_text = (first.is_text or second.is_text) and is_float(a)
        if has_text:
            # Half a last decimal, and as much again from rounding the decimal to the dtype. Two texts round alike.
            are_alike = first.is_text and second.is_text and names[0] == names[1]
            tolerance = replace(tolerance, atol=tolerance.atol + LAST_DECIMAL / (1 + are_alike))
            notes.append("text has six decimals")
        wrong = tolerance.exceeded(a, b) | lost
        if has_masks and tolerance.rtol and (kept := _unmasked(a)) is not None:
            wrong[kept] = tolerance.exceeded(a[kept], b[kept])
        is_void = has_text and not wrong.any() and given[0].any() != given[1].any()
        return cls(a, b, wrong, tolerance, "; ".join(notes), bool(is_void))

    @cached_property
    def count(self) -> int:
        return int(np.count_nonzero(self.wrong))

    def summary(self) -> str:
        note = f" ({self.note})" if self.note else ""
        if self.count:
            beyond = "differ" if self.tolerance.is_exact else f"are not {self.tolerance}"
            return f"{self.count} of {self.wrong.size} values {beyond}{self._largest()}{note}"
        if not Tolerance().exceeded(self.expected, self.actual).any():
            return f"equal{note}" if note else "the same bits"
        return f"{self.tolerance}{self._largest()}{note}"

    def distance(self) -> float:
        """A measure by which the nearer of two wrong fits is chosen. A few wild values do not swamp it."""
        with np.errstate(all="ignore"):
            gaps = np.abs(self.expected[self.wrong].astype(np.float64) - self.actual[self.wrong].astype(np.float64))
            return float(np.log1p(np.nan_to_num(gaps, nan=1e9, posinf=1e9)).sum())

    def details(self) -> list[str]:
        """Where the differences lie. A fault at a tail, an edge or a tile shows in the ranges."""
        if not self.count:
            return []
        first = first_of(self.wrong)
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


def _lost(given: Array, converted: Array) -> Array:
    """Where a conversion has made a finite value infinite, or has rounded an integer."""
    if is_float(given):
        return np.asarray(np.isfinite(given) != np.isfinite(converted))
    return np.asarray(converted.astype(given.dtype) != given)


def _unmasked(expected: Array) -> Array | None:
    """Where the ordinary values are, if there are also some that stand far above them all."""
    with np.errstate(invalid="ignore"):
        sizes = np.abs(expected.astype(np.float64))
    is_ordinary = ~(sizes >= _LEAST_MASK)
    largest = sizes.max(where=is_ordinary & np.isfinite(sizes), initial=0)
    least_mask = sizes.min(where=~is_ordinary, initial=np.inf)
    return is_ordinary if 0 < _MASK_GAP * largest <= least_mask < np.inf else None


def _ranges(hit: Array) -> str:
    edges = np.flatnonzero(np.diff(hit, prepend=False, append=False)).reshape(-1, 2)
    words = [f"{start}" if stop == start + 1 else f"{start}-{stop - 1}" for start, stop in edges[:_RANGES_SHOWN]]
    more = f" and {len(edges) - _RANGES_SHOWN} more ranges" if len(edges) > _RANGES_SHOWN else ""
    return f"at {', '.join(words)}{more}"
