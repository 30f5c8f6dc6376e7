"""The position of the greatest or least element along an axis."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from layouts import ArgumentError, Layout
from layouts.arguments import axis_index, integer
from layouts.dtypes import FLOATS
from opspec.backend import Backend, Padding, Post
from opspec.checks import flag
from opspec.op import Op, Problem, Result, describe
from opspec.ops.elementwise import Elementwise
from opspec.ops.topk import Topk
from opspec.stages import Stage, Written


@dataclass(frozen=True)
class Argmax(Op):
    """The index of each row's greatest element, or without `largest` of its least one.

    Among equal elements the first wins, or with `last` the last. -0 equals +0. NaN wins in both directions.
    """

    name = "argmax"
    implementation = "topk.argmax"
    axis: int = -1
    largest: bool = True
    last: bool = False
    keepdims: bool = False

    def __post_init__(self) -> None:
        self._store(axis=integer(self.axis, "axis"), largest=flag(self.largest, "largest"))
        self._store(last=flag(self.last, "last"), keepdims=flag(self.keepdims, "keepdims"))

    def results(self, inputs: Sequence[Layout]) -> tuple[Result, ...]:
        (x,) = inputs
        axis = axis_index(self.axis, x.rank)
        if not x.shape[axis]:
            raise ArgumentError(f"x is empty along axis {axis}, so no element wins; give it elements")
        return (Result((*x.shape[:axis], *[1] * self.keepdims, *x.shape[axis + 1 :]), "i64"),)


def as_stages(problem: Problem[Argmax]) -> list[Stage]:
    """A TopK of one. It prefers the first index and ranks NaN highest, so the other rules reverse or negate its row."""
    op, (x,) = problem.op, problem.inputs
    axis, stages = op.axis % x.rank, []
    source: int | Written = 0
    if op.last or not op.largest:
        backward = ", ".join(f"-1 - i{a}" if a == axis else f"i{a}" for a in range(x.rank))
        text = f"x0[{backward}]" if op.last else "x0"
        if not op.largest:
            text = f"-{text}" if x.dtype in FLOATS else f"{255 if x.dtype == 'u8' else -1} - {text}"
        keys = describe(Elementwise(text, x.shape), [x], dtype=x.dtype)
        stages.append(Stage(keys, [0]))
        x, source = keys.output, Written(keys)
    best = describe(Topk(1, axis, index_dtype="i64"), [x])
    own = [f"i{a}" for a in range(x.rank - 1)]
    index = "x0" if op.keepdims else f"x0[{', '.join([*own[:axis], '0', *own[axis:]])}]"
    finish = Elementwise(f"{x.shape[axis] - 1} - {index}" if op.last else index, problem.output.shape)
    last = Problem(finish, best.outputs[1:], problem.outputs, problem.post)
    return [*stages, Stage(best, [source]), Stage(last, [Written(best, 1)])]


def argmax(
    backend: Backend,
    x: Any,
    axis: int = -1,
    *,
    largest: bool = True,
    last: bool = False,
    keepdims: bool = False,
    format: str | None = None,
    dtype: Any = None,
    padding: Padding = None,
    post: Post = None,
    out: Any = None,
) -> Any:
    """`np.argmax` along one axis, or with `largest=False` `np.argmin`. The result is i64 unless `dtype` is given."""
    return backend.call(Argmax, (axis, largest, last, keepdims), (x,), format, dtype, padding, post, out)
