"""Scatter: a copy of a tensor, with elements or slices updated at a tensor of indices."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from layouts import ArgumentError, Layout
from layouts.arguments import integer
from opspec.backend import Backend, Padding, Post
from opspec.checks import flag, one_of, require_dtype
from opspec.op import Op, Result
from opspec.ops.gather import Gather

REDUCTIONS = ("replace", "sum", "product", "max", "min")


@dataclass(frozen=True)
class Scatter(Op):
    """y is x, in which y[a, indices[j], b] takes updates[a, j, b] for each j in row-major order. With `elements`,
    y[a, indices[a, j, b], b] takes it. A negative index counts from the end; then it is clamped into range.

    With "replace" the last update stays, and keeps every bit, as does an element that takes none. The other reductions
    start from x's element and take the updates one by one: floats in f32, with one more rounding to x's dtype, and
    integers keeping their low bits. max and min propagate NaN and rank -0 below +0.

    Another dtype, and post-ops, then work as in reorder.
    """

    name = "scatter"
    implementation = "scatter.scatter"
    input_names = ("x", "indices", "updates")
    axis: int = 0
    elements: bool = False
    reduction: str = "replace"

    def __post_init__(self) -> None:
        self._store(axis=integer(self.axis, "axis"), elements=flag(self.elements, "elements"))
        one_of(self.reduction, REDUCTIONS, "reduction")

    def results(self, inputs: Sequence[Layout]) -> tuple[Result, ...]:
        x, indices, updates = inputs
        (gathered,) = Gather(self.axis, self.elements).results([x, indices])
        require_dtype(updates, (x.dtype,), "updates")
        if updates.shape != gathered.shape:
            raise ArgumentError(f"updates has shape {list(updates.shape)}; these indices need {list(gathered.shape)}")
        return (Result(x.shape, x.dtype),)

    def updates_shape(self, x: Layout, indices: Layout) -> tuple[int, ...]:
        """With the rank of x: all of j is one axis."""
        axis = self.axis % x.rank
        return indices.shape if self.elements else (*x.shape[:axis], indices.count, *x.shape[axis + 1 :])


def scatter(
    backend: Backend,
    x: Any,
    indices: Any,
    updates: Any,
    *,
    axis: int = 0,
    elements: bool = False,
    reduction: str = "replace",
    format: str | None = None,
    dtype: Any = None,
    padding: Padding = None,
    post: Post = None,
    out: Any = None,
) -> Any:
    """A copy of x with `updates` where `gather` would read them. Repeated indices act in their order."""
    operands = x, indices, updates
    return backend.call(Scatter, (axis, elements, reduction), operands, format, dtype, padding, post, out)
