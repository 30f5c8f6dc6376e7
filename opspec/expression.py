"""Parses an elementwise expression into typed steps, which both backends follow one by one."""

import ast
import re
import textwrap
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from layouts import ArgumentError, ArgumentTypeError
from layouts.dtypes import DTYPES, FLOATS, INTEGERS, ITEMSIZE, integer_range
from opspec.scalar_functions import SCALAR_FUNCTIONS

MAX_STEPS = 400
_LONGEST_TEXT = 20_000

_OPERATORS: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide"},
    **{ast.FloorDiv: "floor_divide", ast.Mod: "modulo", ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor"},
    **{ast.Lt: "less", ast.LtE: "less_equal", ast.Eq: "equal", ast.NotEq: "not_equal"},
    **{ast.Gt: "less", ast.GtE: "less_equal"},  # with the operands swapped
}
_COMPARISONS = ("less", "less_equal", "equal", "not_equal")
_ON_FLOATS = (*SCALAR_FUNCTIONS, "floor", "ceil", "rint", "fma")
_ON_INTEGERS = ("floor_divide", "modulo", "div", "and", "or", "xor")
_ARITIES = {
    **{name: function.arity for name, function in SCALAR_FUNCTIONS.items()},
    **dict.fromkeys(("abs", "floor", "ceil", "rint"), 1),
    **dict.fromkeys(("min", "max", "div", "rem"), 2),
    **dict.fromkeys(("fma", "where"), 3),
    **dict.fromkeys((*DTYPES, "wrap_i8", "wrap_u8", "wrap_i32"), 1),
}


class Step(NamedTuple):
    """One value per element: an f32 if `is_float`, otherwise an i64. A stored float travels as its bits, in an i64.

    The functions that have a `detail`:

    - operand (its number): the element that broadcasts to this place
    - element (an operand's number): the element at the indices in `arguments`
    - position (an axis) and literal (a number)
    - decode and encode (a dtype): from a stored value to f32, and back
    - saturate and wrap (an integer dtype)
    """

    function: str
    arguments: tuple[int, ...]  # earlier steps
    is_float: bool = False
    detail: Any = None


class _Value(NamedTuple):
    step: int
    held: str  # "float", "integer", or the float dtype whose bits the step holds
    dtype: str | None  # what it is stored as by default; a literal follows the other operand


class Expression(NamedTuple):
    steps: tuple[Step, ...]  # the last one is the result
    dtype: str

    def details(self, function: str) -> list[Any]:
        return list(dict.fromkeys(step.detail for step in self.steps if step.function == function))


@lru_cache(maxsize=512)
def parse(text: str, operands: tuple[tuple[str, int], ...], result: str | None = None) -> Expression:
    """`operands` are (dtype, rank) pairs. The last step gives `result`: a stored dtype, or "float" for an f32."""
    if len(text) > _LONGEST_TEXT:
        raise ArgumentError(f"expression has more than {_LONGEST_TEXT} characters; split it into several calls")
    parser = _Parser(operands)
    try:
        value = parser.statements(statements_of(text))
    except ArgumentError:
        raise
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise ArgumentError(f"expression {text[:80]!r} cannot be read ({error}); write it like 'x0 * x1 + 1'") from None
    dtype = value.dtype or ("i64" if value.held == "integer" else "f32")
    last = parser.as_float(value) if result == "float" else parser.cast(value, result or dtype).step
    return Expression(_needed_for(parser.steps, last), dtype)


def statements_of(text: str) -> list[ast.stmt]:
    return ast.parse(textwrap.dedent(text).strip()).body


def _needed_for(steps: Sequence[Step], last: int) -> tuple[Step, ...]:
    needed = {last}
    for number in range(last, -1, -1):
        if number in needed:
            needed.update(steps[number].arguments)
    renamed = {old: new for new, old in enumerate(sorted(needed))}
    return tuple(steps[old]._replace(arguments=tuple(renamed[a] for a in steps[old].arguments)) for old in renamed)


