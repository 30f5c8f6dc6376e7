"""Integer results that a kernel would wrap, saturate or round though nobody asked for that. Each is an error.

Kernels do not look for them. Where the bounds of the operands allow one, a few more ops find out whether it happens.
"""

from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from layouts import ArgumentError, Tensor
from layouts.dtypes import BYTES, INTEGERS, integer_range
from layouts.tensor import BaseTensor
from opspec.backend import Backend
from opspec.expression import Step
from opspec.op import Op, Problem
from opspec.ops.conv import Conv
from opspec.ops.elementwise import Elementwise, expression_of
from opspec.ops.matmul import Gemm
from opspec.ops.reduce import Reduce
from opspec.ops.reorder import Reorder, mean_axes

_HELD_BY_F32 = 1 << 24
_LARGEST_PRODUCT = 255 * 255
_GROWING = ("add", "subtract", "multiply", "negate", "abs", "div", "floor_divide")
_PASSING = ("min", "max", "and", "or", "xor", "rem", "modulo")

Run = Callable[[Op, Sequence[Any], str], Any]  # an op, its operands and the dtype of its result
Magnitude = Callable[[int], float | None]  # the largest that the input of this number holds; None to leave it unchecked


class Overflow(NamedTuple):
    message: str
    flags: Callable[[Run, Sequence[Any]], Any]  # from the inputs, bytes that are 1 where it happens

    def happens(self, run: Run, inputs: Sequence[Any]) -> Any:
        """One i64, which is 0 or 1."""
        return run(Reduce("max"), [self.flags(run, inputs)], "i64")


def possible_overflow(problem: Problem[Any], magnitude: Magnitude, has_default_dtype: bool) -> Overflow | None:
    if not problem.inputs or not problem.output.count:
        return None
    if isinstance(problem.op, (Conv, Gemm)):
        return _of_bias(problem, magnitude)
    if isinstance(problem.op, Reduce):
        return _of_mean(problem, magnitude)
    if isinstance(problem.op, Reorder):
        return _of_subtracted_mean(problem, magnitude)
    if isinstance(problem.op, Elementwise) and has_default_dtype:
        return _of_expression(problem, magnitude)
    return None


class CheckedBackend(Backend):
    """Checks direct calls, as far as their operands are in host memory: the host never waits to read a device's."""

    def check_values(self, problem: Problem[Any], inputs: Sequence[BaseTensor], has_default_dtype: bool) -> None:
        overflow = possible_overflow(problem, lambda number: _largest_magnitude(inputs[number]), has_default_dtype)
        if overflow and overflow.happens(self._run_unchecked, inputs).raw()[0]:
            raise ArgumentError(overflow.message)

    def _run_unchecked(self, op: Op, operands: Sequence[BaseTensor], dtype: str) -> BaseTensor:
        parameters = tuple(getattr(op, field.name) for field in fields(op))
        plan = self._plan_for_call(type(op), parameters, operands, "plain", dtype, None, None, None)
        result = self.allocate(plan.problem.output)
        plan.run([self.resident(tensor) for tensor in operands], [result])
        return result


def _largest_magnitude(tensor: BaseTensor) -> float | None:
    if not isinstance(tensor, Tensor):
        return None
    values = np.asarray(tensor)
    return max(-values.min().item(), values.max().item()) if values.size else 0


def _of_bias(problem: Problem[Conv | Gemm], magnitude: Magnitude) -> Overflow | None:
    op, inputs = problem.op, problem.inputs
    if inputs[0].dtype not in BYTES or (form := op.epilogue(inputs)).bias is None or form.bias.dtype != "i32":
        return None
    number = len(inputs) - 1 - (form.residual is not None)
    length = inputs[1].count // problem.features if isinstance(op, Conv) else op.sizes(op.roles(inputs))[2]
    if (largest := magnitude(number)) is None or largest + length * _LARGEST_PRODUCT <= integer_range("i32")[1]:
        return None
    plain: Op = op if form.residual is None else replace(op, residual_at=None)  # type: ignore[arg-type]
    if isinstance(plain, Conv):
        plain = replace(plain, residual_scale=1, residual_zero_point=0)

    def flags(run: Run, operands: Sequence[Any]) -> Any:
        sums = [run(plain, operands[:count], "i32") for count in (number + 1, number)]
        return run(Elementwise("bias = x0 - x1; bias != wrap_i32(bias)"), sums, "u8")

    return Overflow("a sum and its bias together overflow i32; give the bias as floats", flags)


