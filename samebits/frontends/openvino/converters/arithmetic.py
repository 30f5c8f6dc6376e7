"""Arithmetic, comparisons, logic and conversions."""

from functools import partial
from typing import Any, Literal

from layouts.dtypes import FLOATS
from samebits.frontends.openvino.registry import ElementType, converter
from samebits.ir.steps import Value
from samebits.lowering.arithmetic import add, arithmetic, divide, is_infinite, remainder, select
from samebits.lowering.codes import convert_codes, multiply_by_scale, subtract_zero_point
from samebits.lowering.fake_quantization import fake_quantize
from samebits.lowering.powers import power
from samebits.lowering.tracer import Tracer

_UNARY = {"Abs": "abs(x0)", "Negative": "-x0", "Sqrt": "sqrt(x0)", "Exp": "exp(x0)", "Log": "log(x0)"}
_BINARY = {
    **{"Maximum": "max(x0, x1)", "Minimum": "min(x0, x1)", "SquaredDifference": "(x0 - x1) * (x0 - x1)"},
    **{"LogicalAnd": "x0 & x1", "LogicalOr": "x0 | x1"},
}
_BITWISE = {"BitwiseAnd": "x0 & x1", "BitwiseOr": "x0 | x1", "BitwiseXor": "x0 ^ x1"}
_COMPARISONS = {"Equal": "==", "NotEqual": "!=", "Greater": ">", "GreaterEqual": ">=", "Less": "<", "LessEqual": "<="}
_AWAY_FROM_ZERO = "where(abs(x0 - rint(x0)) == 0.5, x0 + where(x0 < 0, -0.5, 0.5), rint(x0))"


def _unary(expression: str, ops: Tracer, x: Value) -> Any:
    return arithmetic(expression, ops, x)


def _binary(expression: str, ops: Tracer, a: Value, b: Value) -> Any:
    return arithmetic(expression, ops, a, b)


def _compare(symbol: str, ops: Tracer, a: Value, b: Value) -> Any:
    return ops.elementwise(f"x0 {symbol} x1", a, b)


def _test(expression: str, ops: Tracer, x: Value) -> Any:
    return ops.elementwise(expression, x)


def _rounded(expression: str, ops: Tracer, x: Value) -> Any:
    return arithmetic(expression, ops, x) if x.dtype in FLOATS else x


def _remainder(is_floored: bool, ops: Tracer, a: Value, b: Value) -> Any:
    return remainder(ops, a, b, is_floored)


for _name, _expression in _UNARY.items():
    converter(_name, 1)(partial(_unary, _expression))
for _name, _expression in _BINARY.items():
    converter(_name, 1)(partial(_binary, _expression))
for _name, _expression in _BITWISE.items():
    converter(_name, 13)(partial(_binary, _expression))
for _name, _symbol in _COMPARISONS.items():
    converter(_name, 1)(partial(_compare, _symbol))
converter("LogicalXor", 1, 2)(partial(_binary, "x0 ^ x1"))
converter("LogicalNot", 1)(partial(_test, "x0 == 0"))
converter("BitwiseNot", 13)(partial(_unary, "x0 ^ -1"))
converter("IsNaN", 10)(partial(_test, "x0 != x0"))
converter("IsFinite", 10)(partial(_test, "abs(x0) < inf"))
converter("Floor", 1)(partial(_rounded, "floor(x0)"))
converter("Ceiling", 1)(partial(_rounded, "ceil(x0)"))
converter("Mod", 1)(partial(_remainder, False))
converter("FloorMod", 1)(partial(_remainder, True))
converter("Add", 1)(add)
converter("Subtract", 1)(subtract_zero_point)
converter("Multiply", 1)(multiply_by_scale)
converter("Power", 1)(power)
converter("SoftSign", 9)(partial(_unary, "x0 / (1 + abs(x0))"))
converter("Select", 1)(select)


@converter("Divide", 1)
def divide_(ops: Tracer, a: Value, b: Value, *, m_pythondiv: bool = True) -> Any:
    return arithmetic("x0 // x1", ops, a, b) if m_pythondiv and a.dtype not in FLOATS else divide(ops, a, b)


@converter("IsInf", 10)
def is_inf(ops: Tracer, x: Value, *, detect_negative: bool = True, detect_positive: bool = True) -> Any:
    return is_infinite(ops, x, detect_negative, detect_positive)


@converter("Round", 5)
def round_(ops: Tracer, x: Value, *, mode: Literal["half_to_even", "half_away_from_zero"] = "half_to_even") -> Any:
    return _rounded("rint(x0)" if mode == "half_to_even" else _AWAY_FROM_ZERO, ops, x)


@converter("Convert", 1)
def convert(ops: Tracer, x: Value, *, destination_type: ElementType) -> Any:
    return convert_codes(ops, x, "bool" if destination_type == "boolean" else destination_type)


@converter("FakeQuantize", 1)
def fake_quantize_(
    ops: Tracer, x: Value, input_low: Value, input_high: Value, output_low: Value, output_high: Value, *, levels: int
) -> Any:
    return fake_quantize(ops, x, (input_low, input_high, output_low, output_high), levels)
