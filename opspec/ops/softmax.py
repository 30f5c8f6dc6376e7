"""Softmax along one axis."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from layouts import Layout
from layouts.arguments import axis_index, integer
from layouts.dtypes import FLOATS
from opspec.backend import Backend, Padding, Post
from opspec.checks import require_dtype
from opspec.op import Op, Result


@dataclass(frozen=True)
class Softmax(Op):
    """e / sum(e) with e = exp(x - max(x)), in f32 and with the project's own exp.

    The sum is the binary tree of neighbours that `Reduce` defines. A row that holds NaN or +inf, or nothing but
    -inf, gives NaN throughout.
    """

    name = "softmax"
    implementation = "reduce.softmax"
    axis: int = -1

    def __post_init__(self) -> None:
        self._store(axis=integer(self.axis, "axis"))

    def results(self, inputs: Sequence[Layout]) -> tuple[Result, ...]:
        (x,) = inputs
        require_dtype(x, FLOATS, "x")
        axis_index(self.axis, x.rank)
        return (Result(x.shape, x.dtype),)


def softmax(
    backend: Backend,
    x: Any,
    axis: int = -1,
    *,
    format: str | None = None,
    dtype: Any = None,
    padding: Padding = None,
    post: Post = None,
    out: Any = None,
) -> Any:
    """exp(x), scaled so that it sums to 1 along `axis`."""
    return backend.call(Softmax, (axis,), (x,), format, dtype, padding, post, out)
