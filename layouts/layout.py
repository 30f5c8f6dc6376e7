"""Where each element of a tensor lies in its buffer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from layouts.arguments import Pairs, PairsLike, axis_index, integer, integers, pairs
from layouts.dtypes import ITEMSIZE, Array, dtype_name
from layouts.errors import ArgumentError
from layouts.formats import PLAIN, Format, parse_format

MAX_BYTES = 1 << 56  # far past any memory, and byte offsets stay well inside 64 bits


class Axis(NamedTuple):
    """One logical axis in memory. Strides count elements."""

    lower: int
    block: int
    stride: int  # from one block to the next; from one index to the next where block is 1
    inner_stride: int  # from one index to the next inside a block

    @property
    def step(self) -> int:
        """From one index to the next, where both are in one block."""
        return self.inner_stride or self.stride

    def offset(self, index: Any) -> Any:
        """What an index, or an array of them, adds to an element's offset."""
        padded = index + self.lower
        return padded // self.block * self.stride + padded % self.block * self.inner_stride


@dataclass(frozen=True, init=False)
class Layout:
    """A logical shape, a dtype, a memory format and padding. Padding comes first and blocking second."""

    shape: tuple[int, ...]
    dtype: str
    format: str
    padding: Pairs

    def __init__(self, shape: Sequence[int], dtype: Any, format: str = PLAIN, padding: PairsLike | None = None) -> None:
        shape = integers(shape, "shape", 0)
        fields = {
            "shape": shape,
            "dtype": dtype_name(dtype),
            "format": parse_format(format, len(shape)).name,
            "padding": pairs(padding, len(shape), "padding"),
        }
        vars(self).update(fields)
        if math.prod(max(extent, 1) for extent in self.extents) * self.itemsize > MAX_BYTES:
            raise ArgumentError(f"{self} is too large to allocate; use a smaller shape or less padding")

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return Layout, (self.shape, self.dtype, self.format, self.padding)

    def __str__(self) -> str:
        padding = f" padded {list(self.padding)}" if self.is_padded else ""
        return f"{self.dtype} {list(self.shape)} {self.format}{padding}"

    @cached_property
    def _hash(self) -> int:
        return hash((self.shape, self.dtype, self.format, self.padding))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def itemsize(self) -> int:
        return ITEMSIZE[self.dtype]

    @cached_property
    def order(self) -> Format:
        return parse_format(self.format, self.rank)

    @cached_property
    def count(self) -> int:
        """The number of logical elements."""
        return math.prod(self.shape)

    @cached_property
    def extents(self) -> tuple[int, ...]:
        """Each axis with its padding, rounded up to whole blocks."""
        padded = (lower + size + upper for size, (lower, upper) in zip(self.shape, self.padding, strict=True))
        return tuple(-(-size // block) * block for size, block in zip(padded, self.order.blocks, strict=True))

    @cached_property
    def size(self) -> int:
        """The number of elements in the buffer."""
        return math.prod(self.extents)

    @cached_property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @cached_property
    def is_padded(self) -> bool:
        return any(lower or upper for lower, upper in self.padding)

    @property
    def is_dense(self) -> bool:
        """Whether the buffer is just the logical elements in row-major order."""
        return self.order.is_plain and not self.is_padded

    @cached_property
    def written(self) -> tuple[int, ...]:
        """The shape that an op writes: the logical one, and the tail lanes behind an axis with no upper padding."""
        if self.count == 0:
            return self.shape
        sides = zip(self.shape, self.extents, self.padding, strict=True)
        return tuple(size if upper else extent - lower for size, extent, (lower, upper) in sides)

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        blocks = self.order.blocks
        inner, outer, step = [0] * self.rank, [0] * self.rank, 1
        for axis in reversed(self.order.inner):
            inner[axis], step = step, step * blocks[axis]
        for axis in reversed(self.order.outer):
            outer[axis], step = step, step * (self.extents[axis] // blocks[axis])
        return tuple(Axis(self.padding[a][0], blocks[a], outer[a], inner[a]) for a in range(self.rank))

    @cached_property
    def memory_order(self) -> tuple[int, ...]:
        """The axes by their steps, the longest first."""
        return tuple(sorted(range(self.rank), key=lambda axis: -self.axes[axis].step))

    def offset(self, index: Sequence[int]) -> int:
        """The position in the buffer of the element at a logical index."""
        return sum(int(axis.offset(i)) for axis, i in zip(self.axes, index, strict=True))

    def offsets(self, axis: int) -> Array:
        """What each index along one axis adds to an element's offset."""
        return self.axes[axis].offset(np.arange(self.shape[axis], dtype=np.int64))

    def replace(self, **changes: Any) -> "Layout":
        fields: dict[str, Any] = {
            "shape": self.shape,
            "dtype": self.dtype,
            "format": self.format,
            "padding": self.padding,
        }
        return Layout(**(fields | changes))

    def view(self, axis: int, start: int, stop: int) -> "Layout":
        """The layout of a part of the same buffer: what lies outside it becomes padding."""
        axis = axis_index(axis, self.rank)
        start, stop, size = integer(start, "start"), integer(stop, "stop"), self.shape[axis]
        if not 0 <= start <= stop <= size:
            raise ArgumentError(f"view needs 0 <= start <= stop <= {size} on axis {axis}, not {start} and {stop}")
        shape, padding = list(self.shape), list(self.padding)
        shape[axis] = stop - start
        padding[axis] = (padding[axis][0] + start, padding[axis][1] + size - stop)
        return self.replace(shape=shape, padding=padding)

    def overlaps(self, other: "Layout") -> bool:
        """Whether two layouts of one buffer may share an element. False only for separate parts of one tensor."""
        if self.count == 0 or other.count == 0:
            return False
        if (self.format, self.itemsize, self.extents) != (other.format, other.itemsize, other.extents):
            return not _are_apart_in_rows(self, other)
        boxes = zip(self.padding, self.written, other.padding, other.written, strict=True)
        return all(a < b + b_size and b < a + a_size for (a, _), a_size, (b, _), b_size in boxes)


def _are_apart_in_rows(a: Layout, b: Layout) -> bool:
    """For plain layouts that share their leading axes, and may group the rest of the buffer differently."""
    if not (a.order.is_plain and b.order.is_plain and (a.itemsize, a.size) == (b.itemsize, b.size)):
        return False
    shared = next((axis for axis, (m, n) in enumerate(zip(a.extents, b.extents, strict=False)) if m != n), 0)

    def bounds(layout: Layout) -> list[tuple[int, int]]:
        """Its first and last offset along each shared axis, and along all the others together."""
        ends = [(axis.offset(0), axis.offset(size - 1)) for axis, size in zip(layout.axes, layout.shape, strict=True)]
        return [*ends[:shared], (sum(first for first, _ in ends[shared:]), sum(last for _, last in ends[shared:]))]

    return any(one[1] < two[0] or two[1] < one[0] for one, two in zip(bounds(a), bounds(b), strict=True))


def too_large(layout: Layout, place: str = "this machine") -> ArgumentError:
    size = f"{layout.nbytes / 2**30:,.1f} GiB"
    return ArgumentError(f"a tensor of {layout} takes {size}, too large to allocate on {place}; work on it in parts")


def merged_axes(layout: Layout, axes: Sequence[int]) -> list[tuple[int, int]] | None:
    """The fewest (size, stride) pairs that walk these axes in the order given, or None if blocks break the walk."""
    walk: list[tuple[int, int]] = []
    for index in axes:
        size, axis = layout.shape[index], layout.axes[index]
        if size == 1:
            continue
        if axis.block > 1 and axis.lower % axis.block + size > axis.block:
            return None
        stride = axis.stride if axis.block == 1 else axis.inner_stride
        if walk and walk[-1][1] == size * stride:
            size *= walk.pop()[0]
        walk.append((size, stride))
    return walk
