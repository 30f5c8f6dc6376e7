"""Expand: a broadcast, written out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from layouts import Layout
from layouts.arguments import integers
from opspec.backend import Backend, Padding, Post
from opspec.ops.elementwise import broadcast_shape
from opspec.selection import Move, Selecting, Selection


@dataclass(frozen=True)
class Expand(Selecting):
    """x and `shape` broadcast against each other, so a 1 in `shape` keeps the size that x has."""

    name = "expand"
    implementation = "movement.selection"
    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        self._store(shape=integers(self.shape, "shape", 0))

    def selection(self, x: Layout) -> Selection:
        shape = broadcast_shape([x.shape, self.shape])
        own = [Move(None if size == 1 else axis) for axis, size in enumerate(x.shape)]
        return Selection(shape, (*[Move(None)] * (len(shape) - x.rank), *own), (0,) * x.rank)


def expand(
    backend: Backend,
    x: Any,
    shape: Sequence[int],
    *,
    format: str | None = None,
    dtype: Any = None,
    padding: Padding = None,
    post: Post = None,
    out: Any = None,
) -> Any:
    """A copy of x, broadcast against `shape`."""
    return backend.call(Expand, (shape,), (x,), format, dtype, padding, post, out)
