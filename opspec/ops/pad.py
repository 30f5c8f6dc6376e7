"""Pad: a border around a tensor."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from layouts import ArgumentError, ArgumentTypeError, Layout
from layouts.arguments import PairsLike, integers, is_sequence
from layouts.dtypes import FLOATS, integer_range
from opspec.backend import Backend, Padding, Post
from opspec.checks import one_of
from opspec.op import Op, Problem, Result
from opspec.ops.elementwise import Elementwise

MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


@dataclass(frozen=True)
class Pad(Op):
    """`pads` has a (lower, upper) pair for each axis. Negative ones cut elements off first. What is left is then
    padded as by `np.pad`, however wide the border is. Elements keep every bit.

    `value` fills the border in the mode "constant". For a float x it is rounded to f32, and then to the dtype of x.
    """

    name = "pad"
    implementation = "elementwise.pad"
    pads: int | tuple[tuple[int, int], ...]
    mode: str = "constant"
    value: float = 0

    def __post_init__(self) -> None:
        value: Any = self.value
        value = value.item() if isinstance(value, (np.generic, np.ndarray)) and value.ndim == 0 else value
        if not isinstance(value, numbers.Real):
            raise ArgumentTypeError(f"value must be a number, not {value!r}")
        pads: Any = self.pads
        self._store(
            pads=tuple(map(_pair, pads)) if is_sequence(pads) else integers(pads, "pads")[0],
            mode=one_of(self.mode, MODES, "mode"),
            value=int(value) if isinstance(value, numbers.Integral) else float(value),
        )

    def results(self, inputs: Sequence[Layout]) -> tuple[Result, ...]:
        (x,) = inputs
        shape = self.shape(x)
        for axis, (size, pair) in enumerate(zip(x.shape, self.pairs(x.rank), strict=True)):
            kept = _kept(size, *pair)
            if shape[axis] < 0 or (kept <= 0 < shape[axis] and self.mode != "constant"):
                raise ArgumentError(f"pads {pair} leave nothing of the {size} elements of axis {axis}")
        low, high = integer_range("i64" if x.dtype in FLOATS else x.dtype)
        is_number = x.dtype in FLOATS and isinstance(self.value, float)
        if not is_number and not (low <= self.value <= high and self.value == int(self.value)):
            raise ArgumentError(f"value is {self.value}, which {x.dtype} cannot hold")
        return (Result(shape, x.dtype),)

    def pairs(self, rank: int) -> tuple[tuple[int, int], ...]:
        pairs = ((self.pads, self.pads),) * rank if isinstance(self.pads, int) else self.pads
        if len(pairs) != rank:
            raise ArgumentError(f"pads must be one integer or {rank} (lower, upper) pairs, not a list of {len(pairs)}")
        return pairs

    def shape(self, x: Layout) -> tuple[int, ...]:
        return tuple(size + sum(pair) for size, pair in zip(x.shape, self.pairs(x.rank), strict=True))

    def as_elementwise(self, x: Layout) -> Elementwise:
        fill = f"{x.dtype}({float(self.value) if x.dtype in FLOATS else int(self.value)})"
        indices, tests = [], []
        for axis, (size, (lower, upper)) in enumerate(zip(x.shape, self.pairs(x.rank), strict=True)):
            index = f"i{axis}"
            if (lower or upper) and self.mode == "constant":
                tests.append(f"({index} >= {lower}) & ({index} < {lower + size})")
                index = f"{index} - {lower}"
            elif lower or upper:
                inside = _folded(self.mode, f"({index} - {max(lower, 0)})", _kept(size, lower, upper))
                index = f"{inside} + {max(-lower, 0)}"
            indices.append(index)
        element = f"x0[{', '.join(indices)}]" if x.rank else "x0"
        text = f"where({' & '.join(tests)}, {element}, {fill})" if tests else element
        return Elementwise(text if x.count else fill, self.shape(x))


def _pair(entry: Any) -> tuple[int, int]:
    sides = integers(entry, "pads")
    if len(sides) not in (1, 2):
        raise ArgumentError(f"pads must hold (lower, upper) pairs, not {entry!r}")
    return sides[0], sides[-1]


def _kept(size: int, lower: int, upper: int) -> int:
    return size + min(lower, 0) + min(upper, 0)


def _folded(mode: str, index: str, size: int) -> str:
    """Any index as one from 0 to size - 1."""
    if mode == "edge":
        return f"min(max({index}, 0), {size - 1})"
    if mode == "wrap":
        return f"{index} % {size}"
    period, mirror = (2 * size - 2, 2 * size - 2) if mode == "reflect" else (2 * size, 2 * size - 1)
    return f"min({index} % {period}, {mirror} - {index} % {period})"


def as_elementwise(problem: Problem[Pad]) -> Problem[Elementwise]:
    return Problem(problem.op.as_elementwise(problem.inputs[0]), problem.inputs, problem.outputs, problem.post)


def pad(
    backend: Backend,
    x: Any,
    pads: PairsLike,
    *,
    mode: str = "constant",
    value: float = 0,
    format: str | None = None,
    dtype: Any = None,
    padding: Padding = None,
    post: Post = None,
    out: Any = None,
) -> Any:
    """`np.pad`, with a (lower, upper) pair for each axis. Negative pads cut elements off."""
    return backend.call(Pad, (pads, mode, value), (x,), format, dtype, padding, post, out)
