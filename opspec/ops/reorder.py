"""Reorder: a change of format, padding or dtype."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from layouts import ArgumentError, Layout
from layouts.dtypes import INTEGERS, rounded_to_f32
from layouts.host_arrays import refuse_masked
from opspec.backend import Backend, Padding, Post
from opspec.checks import flag, require_dtype
from opspec.op import Op, Problem, Result

_WIDE_INTEGERS = ("i32", "i64", "int32", "int64")


@dataclass(frozen=True)
class Reorder(Op):
    """With no mean and no post-ops, an unchanged dtype keeps every bit, and integer to integer is exact: it
    saturates, or with `saturate=False` keeps the low bits.

    Relu and Clamp between integers are exact too. Anything else is rounded to f32, has the mean subtracted, passes the
    post-ops and is stored. A store to a float rounds to even; one to an integer goes toward zero, saturates and gives
    0 for NaN.
    """

    name = "reorder"
    implementation = "movement.reorder"
    input_names = ("x", "mean")
    f32_inputs = host_inputs = ("mean",)
    saturate: bool = True

    def __post_init__(self) -> None:
        self._store(saturate=flag(self.saturate, "saturate"))

    def results(self, inputs: Sequence[Layout]) -> tuple[Result, ...]:
        x = inputs[0]
        if len(inputs) > 1:
            require_dtype(inputs[1], ("f32",), "mean")
            mean_axes(x, inputs[1])
        return (Result(x.shape, x.dtype),)


def mean_axes(x: Layout, mean: Layout) -> dict[int, int]:
    """For each axis of x along which the mean varies, the mean's own axis."""
    if mean.count == 1:
        return {}
    axes = [1] if mean.rank == 1 and x.rank > 1 else range(x.rank)
    if mean.rank != len(axes) or any(mean.shape[own] not in (1, x.shape[axis]) for own, axis in enumerate(axes)):
        raise ArgumentError(
            f"mean has shape {list(mean.shape)}; give one number, one per feature, "
            f"or a tensor of the same rank that broadcasts to {list(x.shape)}"
        )
    return {axis: own for own, axis in enumerate(axes) if mean.shape[own] != 1}


def conversion(problem: Problem[Reorder]) -> str:
    """The path that values take: "copy", "saturate", "wrap" or "float"."""
    source, target = problem.inputs[0].dtype, problem.output.dtype
    if problem.post or len(problem.inputs) > 1:
        return "float"
    if source == target:
        return "copy"
    if source in INTEGERS and target in INTEGERS:
        return "saturate" if problem.op.saturate else "wrap"
    return "float"


def reorder(
    backend: Backend,
    x: Any,
    format: str | None = None,
    *,
    mean: Any = None,
    saturate: bool = True,
    dtype: Any = None,
    padding: Padding = None,
    post: Post = None,
    out: Any = None,
) -> Any:
    """Copies x into another format, padding or dtype. `mean`, per feature or a tensor, is subtracted first."""
    if isinstance(mean, (int, float, list, tuple, np.ndarray, np.generic)):
        given, mean = mean, _as_f32(mean)
        if dtype is None and not post and str(getattr(x, "dtype", "")) in _WIDE_INTEGERS:
            _refuse_rounded_integers(given, mean)
    return backend.call(Reorder, (saturate,), (x,) if mean is None else (x, mean), format, dtype, padding, post, out)


def _refuse_rounded_integers(given: Any, rounded: Any) -> None:
    numbers = np.asarray(given) if isinstance(rounded, np.ndarray) else np.zeros(0)
    if numbers.dtype.kind in "iu" and numbers.tolist() != rounded.tolist():
        raise ArgumentError("reorder: f32 rounds the integers in mean; use elementwise('x0 - x1'), or dtype='f32'")


def _as_f32(numbers: Any) -> Any:
    try:
        array = np.asarray(numbers)
        refuse_masked(numbers, "mean")
        return array if array.dtype == np.float32 else rounded_to_f32(array)
    except (TypeError, ValueError):
        return numbers  # the call reports what is wrong with it
