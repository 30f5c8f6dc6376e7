"""The k best elements along an axis."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from layouts import ArgumentError, Layout
from layouts.arguments import axis_index, integer
from layouts.dtypes import dtype_name
from opspec.backend import Backend
from opspec.checks import flag, one_of
from opspec.op import Op, Result

SORTS = ("value", "index", "none")
INDEX_DTYPES = ("i32", "i64")


@dataclass(frozen=True)
class Topk(Op):
    """The first k elements of each row (the n elements that differ only along `axis`) after a stable sort, best first.

    So among equal values the lower index wins, in the order and at the cut. -0 equals +0. All NaNs are equal and rank
    above +inf: they come first with `largest`, and last without. Values keep their bits.

    `sort="value"` returns the winners best first. "index" and "none" return them by ascending index.
    """

    name = "topk"
    implementation = "topk.topk"
    output_names = ("values", "indices")
    k: int
    axis: int = -1
    largest: bool = True
    sort: str = "value"
    index_dtype: str = "i32"

    def __post_init__(self) -> None:
        self._store(
            k=integer(self.k, "k", 0),
            axis=integer(self.axis, "axis"),
            largest=flag(self.largest, "largest"),
            sort=one_of(self.sort, SORTS, "sort"),
            index_dtype=one_of(dtype_name(self.index_dtype, "index_dtype"), INDEX_DTYPES, "index_dtype"),
        )

    def results(self, inputs: Sequence[Layout]) -> tuple[Result, ...]:
        (x,) = inputs
        axis = axis_index(self.axis, x.rank)
        length = x.shape[axis]
        if self.k > length:
            raise ArgumentError(f"k is {self.k}, but axis {self.axis} of {x} has {length} elements; use k <= {length}")
        if self.index_dtype == "i32" and length > 1 << 31:
            raise ArgumentError(f'index_dtype i32 cannot number {length} elements; use "i64"')
        shape = (*x.shape[:axis], self.k, *x.shape[axis + 1 :])
        return Result(shape, x.dtype), Result(shape, self.index_dtype)

    def split_axes(self, rank: int) -> tuple[tuple[int, ...], int]:
        """The axes that tell rows apart, and the axis along a row."""
        along = axis_index(self.axis, rank)
        return tuple(axis for axis in range(rank) if axis != along), along


def topk(
    backend: Backend,
    x: Any,
    k: int,
    *,
    axis: int = -1,
    largest: bool = True,
    sort: str = "value",
    index_dtype: Any = "i32",
) -> Any:
    """Returns (values, indices) of the k largest or smallest elements along `axis`, both in the format of x."""
    return backend.call(Topk, (k, axis, largest, sort, index_dtype), (x,))
