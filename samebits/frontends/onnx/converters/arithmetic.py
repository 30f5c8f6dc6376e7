"""Arithmetic, comparisons and logic."""

from functools import partial, reduce
from typing import Any

from samebits.frontends.onnx.registry import converter
from samebits.ir.steps import Value
from samebits.lowering.arithmetic import ADD, add, arithmetic, divide, multiply, remainder, select, subtract
from samebits.lowering.tracer import Tracer

_UNARY = {
    **{"Abs": "abs(x0)", "Neg": "-x0", "Reciprocal": "1 / x0", "Sqrt": "sqrt(x0)", "Exp": "exp(x0)"},
    **{"Floor": "floor(x0)", "Ceil": "ceil(x0)", "Round": "rint(x0)"},
}
_BITWISE = {"And": "x0 & x1", "Or": "x0 | x1", "Xor": "x0 ^ x1"}
_COMPARISONS = {"Equal": "==", "Greater": ">", "GreaterOrEqual": ">=", "Less": "<", "LessOrEqual": "<="}


def _unary(expression: str, ops: Tracer, x: Value) -> Any:
    return arithmetic(expression, ops, x)


def _binary(expression: str, ops: Tracer, a: Value, b: Value) -> Any:
    return arithmetic(expression, ops, a, b)


def _variadic(expression: str, ops: Tracer, first: Value, *rest: Value) -> Any:
    return reduce(partial(arithmetic, expression, ops), rest, first)


def _compare(symbol: str, ops: Tracer, a: Value, b: Value) -> Any:
    return ops.elementwise(f"x0 {symbol} x1", a, b)


for _name, _expression in _UNARY.items():
    converter(_name)(partial(_unary, _expression))
for _name, _expression in _BITWISE.items():
    converter(_name, f"Bitwise{_name}")(partial(_binary, _expression))
for _name, _expression in {"Max": "max(x0, x1)", "Min": "min(x0, x1)", "Sum": ADD}.items():
    converter(_name)(partial(_variadic, _expression))
for _name, _symbol in _COMPARISONS.items():
    converter(_name)(partial(_compare, _symbol))
converter("Add")(add)
converter("Sub")(subtract)
converter("Mul")(multiply)
converter("Div")(divide)


@converter("Mod")
def mod(ops: Tracer, a: Value, b: Value, *, fmod: int = 0) -> Any:
    return remainder(ops, a, b, is_floored=not fmod)


@converter("Not")
def logical_not(ops: Tracer, x: Value) -> Any:
    return ops.elementwise("x0 == 0", x)


@converter("IsNaN")
def is_nan(ops: Tracer, x: Value) -> Any:
    return ops.elementwise("x0 != x0", x)


@converter("Where")
def where(ops: Tracer, condition: Value, yes: Value, no: Value) -> Any:
    return select(ops, condition, yes, no)