def _of_mean(problem: Problem[Reduce], magnitude: Magnitude) -> Overflow | None:
    x, total = problem.inputs[0], replace(problem.op, function="sum") if problem.op.function == "mean" else None
    if total is None or x.dtype != "i64" or (largest := magnitude(0)) is None:
        return None
    if largest * (x.count // problem.output.count) <= integer_range("i64")[1]:
        return None

    def flags(run: Run, operands: Sequence[Any]) -> Any:
        halves = [run(Elementwise(f"x0 {each} {1 << 32}"), operands, "i64") for each in ("//", "%")]
        sums = [run(total, [half], "i64") for half in halves]
        return run(Elementwise(f"high = x0 + x1 // {1 << 32}; high != wrap_i32(high)"), sums, "u8")

    return Overflow("the sum behind this mean overflows i64; convert x to f32 first", flags)


def _of_subtracted_mean(problem: Problem[Reorder], magnitude: Magnitude) -> Overflow | None:
    x = problem.inputs[0]
    if len(problem.inputs) < 2 or x.dtype not in INTEGERS or problem.output.dtype not in INTEGERS:
        return None
    if x.dtype in BYTES and problem.output.dtype in BYTES:
        return None
    sizes = [size for size in map(magnitude, range(2)) if size is not None]
    if len(sizes) < 2 or sum(sizes) <= _HELD_BY_F32:
        return None
    mean, indices = problem.inputs[1], {own: f"i{axis}" for axis, own in mean_axes(x, problem.inputs[1]).items()}
    element = f"x1[{', '.join(indices.get(own, '0') for own in range(mean.rank))}]" if mean.rank else "x1"
    store = problem.output.dtype
    text = (
        f"mean = {element}; rounded = x0 - mean; whole = x0 - i64(mean); "
        "exact = whole - ((whole > 0) & (mean > i64(mean))) + ((whole < 0) & (mean < i64(mean))); "
        f"(max(abs(x0 * 1.0), abs(rounded)) >= {_HELD_BY_F32}) & (abs(mean) < 9e18) & "
        f"({store}(rounded) != {store}(exact))"
    )
    return Overflow(
        "with a mean it computes in f32, which rounds these integers; use elementwise('x0 - x1'), or dtype='f32'",
        partial(_flags_of, text),
    )


def _flags_of(expression: str, run: Run, operands: Sequence[Any]) -> Any:
    return run(Elementwise(expression), operands, "u8")


def _of_expression(problem: Problem[Elementwise], magnitude: Magnitude) -> Overflow | None:
    dtype = problem.output.dtype
    if problem.post or dtype not in (*BYTES, "i32") or not _may_leave(expression_of(problem).steps, dtype):
        return None
    if any(magnitude(number) is None for number in range(len(problem.inputs))):
        return None
    return Overflow(
        f"a result does not fit {dtype}, the dtype of the operands; give a wider dtype=, or dtype={dtype!r} to "
        f"saturate, or write wrap_{dtype}(...)",
        lambda run, operands: _flags_of(f"x0 != {dtype}(x0)", run, [run(problem.op, operands, "i64")]),
    )


def _may_leave(steps: Sequence[Step], dtype: str) -> bool:
    """Whether what the last step stores can lie outside the dtype, which holds each operand and each conversion."""
    (least, greatest), leaves = integer_range(dtype), list[bool]()
    for step in steps:
        passed = step.arguments[1:] if step.function == "where" else step.arguments * (step.function in _PASSING)
        is_large = step.function == "literal" and not least <= step.detail <= greatest
        leaves.append(step.function in _GROWING or is_large or any(leaves[number] for number in passed))
    return leaves[steps[-1].arguments[0]]
