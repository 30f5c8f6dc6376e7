"""Transpose: another order of the axes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from layouts import ArgumentError, Layout
from layouts.arguments import integers
from opspec.backend import Backend, Padding, Post
from opspec.checks import distinct_axes
from opspec.selection import Move, Selecting, Selection


@dataclass(frozen=True)
class Transpose(Selecting):
    """Output axis a is input axis axes[a]. None reverses the axes."""

    name = "transpose"
    implementation = "movement.selection"
    axes: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        self._store(axes=None if self.axes is None else integers(self.axes, "axes"))

    def order(self, rank: int) -> tuple[int, ...]:
        order = tuple(reversed(range(rank))) if self.axes is None else distinct_axes(self.axes, rank)
        if len(order) != rank:
            raise ArgumentError(f"axes has {len(order)} entries but x has {rank} axes; list each once")
        return order

    def selection(self, x: Layout) -> Selection:
        order = self.order(x.rank)
        return Selection(tuple(x.shape[axis] for axis in order), tuple(map(Move, order)), (0,) * x.rank)


def transpose(
    backend: Backend,
    x: Any,
    axes: Sequence[int] | None = None,
    *,
    format: str | None = None,
    dtype: Any = None,
    padding: Padding = None,
    post: Post = None,
    out: Any = None,
) -> Any:
    """A copy of `np.transpose(x, axes)`."""
    return backend.call(Transpose, (axes,), (x,), format, dtype, padding, post, out)
