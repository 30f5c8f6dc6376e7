"""One expression for every element, over operands that broadcast or are subscripted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from layouts import ArgumentError, ArgumentTypeError, Layout
from layouts.arguments import integers
from layouts.layout import Axis
from opspec.backend import Backend, Padding, Post
from opspec.expression import Expression, Step, parse
from opspec.op import Op, Problem, Result

MAX_OPERANDS = 12


@dataclass(frozen=True)
class Elementwise(Op):
    """`expression` is in Python's syntax: assignments, then a value, as in "t = x0 + x1; t * sigmoid(t)".

    x0, x1... are the operands, broadcast as in NumPy, and i0, i1... the element's own indices. x0[a, b] is the
    element at computed indices: a negative one counts from the end, and then each is clamped into range.

    Floats are computed in f32, with one rounding per operation, and integers in 64 bits that wrap. An integer that
    meets a float is rounded to f32. `/` is for floats; `//` and `%` round down, `div` and `rem` toward zero, and on
    integers all four give 0 for a divisor of 0. A comparison gives 0 or 1. `min` and `max` propagate NaN and rank -0
    below +0. A dtype's name converts as a store does, and wrap_i8, wrap_u8 and wrap_i32 keep the low bits.

    A value that passes only through subscripts, `where` and conversions to its own dtype keeps every bit.
    """

    name = "elementwise"
    implementation = "elementwise.elementwise"
    input_names = ("operands",)
    expression: str
    shape: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.expression, str):
            raise ArgumentTypeError(f"expression must be text such as 'x0 + x1', not {type(self.expression).__name__}")
        self._store(shape=None if self.shape is None else integers(self.shape, "shape", 0))

    def results(self, inputs: Sequence[Layout]) -> tuple[Result, ...]:
        if len(inputs) > MAX_OPERANDS:
            raise ArgumentError(f"{len(inputs)} operands are more than {MAX_OPERANDS}; split the expression")
        parsed = parse(self.expression, _signature(inputs))
        shapes = [inputs[number].shape for number in parsed.details("operand")]
        if self.shape is None and not shapes:
            raise ArgumentError("no operand is broadcast, so the result has no shape; give shape=")
        shape = broadcast_shape(shapes if self.shape is None else [*shapes, self.shape])
        if self.shape not in (None, shape):
            raise ArgumentError(f"the operands broadcast to {list(shape)}, which does not fit shape={self.shape}")
        for axis in parsed.details("position"):
            if axis >= len(shape):
                raise ArgumentError(f"expression: i{axis} is out of range for a result with {len(shape)} axes")
        for number in parsed.details("element"):
            if inputs[number].count == 0 and all(shape):
                raise ArgumentError(f"x{number} is empty, so no index is in range; give it elements")
        return (Result(shape, parsed.dtype),)


def broadcast_shape(shapes: Sequence[Sequence[int]]) -> tuple[int, ...]:
    result = []
    for axis in range(-max(map(len, shapes), default=0), 0):
        sizes = {shape[axis] for shape in shapes if len(shape) >= -axis} - {1}
        if len(sizes) > 1:
            listed = " and ".join(str(list(shape)) for shape in shapes)
            raise ArgumentError(f"shapes {listed} do not broadcast; sizes must be equal or 1, from the last axis on")
        result.append(sizes.pop() if sizes else 1)
    return tuple(result)


def expression_of(problem: Problem[Elementwise]) -> Expression:
    """Its last step is the f32 that enters the post-ops; without any, it is the value to store."""
    return parse(problem.op.expression, _signature(problem.inputs), "float" if problem.post else problem.output.dtype)


def placement_of(step: Step, problem: Problem[Elementwise]) -> tuple[int, list[Axis]]:
    """A base, and an Axis for each of the output's, that give an operand step its offset or a position its value."""
    rank = problem.output.rank
    if step.function == "position":
        return 0, [Axis(0, 1, int(axis == step.detail), 0) for axis in range(rank)]
    x, unmoved = problem.inputs[step.detail], Axis(0, 1, 0, 0)
    sides = list(zip(x.axes, x.shape, strict=True))
    base = sum(axis.offset(0) for axis, size in sides if size == 1)
    return base, [unmoved] * (rank - x.rank) + [unmoved if size == 1 else axis for axis, size in sides]


def _signature(inputs: Sequence[Layout]) -> tuple[tuple[str, int], ...]:
    return tuple((x.dtype, x.rank) for x in inputs)


def elementwise(
    backend: Backend,
    expression: str,
    *operands: Any,
    shape: Sequence[int] | None = None,
    format: str | None = None,
    dtype: Any = None,
    padding: Padding = None,
    post: Post = None,
    out: Any = None,
) -> Any:
    """Computes an expression such as "where(x0 > 0, x0 * x1, 0)" in one pass. x0, x1... name the operands."""
    given = [x.astype(np.uint8) if isinstance(x, np.ndarray) and x.dtype.kind == "b" else x for x in operands]
    return backend.call(Elementwise, (expression, shape), given, format, dtype, padding, post, out)