class _Parser:
    def __init__(self, operands: Sequence[tuple[str, int]]) -> None:
        self.steps: list[Step] = []
        self._operands = operands
        self._names: dict[str, _Value] = {}

    def statements(self, body: Sequence[ast.stmt]) -> _Value:
        for statement in body:
            match statement:
                case ast.Assign(targets=[ast.Name(id=name)]) if not re.fullmatch(r"[xi]\d+", name):
                    self._names[name] = self._value(statement.value)
                case ast.Expr(value=result) if statement is body[-1]:
                    return self._value(result)
                case _:
                    break
        raise ArgumentError("expression must be assignments to new names, then a value, as in 't = x0 + 1; t * t'")

    def as_float(self, value: _Value) -> int:
        if value.held == "float":
            return value.step
        return self._add(Step("decode", (value.step,), True, "i64" if value.held == "integer" else value.held))

    def cast(self, value: _Value, dtype: str) -> _Value:
        if value.held == dtype:
            return value
        if value.held == "integer" and dtype in INTEGERS:
            return _Value(self._add(Step("saturate", (value.step,), False, dtype)), "integer", dtype)
        return self._stored(Step("encode", (self.as_float(value),), False, dtype), dtype)

    def _value(self, node: ast.expr) -> _Value:
        match node:
            case ast.Constant(value=int(number) | float(number)):
                return self._literal(number)
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(number) | float(number))):
                return self._literal(-number)
            case ast.UnaryOp(op=ast.USub()):
                return self._apply("negate", [self._value(node.operand)])
            case ast.Name(id=name):
                return self._named(name)
            case ast.Subscript(value=ast.Name(id=name), slice=index):
                return self._element(name, index.elts if isinstance(index, ast.Tuple) else [index])
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
                sides = (right, left) if isinstance(op, (ast.Gt, ast.GtE)) else (left, right)
                return self._apply(_OPERATORS[type(op)], [self._value(side) for side in sides])
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                return self._call(name, [self._value(argument) for argument in arguments])
        raise ArgumentError(
            f"expression: {ast.unparse(node)[:80]!r} is not supported; "
            "use + - * / // % & | ^, single comparisons, subscripts and functions"
        )

    def _literal(self, number: float) -> _Value:
        is_float, (least, greatest) = isinstance(number, float), integer_range("i64")
        if not is_float and not least <= number <= greatest:
            raise ArgumentError("expression: an integer does not fit in 64 bits; write it as a float")
        return _Value(self._add(Step("literal", (), is_float, number)), "float" if is_float else "integer", None)

    def _named(self, name: str) -> _Value:
        if name in self._names:
            return self._names[name]
        if name in ("inf", "nan"):
            return self._literal(float(name))
        if re.fullmatch(r"i\d", name):
            return self._stored(Step("position", (), False, int(name[1:])), "i64")
        number = self._operand_number(name)
        return self._stored(Step("operand", (), False, number), self._operands[number][0])

    def _operand_number(self, name: str) -> int:
        names = [f"x{number}" for number in range(len(self._operands))]
        if name not in names:
            raise ArgumentError(f"expression: {name} is not an operand; those given are called [{', '.join(names)}]")
        return names.index(name)

    def _element(self, name: str, subscripts: Sequence[ast.expr]) -> _Value:
        number, indices = self._operand_number(name), [self._value(each) for each in subscripts]
        dtype, rank = self._operands[number]
        if len(indices) != rank or any(index.held != "integer" for index in indices):
            raise ArgumentError(f"expression: {name} has {rank} axes; give it one integer index for each")
        return self._stored(Step("element", tuple(index.step for index in indices), False, number), dtype)

    def _call(self, name: str, values: Sequence[_Value]) -> _Value:
        if name not in _ARITIES:
            raise ArgumentError(f"expression: there is no function {name}; use one of {', '.join(_ARITIES)}")
        if len(values) != _ARITIES[name]:
            raise ArgumentError(f"expression: {name} takes {_ARITIES[name]} arguments, not {len(values)}")
        if name in DTYPES:
            return self.cast(values[0], name)
        if name.startswith("wrap_"):
            _require_integers(name, values)
            return self._stored(Step("wrap", (values[0].step,), False, name[5:]), name[5:])
        return self._where(*values) if name == "where" else self._apply(name, values)

    def _where(self, condition: _Value, yes: _Value, no: _Value) -> _Value:
        if condition.held != "integer":
            condition = self._apply("not_equal", [condition, self._literal(0.0)])
        held = yes.held if yes.held == no.held else "float"
        sides = [self.as_float(side) if held == "float" else side.step for side in (yes, no)]
        step = self._add(Step("where", (condition.step, *sides), held == "float"))
        return _Value(step, held, _common_dtype((yes, no), held != "integer"))

    def _apply(self, function: str, values: Sequence[_Value]) -> _Value:
        if function in _ON_INTEGERS:
            _require_integers(function, values)
        on_floats = function in _ON_FLOATS or any(value.held != "integer" for value in values)
        arguments = tuple(self.as_float(value) if on_floats else value.step for value in values)
        if function in _COMPARISONS:
            return self._stored(Step(function, arguments), "u8")
        step = self._add(Step(function, arguments, on_floats))
        return _Value(step, "float" if on_floats else "integer", _common_dtype(values, on_floats))

    def _stored(self, step: Step, dtype: str) -> _Value:
        return _Value(self._add(step), dtype if dtype in FLOATS else "integer", dtype)

    def _add(self, step: Step) -> int:
        # Equal literals stay apart, so that the compiled form never depends on their values.
        if step.function != "literal" and step in self.steps:
            return self.steps.index(step)
        if len(self.steps) == MAX_STEPS:
            raise ArgumentError(f"expression has more than {MAX_STEPS} steps; split it into several calls")
        self.steps.append(step)
        return len(self.steps) - 1


def _require_integers(function: str, values: Sequence[_Value]) -> None:
    if any(value.held != "integer" for value in values):
        raise ArgumentTypeError(f"expression: {function} takes integers; convert its operands, as in i64(x0)")


def _common_dtype(values: Sequence[_Value], is_float: bool) -> str | None:
    dtypes = {value.dtype for value in values if value.dtype is not None}
    if not dtypes:
        return None
    if is_float:
        floats = dtypes.intersection(FLOATS)
        return floats.pop() if len(floats) == 1 else "f32"
    return "i32" if dtypes == {"i8", "u8"} else max(dtypes, key=ITEMSIZE.__getitem__)
