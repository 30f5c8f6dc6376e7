"""Bounds on the values of a trace, as far as they are cheap to prove. Most indices come from a TopK or a sort.

Rounding never changes the order of two numbers, so rounded bounds hold for rounded values.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from layouts.dtypes import FLOATS, NUMPY, integer_range
from opspec import Affine, expression
from opspec.ops.argmax import Argmax
from opspec.ops.concat import Concat
from opspec.ops.elementwise import Elementwise, expression_of
from opspec.ops.gather import Gather
from opspec.ops.reduce import Reduce
from opspec.ops.route_token import RouteToken
from opspec.ops.sort_by_expert import SortByExpert
from opspec.ops.topk import Topk
from opspec.selection import Selecting
from samebits.ir.steps import Step, Trace, Value, steps_behind


class Range(NamedTuple):
    """Both ends are included, and finite. Where a float may be NaN or infinite, None stands in its place."""

    low: Any
    high: Any

    def within(self, low: int, high: int) -> bool:
        return bool(low <= self.low and self.high <= high)


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    **{"add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "negate": operator.neg},
    **{"min": min, "max": max, "floor": math.floor, "ceil": math.ceil, "rint": round},
}
_QUOTIENTS: dict[str, Callable[..., Any]] = {
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "div": lambda a, b: a // b if a >= 0 else -(-a // b),
}
_TRUE, _FALSE, _EITHER = Range(1, 1), Range(0, 0), Range(0, 1)


class Ranges:
    def __init__(self, trace: Trace) -> None:
        self.producers = trace.producers()
        self._followed = {value: step for value, step in self.producers.items() if _sources(step) is not None}
        self._found: dict[Value, Range | None] = {}

    def of(self, value: Value) -> Range | None:
        for step in steps_behind(value, self._followed, self._found.__contains__):
            self._found[step.output] = self._result(step)
        if value not in self._found:
            self._found[value] = self._at_source(value)
        return self._found[value]

    def of_expression(
        self, steps: Sequence[expression.Step], operands: Sequence[Value], shape: Sequence[int]
    ) -> list[Range | None]:
        """One for each step."""
        found: list[Range | None] = []
        for step in steps:
            if step.function in ("operand", "element"):
                found.append(self.of(operands[step.detail]))
            elif step.function == "position":
                found.append(Range(0, shape[step.detail] - 1))
            else:
                found.append(_applied(step, [found[number] for number in step.arguments]))
        return found

    def _at_source(self, value: Value) -> Range | None:
        step = self.producers.get(value)
        if value.constant is not None and value.layout.count:
            contents = np.asarray(value.constant.tensor)
            with np.errstate(invalid="ignore"):
                return _stored(Range(contents.min().item(), contents.max().item()), value.dtype)
        if step and isinstance(step.op, Topk) and value is step.outputs[1]:
            return _stored(Range(0, step.inputs[0].shape[step.op.axis] - 1), value.dtype)
        if step and isinstance(step.op, Argmax) and not step.post:
            return _stored(Range(0, step.inputs[0].shape[step.op.axis] - 1), value.dtype)
        if step and isinstance(step.op, SortByExpert):
            entries = step.inputs[0].layout.count
            return Range(0, (entries, step.inputs[0].shape[0] - 1, entries - 1)[step.outputs.index(value)])
        if step and isinstance(step.op, RouteToken) and value.dtype == "i32":
            return Range(0, step.op.top_k - (value is step.outputs[2]))
        return _stored(None, value.dtype)

    def _result(self, step: Step) -> Range | None:
        if isinstance(step.op, Elementwise):
            found = self.of_expression(expression_of(step.problem()).steps, step.inputs, step.output.shape)[-1]
        else:
            found = _union([self.of(value) for value in _sources(step) or ()])
        if step.conversion == "wrap":
            return _wrapped(found, step.output.dtype)
        if step.post or (not isinstance(step.op, Elementwise) and step.output.dtype in FLOATS):
            found = _stored(found, "f32")
        for post in step.post:
            found = _affine(found, post) if isinstance(post, Affine) else None
        return _stored(found, step.output.dtype)


def _sources(step: Step) -> Sequence[Value] | None:
    """The inputs whose ranges give that of the output, if any do."""
    if not step.outputs or not step.output.layout.count:
        return None
    if isinstance(step.op, (Elementwise, Concat)):
        return [value for value in step.inputs if value.layout.count]
    is_extreme = isinstance(step.op, Reduce) and step.op.function in ("max", "min") and step.inputs[0].layout.count
    is_move = step.is_view or step.conversion is not None or isinstance(step.op, (Gather, Selecting))
    return step.inputs[:1] if is_extreme or is_move else None


def _applied(step: expression.Step, given: Sequence[Range | None]) -> Range | None:
    if step.function == "literal":
        return _stored(Range(step.detail, step.detail), "f32" if step.is_float else "i64")
    if step.function in ("decode", "encode", "saturate"):
        return _stored(given[0], "f32" if step.function == "decode" else step.detail)
    if step.function == "wrap":
        return _wrapped(given[0], step.detail)
    if step.function == "where":
        return _union(given[1:2] if given[0] == _TRUE else given[2:] if given[0] == _FALSE else given[1:])
    known = [each for each in given if each is not None]
    if step.function in ("less", "less_equal", "equal", "not_equal"):
        return _compared(step.function, *known) if len(known) == 2 else _EITHER
    found = _computed(step.function, step.is_float, *known) if len(known) == len(given) else None
    return _stored(found, "f32") if step.is_float else _wrapped(found, "i64")


def _computed(function: str, is_float: bool, a: Range, b: Range | None = None, *_: Range) -> Range | None:
    is_divisor = b is not None and b.low > 0
    if compute := _ARITHMETIC.get(function) or (_QUOTIENTS.get(function) if is_divisor else None):
        corners = [compute(x) for x in a] if b is None else [compute(x, y) for x in a for y in b]
        return Range(min(corners), max(corners))
    if function == "abs":
        return Range(max(a.low, -a.high, 0), max(a.high, -a.low))
    if function in ("modulo", "rem") and b is not None and is_divisor:
        most = float(np.nextafter(np.float32(b.high), np.float32(0))) if is_float else b.high - 1
        return Range(0, min(a.high, most)) if a.low >= 0 else Range(0 if function == "modulo" else -most, most)
    if function == "and" and b is not None and max(a.low, b.low) >= 0:
        return Range(0, min(each.high for each in (a, b) if each.low >= 0))
    return None


def _compared(function: str, a: Range, b: Range) -> Range:
    if function == "less":
        return _TRUE if a.high < b.low else _FALSE if a.low >= b.high else _EITHER
    if function == "less_equal":
        return _TRUE if a.high <= b.low else _FALSE if a.low > b.high else _EITHER
    is_equal = a.low == a.high == b.low == b.high
    if not (is_equal or a.high < b.low or b.high < a.low):
        return _EITHER
    return _TRUE if is_equal == (function == "equal") else _FALSE


def _affine(x: Range | None, post: Affine) -> Range | None:
    scales, shifts = ((float(values.min()), float(values.max())) for values in post.parameters)
    if x is None or not all(map(math.isfinite, (*scales, *shifts))):
        return None
    corners = [each * scale + shift for each in x for scale in scales for shift in shifts]
    # A step outward makes up for rounding to f64 first, which an fma does not.
    return _stored(Range(math.nextafter(min(corners), -math.inf), math.nextafter(max(corners), math.inf)), "f32")


def _union(ranges: Sequence[Range | None]) -> Range | None:
    known = [each for each in ranges if each is not None]
    is_known = known and len(known) == len(ranges)
    return Range(min(each.low for each in known), max(each.high for each in known)) if is_known else None


def _stored(x: Range | None, dtype: str) -> Range | None:
    """After a store, which rounds to a float, and truncates and saturates to an integer."""
    if dtype in FLOATS:
        if x is None:
            return None
        with np.errstate(over="ignore"):
            ends = np.array(x, np.float64).astype(np.float32).astype(NUMPY[dtype]).astype(np.float64)
        return Range(*ends.tolist()) if np.isfinite(ends).all() else None
    least, greatest = integer_range(dtype)
    return Range(least, greatest) if x is None else Range(*(min(max(int(end), least), greatest) for end in x))


def _wrapped(x: Range | None, dtype: str) -> Range:
    return x if x is not None and x.within(*integer_range(dtype)) else Range(*integer_range(dtype))
