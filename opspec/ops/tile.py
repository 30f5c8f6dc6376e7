"""Tile: copies of a tensor side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from layouts import Layout
from layouts.arguments import integers
from opspec.backend import Backend, Padding, Post
from opspec.selection import Move, Selecting, Selection


@dataclass(frozen=True)
class Tile(Selecting):
    """Each axis is repeated `repeats` times. The shorter of x's shape and `repeats` gets leading 1s."""

    name = "tile"
    implementation = "movement.selection"
    repeats: tuple[int, ...]

    def __post_init__(self) -> None:
        self._store(repeats=integers(self.repeats, "repeats", 0))

    def selection(self, x: Layout) -> Selection:
        added = len(self.repeats) - x.rank
        sizes, repeats = (1,) * added + x.shape, (1,) * -added + self.repeats
        own = [Move(None if size == 1 else axis) for axis, size in enumerate(x.shape)]
        shape = tuple(size * count for size, count in zip(sizes, repeats, strict=True))
        return Selection(shape, (*[Move(None)] * added, *own), (0,) * x.rank)


def tile(
    backend: Backend,
    x: Any,
    repeats: int | Sequence[int],
    *,
    format: str | None = None,
    dtype: Any = None,
    padding: Padding = None,
    post: Post = None,
    out: Any = None,
) -> Any:
    """`np.tile(x, repeats)`."""
    return backend.call(Tile, (repeats,), (x,), format, dtype, padding, post, out)
