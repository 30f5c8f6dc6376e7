"""The stable sort that turns a router's choices into the rows of a grouped GEMM."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from layouts import ArgumentError, Layout
from layouts.arguments import integer
from opspec.backend import Backend
from opspec.checks import require_dtype, require_indices
from opspec.op import Op, Result

MOST_EXPERTS = 1 << 16
MOST_ROWS = 1 << 30


@dataclass(frozen=True)
class SortByExpert(Op):
    """`indices` [T, k] holds each token's experts; those on a device are clamped into range. Its T k entries, in
    row-major order, are sorted stably by expert into rows.

    The outputs are i32: `offsets` [E], the cumulative ends of the experts' rows; `tokens` [T k], the token of each row;
    and `rows` [T, k], the row of each entry.
    """

    name = "sort_by_expert"
    implementation = "moe.sort_by_expert"
    input_names = host_inputs = ("indices",)
    output_names = ("offsets", "tokens", "rows")
    experts: int

    def __post_init__(self) -> None:
        self._store(experts=integer(self.experts, "experts", 1))
        if self.experts > MOST_EXPERTS:
            raise ArgumentError(f"experts must be at most {MOST_EXPERTS}, not {self.experts}")

    def results(self, inputs: Sequence[Layout]) -> tuple[Result, ...]:
        (indices,) = inputs
        require_dtype(indices, ("i32", "i64"), "indices")
        if indices.rank != 2 or indices.count > MOST_ROWS:
            raise ArgumentError(
                f"indices has shape {list(indices.shape)}; give [tokens, k] with at most {MOST_ROWS} entries"
            )
        return tuple(Result(shape, "i32") for shape in ((self.experts,), (indices.count,), indices.shape))


def sort_by_expert(backend: Backend, indices: Any, experts: int) -> Any:
    """Returns (offsets, tokens, rows): x[tokens] is the input of `grouped_gemm`, and y[rows] puts its result back."""
    require_indices(indices, 0, integer(experts, "sort_by_expert: experts", 1), "sort_by_expert: indices")
    return backend.call(SortByExpert, (experts,), (indices,))
