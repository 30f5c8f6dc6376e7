"""The scalar function behind each step of an expression, as a loop over a tile."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from layouts.dtypes import INTEGERS, integer_range
from opspec.expression import Step
from refimpl.arithmetic.intrinsics import bits_of, float_of, fma
from refimpl.arithmetic.scalar_loops import loop_address
from refimpl.arithmetic.scalars import (
    canonical,
    f32,
    from_bf16,
    from_f16,
    maximum,
    minimum,
    to_bf16,
    to_f16,
    to_integer,
)
from refimpl.runtime.jit import jit

SMALL = 1 << 31


def loop_of(step: Step, steps: Sequence[Step]) -> int:
    kinds = "".join("f" if each.is_float else "i" for each in (step, *(steps[a] for a in step.arguments)))
    if step.detail in INTEGERS and step.function in _WITH_LIMITS:
        return loop_address(_WITH_LIMITS[step.function], kinds, *integer_range(step.detail))
    if step.detail is not None:
        return loop_address(_CONVERSIONS[step.function, step.detail], kinds)
    if step.function in _WRAPPING and not step.is_float:
        return loop_address(_WRAPPING[step.function], "u" * len(kinds))
    return loop_address((_ON_FLOATS if "f" in kinds else _ON_INTEGERS)[step.function], kinds)


def small_loop_of(step: Step) -> int:
    """A faster loop for a division whose arguments all lie in range(SMALL), and 0 for any other step."""
    if step.is_float or step.function not in ("div", "floor_divide", "rem", "modulo"):
        return 0
    return loop_address(_small_quotient if step.function in ("div", "floor_divide") else _small_rest, "iii")


@jit
def _where(condition: int, yes: Any, no: Any) -> Any:
    return yes if condition else no


@jit
def _lesser(x: int, y: int) -> int:
    return min(x, y)


@jit
def _greater(x: int, y: int) -> int:
    return max(x, y)


@jit
def _saturate(x: int, low: int, high: int) -> int:
    return min(max(x, low), high)


@jit
def _wrap(x: int, low: int, high: int) -> np.int64:
    return np.int64((np.uint64(x) - np.uint64(low)) & np.uint64(high - low)) + low


@jit
def _f32_bits(x: f32) -> np.uint32:
    return bits_of(canonical(x))


@jit
def _negated(x: int) -> np.int64:
    """The least i64 is its own opposite."""
    return np.int64(np.uint64(0) - np.uint64(x))


@jit
def _magnitude(x: int) -> Any:
    return _negated(x) if x < 0 else x


@jit
def _floor_divide(x: int, y: int) -> Any:
    return 0 if y == 0 else _negated(x) if y == -1 else x // y  # the least i64 over -1 would trap


@jit
def _modulo(x: int, y: int) -> int:
    return 0 if -1 <= y <= 0 else x % y


@jit
def _div(x: int, y: int) -> Any:
    return _floor_divide(x, y) + (_modulo(x, y) != 0 and (x < 0) != (y < 0))


@jit
def _rem(x: int, y: int) -> int:
    rest = _modulo(x, y)
    return rest - y if rest != 0 and (x < 0) != (y < 0) else rest


@jit
def _small_quotient(x: int, y: int) -> np.int32:
    """An f64 quotient of such numbers never rounds up to a whole one, and unlike an integer one it vectorises."""
    quotient = np.int32(np.float64(np.int32(x)) / np.float64(np.int32(y | (y == 0))))
    return quotient if y else np.int32(0)


@jit
def _small_rest(x: int, y: int) -> np.int32:
    return np.int32(x - _small_quotient(x, y) * y) if y else np.int32(0)


_WITH_LIMITS = {"encode": to_integer, "saturate": _saturate, "wrap": _wrap}
_CONVERSIONS = {
    **{("decode", "f32"): float_of, ("decode", "f16"): from_f16, ("decode", "bf16"): from_bf16, ("decode", "i64"): f32},
    **{("encode", "f32"): _f32_bits, ("encode", "f16"): to_f16, ("encode", "bf16"): to_bf16},
}
# On integers these run unsigned, because the compiler may assume that signed arithmetic never overflows.
_WRAPPING = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}
_ON_BOTH: dict[str, Any] = {
    **{"less": operator.lt, "less_equal": operator.le, "equal": operator.eq, "not_equal": operator.ne},
    "where": _where,
}
_ON_FLOATS = {
    **_ON_BOTH,
    **_WRAPPING,
    **{"negate": operator.neg, "abs": abs, "min": minimum, "max": maximum, "rem": np.fmod, "fma": fma},
    **{"floor": np.floor, "ceil": np.ceil, "rint": np.rint},
}
_ON_INTEGERS = {
    **_ON_BOTH,
    **{"negate": _negated, "abs": _magnitude, "min": _lesser, "max": _greater},
    **{"div": _div, "rem": _rem, "floor_divide": _floor_divide, "modulo": _modulo},
    **{"and": operator.and_, "or": operator.or_, "xor": operator.xor},
}
