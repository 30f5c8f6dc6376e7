"""A GELU that is written out as several nodes means the function `gelu` or `gelu_tanh`, which is one post-op."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import ml_dtypes

from layouts.dtypes import FLOATS, NUMPY
from opspec import Apply
from samebits.ir.steps import Value
from samebits.lowering.origins import either_order, operands_of, scalar_of, scaling_of
from samebits.lowering.tracer import Tracer

_DEEPEST = 3  # products within a product


class _Term(NamedTuple):
    """coefficient * the product of `factors`."""

    factors: tuple[Value, ...]
    coefficient: float = 1.0
    error: float = 0.0  # relative, from the rounding of the constants in the file


def as_gelu(ops: Tracer, a: Value, b: Value, dtype: str) -> Any:
    """a * b, if that is x (1 + erf(x / sqrt 2)) / 2 or its form with tanh, with the factors in any order."""
    for gate in (each for side in (a, b) for each in (side, *operands_of(ops, side, "multiply"))):
        for function, x in _gated(ops, gate):
            term = _product(ops, [a, b], (x, ops.as_written(gate)), _DEEPEST)
            is_plain = x.dtype in FLOATS and all(each.rank <= x.rank for each in (a, b))
            if is_plain and _is(term, 0.5, x, ops.as_written(gate)):
                return ops.reorder(x, post=Apply(function), dtype=dtype)
    return None


def _gated(ops: Tracer, gate: Value) -> Iterator[tuple[str, Value]]:
    """The function and its argument, if `gate` is the 1 + ... of a GELU."""
    for curve, one in either_order(ops, gate, "add"):
        for name, slope in (("erf", math.sqrt(0.5)), ("tanh", math.sqrt(2 / math.pi))):
            for argument in operands_of(ops, curve, name):
                inner = (scaling_of(ops, argument) or (argument,))[0]
                if scalar_of(ops, one) != 1 or not _is(_term(ops, argument, [inner], 1), slope, inner):
                    continue
                if name == "erf":
                    yield "gelu", inner
                for x, cube in either_order(ops, inner, "add") if name == "tanh" else ():
                    if _is(_term(ops, cube, [x], _DEEPEST), 0.044715, x, x, x):
                        yield "gelu_tanh", x


def _term(ops: Tracer, value: Value, atoms: Sequence[Value], depth: int) -> _Term:
    value = ops.as_written(value)
    if value in atoms or not depth:
        return _Term((value,))
    if scaling := scaling_of(ops, value):
        x, constant, factor = scaling
        term, error = _term(ops, x, atoms, depth - 1), float(ml_dtypes.finfo(NUMPY[constant.dtype]).eps)
        return _Term(term.factors, term.coefficient * factor, term.error + error)
    if (operands := operands_of(ops, value, "power")) and scalar_of(ops, operands[1]) == 3:
        return _Term(operands[:1] * 3)
    operands = operands_of(ops, value, "multiply")
    return _product(ops, operands, atoms, depth - 1) if operands else _Term((value,))


def _product(ops: Tracer, operands: Sequence[Value], atoms: Sequence[Value], depth: int) -> _Term:
    numbers = [scalar_of(ops, each) for each in operands]
    a, b = (_term(ops, x, atoms, depth) if n is None else _Term((), n) for x, n in zip(operands, numbers, strict=True))
    return _Term(a.factors + b.factors, a.coefficient * b.coefficient, a.error + b.error)


def _is(term: _Term, coefficient: float, *factors: Value) -> bool:
    has_factors = sorted(map(id, term.factors)) == sorted(map(id, factors))
    return has_factors and math.isclose(term.coefficient, coefficient, rel_tol=term.error)
