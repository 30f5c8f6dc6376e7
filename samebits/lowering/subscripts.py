"""From an elementwise expression, others that show which subscripts are out of range and which divisors are 0."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from layouts.dtypes import FLOATS, integer_range
from opspec.expression import Step
from opspec.ops.elementwise import Elementwise, broadcast_shape
from samebits.ir.steps import Value
from samebits.lowering.ranges import Ranges

# A fault is its index XOR this. Then "none" (index 0) is the least number, and a maximum finds a fault if there is one.
NO_FAULT = integer_range("i64")[0]

_FORMS = {
    **{"add": "{} + {}", "subtract": "{} - {}", "multiply": "{} * {}", "divide": "{} / {}", "negate": "-{}"},
    **{"floor_divide": "{} // {}", "modulo": "{} % {}", "and": "{} & {}", "or": "{} | {}", "xor": "{} ^ {}"},
    **{"less": "{} < {}", "less_equal": "{} <= {}", "equal": "{} == {}", "not_equal": "{} != {}"},
    **{"decode": "{} * 1.0", "encode": "{detail}({})", "saturate": "{detail}({})", "wrap": "wrap_{detail}({})"},
    **{"literal": "{detail!r}", "position": "i{detail}"},
}


class Faults(NamedTuple):
    """`op` on `operands` gives a fault for each index into an axis of that `size`."""

    op: Elementwise
    operands: list[Value]
    size: int


def unproven_subscripts(
    parsed: Sequence[Step], operands: Sequence[Value], shape: tuple[int, ...], ranges: Ranges
) -> Iterator[Faults]:
    """An index that follows from positions alone is geometry, as at a stencil's border, and stays clamped."""
    has_data: list[bool] = []
    users: dict[tuple[int, int], list[int]] = {}  # by index and size
    for number, step in enumerate(parsed):
        has_data.append(step.function in ("operand", "element") or any(has_data[each] for each in step.arguments))
        if step.function == "element":
            for index, size in zip(step.arguments, operands[step.detail].shape, strict=True):
                if has_data[index]:
                    users.setdefault((index, size), []).append(number)
    bounds = ranges.of_expression(parsed[: max((index for index, _ in users), default=-1) + 1], operands, shape)
    for (index, size), elements in users.items():
        if (bound := bounds[index]) is None or not bound.within(-size, size - 1):
            steps = _Steps(parsed)
            yield steps.faults(index, -size, size, steps.when_used(elements), operands, shape)


def unproven_divisors(
    parsed: Sequence[Step], operands: Sequence[Value], shape: tuple[int, ...], ranges: Ranges
) -> Iterator[tuple[Elementwise, list[Value]]]:
    """For each integer divisor that may be 0, an op and its operands that give 1 where it is and that counts."""
    users: dict[int, list[int]] = {}
    for number, step in enumerate(parsed):
        if step.function in ("floor_divide", "modulo", "div", "rem") and not step.is_float:
            users.setdefault(step.arguments[1], []).append(number)
    bounds = ranges.of_expression(parsed[: max(users, default=-1) + 1], operands, shape)
    for divisor, quotients in users.items():
        if (bound := bounds[divisor]) is None or bound.low <= 0 <= bound.high:
            steps = _Steps(parsed)
            yield steps.zeros(divisor, steps.when_used(quotients), operands, shape)


def faults_of(indices: Value, first: int, size: int) -> Faults:
    """For a tensor of indices, of which `first` is the least that is allowed."""
    return _Steps([Step("operand", (), False, 0)]).faults(0, first, size, None, [indices], indices.shape)


class _Steps:
    """An expression's steps, and more behind them. As a condition, None means always."""

    def __init__(self, parsed: Sequence[Step]) -> None:
        self._steps = list(parsed)

    def when_used(self, targets: Sequence[int]) -> int | None:
        """The condition under which one of these steps reaches the result: `where` drops one of its sides."""
        last = len(self._steps) - 1
        reasons: dict[int, list[int | None]] = {last: [None]}
        for number in range(last, min(targets), -1):
            step, used = self._steps[number], self._any(reasons[number])
            conditions = [used] * len(step.arguments)
            if step.function == "where":
                tests = (self._add(test, step.arguments[0], self._literal(0)) for test in ("not_equal", "equal"))
                conditions[1:] = [test if used is None else self._add("and", used, test) for test in tests]
            for argument, condition in zip(step.arguments, conditions, strict=True):
                reasons.setdefault(argument, []).append(condition)
        return self._any([reason for target in targets for reason in reasons[target]])

    def faults(
        self, index: int, first: int, size: int, used: int | None, operands: Sequence[Value], shape: tuple[int, ...]
    ) -> Faults:
        below, above = (
            self._add("less", index, self._literal(first)),
            self._add("less_equal", self._literal(size), index),
        )
        is_bad = self._add("or", below, above)
        is_bad = is_bad if used is None else self._add("and", used, is_bad)
        none = self._literal(NO_FAULT)
        last = self._add("where", is_bad, self._add("xor", index, none), none)
        return Faults(*self._as_op(last, operands, shape), size)

    def zeros(
        self, divisor: int, used: int | None, operands: Sequence[Value], shape: tuple[int, ...]
    ) -> tuple[Elementwise, list[Value]]:
        is_zero = self._add("equal", divisor, self._literal(0))
        return self._as_op(is_zero if used is None else self._add("and", used, is_zero), operands, shape)

    def _as_op(self, last: int, operands: Sequence[Value], shape: tuple[int, ...]) -> tuple[Elementwise, list[Value]]:
        needed = self._needed_for(last)
        read = list(dict.fromkeys(step.detail for step in needed.values() if step.function in ("operand", "element")))
        axes = {step.detail for step in needed.values() if step.function == "position"}
        shapes = [operands[step.detail].shape for step in needed.values() if step.function == "operand"]
        least = broadcast_shape([*shapes, [size if axis in axes else 1 for axis, size in enumerate(shape)]])
        lines = [f"t{number} = {_text(step, read)}" for number, step in needed.items()]
        text = "; ".join([*lines, f"t{max(needed)}"])
        return Elementwise(text, least), [operands[number] for number in read]

    def _needed_for(self, last: int) -> dict[int, Step]:
        needed = {last}
        for number in range(last, -1, -1):
            needed.update(self._steps[number].arguments if number in needed else ())
        return {number: self._steps[number] for number in sorted(needed)}

    def _any(self, conditions: Sequence[int | None]) -> int | None:
        some = list(dict.fromkeys(each for each in conditions if each is not None))
        return None if None in conditions else reduce(lambda a, b: self._add("or", a, b), some)

    def _literal(self, number: int) -> int:
        return self._add("literal", detail=number)

    def _add(self, function: str, *arguments: int, detail: int | None = None) -> int:
        self._steps.append(Step(function, arguments, False, detail))
        return len(self._steps) - 1


def _text(step: Step, operands: list[int]) -> str:
    names = [f"t{number}" for number in step.arguments]
    if step.function in ("operand", "element"):
        return f"x{operands.index(step.detail)}" + (f"[{', '.join(names)}]" if names else "")
    if step.function == "decode" and step.detail in FLOATS:  # whatever reads it decodes it
        return names[0]
    if step.function in _FORMS:
        return _FORMS[step.function].format(*names, detail=step.detail)
    return f"{step.function}({', '.join(names)})"
