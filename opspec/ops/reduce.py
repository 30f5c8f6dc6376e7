"""Sum, mean, max or min over some axes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from layouts import Layout
from layouts.arguments import integers
from layouts.dtypes import FLOATS
from opspec.backend import Backend, Padding, Post
from opspec.checks import distinct_axes, flag, one_of
from opspec.op import Op, Result

REDUCTIONS = ("sum", "mean", "max", "min")


@dataclass(frozen=True)
class Reduce(Op):
    """One value for each group: the n elements that differ only along `axes`, in row-major order.

    A float sum is a binary tree of neighbours in f32: (0 + 1), (2 + 3)..., and the same again on those sums; one
    that has no neighbour moves up unchanged. A zero sum is +0. An integer sum is exact in 64 bits that wrap. The mean
    is f32(sum) / f32(n). max and min propagate NaN and rank -0 below +0.

    An empty group gives 0 (sum), NaN (mean), or the least (max) or greatest (min) value of x's dtype.
    """

    name = "reduce"
    implementation = "reduce.reduce"
    function: str
    axes: tuple[int, ...] | None = None
    keepdims: bool = False

    def __post_init__(self) -> None:
        self._store(
            function=one_of(self.function, REDUCTIONS, "function"),
            axes=None if self.axes is None else integers(self.axes, "axes"),
            keepdims=flag(self.keepdims, "keepdims"),
        )

    def results(self, inputs: Sequence[Layout]) -> tuple[Result, ...]:
        (x,) = inputs
        kept, _ = self.split_axes(x.rank)
        shape = tuple(size if a in kept else 1 for a, size in enumerate(x.shape) if a in kept or self.keepdims)
        widened = {} if x.dtype in FLOATS else {"sum": "i64", "mean": "f32"}
        return (Result(shape, widened.get(self.function, x.dtype)),)

    def split_axes(self, rank: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The axes that tell groups apart, and the axes inside a group; both ascending."""
        reduced = range(rank) if self.axes is None else distinct_axes(self.axes, rank)
        return tuple(axis for axis in range(rank) if axis not in reduced), tuple(sorted(reduced))


def reduce(
    backend: Backend,
    x: Any,
    function: str,
    axes: int | Sequence[int] | None = None,
    *,
    keepdims: bool = False,
    format: str | None = None,
    dtype: Any = None,
    padding: Padding = None,
    post: Post = None,
    out: Any = None,
) -> Any:
    """The "sum", "mean", "max" or "min" over `axes`, by default all. Integers sum to i64, and have an f32 mean."""
    return backend.call(Reduce, (function, axes, keepdims), (x,), format, dtype, padding, post, out)
