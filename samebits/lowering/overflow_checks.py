"""The evidence of an integer division by zero in a graph, and of what `opspec.overflows` refuses."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from layouts import ArgumentError
from layouts.dtypes import Array, integer_range
from opspec.op import Op, describe
from opspec.ops.elementwise import Elementwise, expression_of
from opspec.ops.reduce import Reduce
from opspec.overflows import possible_overflow
from samebits.ir.steps import Step, Value
from samebits.lowering.ranges import Ranges
from samebits.lowering.subscripts import unproven_divisors
from samebits.lowering.tracer import Tracer


def overflow_evidence(ops: Tracer, step: Step, ranges: Ranges) -> Iterator[tuple[Value, Callable[[Array], None]]]:
    def magnitude(number: int) -> float:
        bound = ranges.of(step.inputs[number])
        return float("inf") if bound is None else max(-bound.low, bound.high)

    def run(op: Op, operands: Sequence[Value], dtype: str) -> Value:
        result = Value(describe(op, [value.layout for value in operands], format="plain", dtype=dtype).output)
        ops.record(Step(step.name, op, list(operands), [result]))  # a call might change the operands' precision
        return result

    if isinstance(step.op, Elementwise):
        parsed = expression_of(step.problem()).steps
        for op, operands in unproven_divisors(parsed, step.inputs, step.output.shape, ranges):
            flag = run(Reduce("max"), [run(op, operands, "u8")], "i64")
            yield ops.reshape(flag, [1]), partial(_require_zero, "an integer is divided by zero")
    overflow = possible_overflow(step.problem(), magnitude, step in ops.with_default_dtype) if step.launches else None
    if overflow and not (isinstance(step.op, Elementwise) and _fits(step, ranges)):
        message = f"{step.op.name}: {overflow.message}"
        yield ops.reshape(overflow.happens(run, step.inputs), [1]), partial(_require_zero, message)


def _fits(step: Step, ranges: Ranges) -> bool:
    wide = replace(step.problem(), outputs=(step.output.layout.replace(dtype="i64"),))
    bound = ranges.of_expression(expression_of(wide).steps, step.inputs, step.output.shape)[-1]
    return bound is not None and bound.within(*integer_range(step.output.dtype))


def _require_zero(message: str, flag: Array) -> None:
    if flag[0]:
        raise ArgumentError(message)
