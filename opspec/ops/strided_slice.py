"""Strided slice: NumPy's basic indexing, spelled with masks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from layouts import ArgumentError, ArgumentTypeError, Layout
from layouts.arguments import integers, is_sequence
from opspec.backend import Backend, Padding, Post
from opspec.checks import flag
from opspec.selection import Move, Selecting, Selection

_KINDS = ("new_axis_mask", "shrink_axis_mask", "ellipsis_mask")


@dataclass(frozen=True)
class StridedSlice(Selecting):
    """Position i of the index is `...` under `ellipsis_mask`, a new axis under `new_axis_mask`, the integer begin[i]
    under `shrink_axis_mask`, and otherwise begin[i]:end[i]:strides[i], with the bounds that `begin_mask` and
    `end_mask` mark left open. Unlike in NumPy, with a negative stride a begin below -n is 0.
    """

    name = "strided_slice"
    implementation = "movement.selection"
    begin: tuple[int, ...]
    end: tuple[int, ...]
    strides: tuple[int, ...] | None = None
    begin_mask: tuple[bool, ...] = ()
    end_mask: tuple[bool, ...] = ()
    new_axis_mask: tuple[bool, ...] = ()
    shrink_axis_mask: tuple[bool, ...] = ()
    ellipsis_mask: tuple[bool, ...] = ()

    def __post_init__(self) -> None:
        begin, end = integers(self.begin, "begin"), integers(self.end, "end")
        strides = (1,) * len(begin) if self.strides is None else integers(self.strides, "strides")
        if not len(begin) == len(end) == len(strides):
            raise ArgumentError(
                f"begin, end and strides have {len(begin)}, {len(end)} and {len(strides)} entries; give equally many"
            )
        if 0 in strides:
            raise ArgumentError(f"strides {list(strides)} holds a zero; use 1 to take every element")
        masks = {name: _mask(getattr(self, name), len(begin), name) for name in ("begin_mask", "end_mask", *_KINDS)}
        self._store(begin=begin, end=end, strides=strides, **masks)
        for position in range(len(begin)):
            marked = [name for name in _KINDS if masks[name][position]]
            if self.shrink_axis_mask[position] and self.begin_mask[position] and begin[position]:
                marked.append("begin_mask")
            if len(marked) > 1:
                raise ArgumentError(f"{' and '.join(marked)} contradict each other at position {position}; keep one")
        if sum(self.ellipsis_mask) > 1:
            raise ArgumentError("ellipsis_mask marks more than one position; keep one")

    def selection(self, x: Layout) -> Selection:
        indexed = len(self.begin) - sum(self.new_axis_mask) - sum(self.ellipsis_mask)
        if indexed > x.rank:
            raise ArgumentError(f"begin indexes {indexed} axes but x has {x.rank}; give fewer entries")
        shape, moves, first = list[int](), list[Move](), list[int]()

        def take(indices: range) -> None:
            shape.append(len(indices))
            moves.append(Move(len(first), indices.step if len(indices) > 1 else 1))
            first.append(indices.start if indices else 0)

        for position, begin in enumerate(self.begin):
            if self.ellipsis_mask[position]:
                for _ in range(x.rank - indexed):
                    take(range(x.shape[len(first)]))
            elif self.new_axis_mask[position]:
                shape.append(1)
                moves.append(Move(None))
            elif self.shrink_axis_mask[position]:
                size = x.shape[len(first)]
                if not -size <= begin < size:
                    raise ArgumentError(
                        f"begin[{position}] = {begin} is outside axis {len(first)} of length {size}; "
                        "shrink_axis_mask needs an index that exists"
                    )
                first.append(begin % size)
            else:
                take(self._indices(position, x.shape[len(first)]))
        for size in x.shape[len(first) :]:
            take(range(size))
        return Selection(tuple(shape), tuple(moves), tuple(first))

    def _indices(self, position: int, size: int) -> range:
        assert self.strides is not None
        begin = None if self.begin_mask[position] else max(self.begin[position], -size)
        return range(size)[begin : None if self.end_mask[position] else self.end[position] : self.strides[position]]


def _mask(value: Any, length: int, argument: str) -> tuple[bool, ...]:
    if not is_sequence(value):
        raise ArgumentTypeError(f"{argument} must be a list with a 0 or 1 for each position, not {value!r}")
    marks = [flag(entry, f"each entry of {argument}") for entry in value]
    if any(marks[length:]):
        raise ArgumentError(f"{argument} marks a position past the {length} entries of begin; shorten it")
    return tuple((marks + [False] * length)[:length])


def strided_slice(
    backend: Backend,
    x: Any,
    begin: Sequence[int],
    end: Sequence[int],
    strides: Sequence[int] | None = None,
    *,
    begin_mask: Sequence[int] = (),
    end_mask: Sequence[int] = (),
    new_axis_mask: Sequence[int] = (),
    shrink_axis_mask: Sequence[int] = (),
    ellipsis_mask: Sequence[int] = (),
    format: str | None = None,
    dtype: Any = None,
    padding: Padding = None,
    post: Post = None,
    out: Any = None,
) -> Any:
    """A copy of x[begin:end:strides]. A mask has a 0 or 1 for each position; missing entries are 0."""
    parameters = (begin, end, strides, begin_mask, end_mask, new_axis_mask, shrink_axis_mask, ellipsis_mask)
    return backend.call(StridedSlice, parameters, (x,), format, dtype, padding, post, out)
