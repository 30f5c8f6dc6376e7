"""Gather: elements or slices picked by a tensor of indices."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from layouts import ArgumentError, Layout
from layouts.arguments import axis_index, integer
from layouts.dtypes import INTEGERS
from opspec.backend import Backend, Padding, Post
from opspec.checks import flag, require_dtype
from opspec.op import Op, Problem, Result
from opspec.ops.elementwise import Elementwise


@dataclass(frozen=True)
class Gather(Op):
    """y[a, j, b] = x[a, indices[j], b], where a and b are the indices before and after `axis`. With `elements`,
    y[a, j, b] = x[a, indices[a, j, b], b].

    A negative index counts from the end; then it is clamped into range. Values keep every bit.
    """

    name = "gather"
    implementation = "elementwise.gather"
    input_names = ("x", "indices")
    axis: int = 0
    elements: bool = False

    def __post_init__(self) -> None:
        self._store(axis=integer(self.axis, "axis"), elements=flag(self.elements, "elements"))

    def results(self, inputs: Sequence[Layout]) -> tuple[Result, ...]:
        x, indices = inputs
        require_dtype(indices, INTEGERS, "indices")
        axis = axis_index(self.axis, x.rank)
        shape = indices.shape if self.elements else (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
        if self.elements and (indices.rank != x.rank or any(shape[a] > x.shape[a] for a in range(x.rank) if a != axis)):
            raise ArgumentError(
                f"indices has shape {list(shape)}; it needs the rank of x {list(x.shape)}, "
                f"and no greater size on any axis but {axis}"
            )
        if x.shape[axis] == 0 and all(shape):
            raise ArgumentError(f"x is empty along axis {axis}, so no index is in range; give it elements")
        return (Result(shape, x.dtype),)


def as_elementwise(problem: Problem[Gather]) -> Problem[Elementwise]:
    (x, indices), y = problem.inputs, problem.output
    axis, own = problem.op.axis % x.rank, [f"i{axis}" for axis in range(y.rank)]
    after = axis + (1 if problem.op.elements else indices.rank)
    index = "x1" if problem.op.elements or not indices.rank else f"x1[{', '.join(own[axis:after])}]"
    op = Elementwise(f"x0[{', '.join([*own[:axis], index, *own[after:]])}]", y.shape)
    return Problem(op, problem.inputs, problem.outputs, problem.post)


def gather(
    backend: Backend,
    x: Any,
    indices: Any,
    *,
    axis: int = 0,
    elements: bool = False,
    format: str | None = None,
    dtype: Any = None,
    padding: Padding = None,
    post: Post = None,
    out: Any = None,
) -> Any:
    """`np.take`, or with `elements` `np.take_along_axis`. An index out of range is clamped."""
    return backend.call(Gather, (axis, elements), (x, indices), format, dtype, padding, post, out)
