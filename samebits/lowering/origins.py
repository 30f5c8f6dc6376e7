"""How a value came about, in the model's own terms: for the rules that give several nodes one meaning.

Steps are no good for that, since the same node gives other steps with a constant operand, or in another precision.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

from layouts.dtypes import FLOATS
from opspec import Apply
from samebits.ir.steps import Value
from samebits.lowering.tracer import Tracer

Lowering = Callable[..., Any]


def recorded(function: str) -> Callable[[Lowering], Lowering]:
    """Lets `operands_of` find what the decorated lowering was called with."""

    def decorate(lower: Lowering) -> Lowering:
        @wraps(lower)
        def recording(ops: Tracer, *operands: Value) -> Any:
            result = lower(ops, *operands)
            ops.origins[result] = function, operands
            return result

        return recording

    return decorate


def operands_of(ops: Tracer, value: Value, function: str) -> tuple[Value, ...]:
    """Empty unless the value is a result of that function: a recorded one, or a scalar function as a post-op."""
    value = ops.as_written(value)
    found, operands = ops.origins.get(value, ("", ()))
    step = ops.producers.get(value)
    if not found and step and step.conversion and len(step.post) == 1 and isinstance(step.post[0], Apply):
        found, operands = step.post[0].name, tuple(step.inputs)
    return tuple(map(ops.as_written, operands)) if found == function else ()


def either_order(ops: Tracer, value: Value, function: str) -> list[tuple[Value, ...]]:
    operands = operands_of(ops, value, function)
    return [operands, operands[::-1]] if operands else []


def scalar_of(ops: Tracer, value: Value) -> float | None:
    """The number that a constant of one element holds."""
    value = ops.as_written(value)
    return float(ops.known(value).item()) if value.is_static and value.layout.count == 1 else None


def scaling_of(ops: Tracer, value: Value) -> tuple[Value, Value, float] | None:
    """For floats that vary, times or over a constant: those floats, the constant, and the factor that it means."""
    for function in ("multiply", "divide"):
        for x, constant in either_order(ops, value, function)[: 1 if function == "divide" else 2]:
            if (
                not x.is_static
                and x.dtype in FLOATS
                and x.shape == value.shape
                and (number := scalar_of(ops, constant))
            ):
                return x, constant, number if function == "multiply" else 1 / number
    return None
