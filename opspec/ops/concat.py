"""Concatenation along one axis."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from layouts import ArgumentError, ArgumentTypeError, Layout
from layouts.arguments import axis_index, integer
from opspec.backend import Backend, Padding, Post
from opspec.op import Op, Problem, Result
from opspec.ops.reorder import Reorder
from opspec.post import PostOp


@dataclass(frozen=True)
class Concat(Op):
    """Each input is reordered into its part of the output, so elements keep their bits unless a dtype or post-ops
    are asked for. The inputs share a dtype; their formats and padding may differ.
    """

    name = "concat"
    implementation = "movement.concat"
    input_names = ("tensors",)
    axis: int

    def __post_init__(self) -> None:
        self._store(axis=integer(self.axis, "axis"))

    def results(self, inputs: Sequence[Layout]) -> tuple[Result, ...]:
        if not inputs:
            raise ArgumentError("tensors is empty; give at least one")
        first = inputs[0]
        axis = axis_index(self.axis, first.rank)
        before, after = first.shape[:axis], first.shape[axis + 1 :]
        for number, x in enumerate(inputs):
            if x.dtype != first.dtype:
                raise ArgumentTypeError(
                    f"tensors[{number}] is {x.dtype} but tensors[0] is {first.dtype}; convert them to one dtype"
                )
            if (x.rank, x.shape[:axis], x.shape[axis + 1 :]) != (first.rank, before, after):
                raise ArgumentError(
                    f"tensors[{number}] has shape {list(x.shape)} but tensors[0] has {list(first.shape)}; "
                    f"they may differ only on axis {axis}"
                )
        return (Result((*before, sum(x.shape[axis] for x in inputs), *after), first.dtype),)


def parts(problem: Problem[Concat]) -> Iterator[tuple[int, Problem[Reorder]]]:
    """The number of each input that has elements, and the reorder that puts it in its place."""
    axis, stop = axis_index(problem.op.axis, problem.output.rank), 0
    for number, x in enumerate(problem.inputs):
        start, stop = stop, stop + x.shape[axis]
        if x.count:
            features = slice(start, stop) if axis == problem.feature_axis else slice(None)
            post = tuple(_for_features(step, features) for step in problem.post)
            yield number, Problem(Reorder(), (x,), (problem.output.view(axis, start, stop),), post)


def _for_features(step: PostOp, features: slice) -> PostOp:
    named = ((name, getattr(step, name)) for name in step.parameter_names)
    return replace(step, **{name: values[features] for name, values in named if values.size > 1})


def concat(
    backend: Backend,
    tensors: Sequence[Any],
    axis: int,
    *,
    format: str | None = None,
    dtype: Any = None,
    padding: Padding = None,
    post: Post = None,
    out: Any = None,
) -> Any:
    """Joins tensors along an axis. The output has the first one's format by default."""
    if not isinstance(tensors, (list, tuple)):
        raise ArgumentTypeError(f"concat: tensors must be a list of tensors or arrays, not {type(tensors).__name__}")
    return backend.call(Concat, (axis,), tensors, format, dtype, padding, post, out)
