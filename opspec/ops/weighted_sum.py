"""The sum that brings each token's rows back together after the experts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from layouts import ArgumentError, Layout
from layouts.dtypes import FLOATS
from opspec.backend import Backend, Padding, Post
from opspec.checks import flag, require_dtype, require_indices
from opspec.op import Op, Result

MOST_SLOTS = 32


@dataclass(frozen=True)
class WeightedSum(Op):
    """From s = 0, y[t, h] takes s = fma(weights[t, j], x[rows[t, j], h], s) for each slot j in ascending order.

    With `normalize`, s is then divided by the sum of the token's weights, taken in the same order from the first.
    Last, residual[t, h] is added, if there is one.
    A negative row counts from the end; on a device, it is then clamped into range.
    """

    name = "weighted_sum"
    implementation = "moe.weighted_sum"
    input_names = ("x", "rows", "weights", "residual")
    host_inputs = ("rows",)
    normalize: bool = False

    def __post_init__(self) -> None:
        self._store(normalize=flag(self.normalize, "normalize"))

    def results(self, inputs: Sequence[Layout]) -> tuple[Result, ...]:
        x, rows, weights, *residual = inputs
        require_dtype(x, FLOATS, "x")
        require_dtype(rows, ("i32", "i64"), "rows")
        require_dtype(weights, FLOATS, "weights")
        if x.rank != 2 or rows.rank != 2 or weights.shape != rows.shape or not 1 <= rows.shape[1] <= MOST_SLOTS:
            raise ArgumentError(
                f"x has shape {list(x.shape)}, rows {list(rows.shape)} and weights {list(weights.shape)}; "
                f"give [R, H], [T, k] and [T, k], with k from 1 to {MOST_SLOTS}"
            )
        if x.shape[0] == 0 and rows.count and x.shape[1]:
            raise ArgumentError("x has no rows, so no index is in range; give it some")
        shape = rows.shape[0], x.shape[1]
        for each in residual:
            require_dtype(each, FLOATS, "residual")
            if each.shape != shape:
                raise ArgumentError(f"residual has shape {list(each.shape)}; give the result's, {list(shape)}")
        return (Result(shape, x.dtype),)


def weighted_sum(
    backend: Backend,
    x: Any,
    rows: Any,
    weights: Any,
    *,
    normalize: bool = False,
    residual: Any = None,
    format: str | None = None,
    dtype: Any = None,
    padding: Padding = None,
    post: Post = None,
    out: Any = None,
) -> Any:
    """(x[rows] * weights[..., None]).sum(1) for x [R, H], with `rows` and `weights` both [T, k]."""
    shape = (x if hasattr(x, "shape") else backend.tensor(x, "weighted_sum: x")).shape
    if len(shape) == 2 and shape[0]:  # the call reports any other
        require_indices(rows, -shape[0], shape[0], "weighted_sum: rows")
    operands = (x, rows, weights) if residual is None else (x, rows, weights, residual)
    return backend.call(WeightedSum, (normalize,), operands, format, dtype, padding, post, out)
