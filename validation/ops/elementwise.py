"""Elementwise: cases and oracle.

The oracle is Python's own evaluation of the text, on NumPy arrays. It is exact, except for the scalar functions that
are not correctly rounded; so cases use those only as the last step.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from layouts import Layout
from layouts.dtypes import DTYPES, FLOATS, INTEGERS, NUMPY, Array, integer_range
from opspec.op import Problem, describe
from opspec.ops.elementwise import Elementwise
from opspec.scalar_functions import SCALAR_FUNCTIONS
from validation.cases import draw
from validation.cases.case import Case, Family
from validation.cases.dice import Dice
from validation.cases.values import Data
from validation.checks.oracle import Estimate, scalar_error
from validation.checks.scalar_functions import SCALAR_ORACLES

_ON_FLOATS = "t = f16(x0 / x1); where(t < {f}, max(floor(t), -ceil(x1)), min(sqrt(abs(x0)), rint(x1))) - rem(x0, x1)"
_ON_INTEGERS = "where(x0 >= x1, x0 // x1 ^ x0 % {n}, div(x0, x1) * {n} - rem(x0, x1) | -abs(x1) & max(x0, min(x1, 9)))"
_CONVERSIONS = "wrap_i8(x1 * {n}) + i8(x1) + u8(x0) + wrap_i32(i64(bf16(x0)) + x1) + (x0 != x0) + (x1 == {n})"


def families(dice: Dice) -> list[Family]:
    return [
        partial(_case, "x0 + x1", ("f16", "f16"), "f16", ()),
        partial(_case, "sigmoid(x0 * x1)", ("f32", "i8"), "u8", ("affine*", "quantize:u8")),
        partial(_case, _ON_FLOATS, ("f32", "bf16"), "f32", ()),
        partial(_case, _ON_INTEGERS, ("i64", dice.choice(("i64", "i32"))), "i64", ()),
        partial(_case, _CONVERSIONS, ("f32", "i32"), "i32", ()),
        partial(_case, "exp(fma(x0, x1, {f}))", ("f16", "f16"), "f32", ()),
        _subscripts,
        partial(_case, "x0 - x1", ("i64", "i32"), "i64", ("round_to:i32", "clamp_wide")),
        *(_scalar_family(name, dice) for name in SCALAR_FUNCTIONS),
        partial(_aligned_case, "sigmoid(x0 * x1)", dice.choice(("f16", "bf16")), ()),
        partial(_aligned_case, "max(x0 + x1, i2 - i1)", "f32", ("affine*",)),
    ]


def _aligned_case(text: str, dtype: str, post: Sequence[str], dice: Dice) -> Case:
    """Rows of whole vectors, now and then enough of them to fill a GPU."""
    rows = dice.integer(130, 200) if dice.chance(0.3) else draw.size(dice, 20) + 1
    shape = dice.integer(1, 2), rows, 8 * (dice.integer(135, 150) if rows > 100 else draw.size(dice, 40))
    other = dice.choice((shape, shape, shape[2:], (*shape[:2], 1)))
    inputs = [draw.padded_rows(dice, dims, dtype) for dims in (shape, other)]
    problem = describe(Elementwise(text), inputs, out=draw.padded_rows(dice, shape, dtype))
    return Case(draw.with_post(dice, problem, post), (draw.data(dice), draw.data(dice)))


def _scalar_family(name: str, dice: Dice) -> Family:
    """The seed decides whether the function is in the expression or a post-op."""
    sources = (dice.choice(FLOATS), "f32")[: SCALAR_FUNCTIONS[name].arity]
    if dice.chance(0.5):
        return partial(_case, "x0 * 1.0", sources[:1], "f32", (f"{name}*",))
    return partial(_case, f"{name}({', '.join(f'x{n}' for n in range(len(sources)))})", sources, "f32", ())


def _case(text: str, sources: Sequence[str], target: str, post: Sequence[str], dice: Dice) -> Case:
    shape = draw.shape(dice, dice.choice((4, 5, 4, 2, 3, 1, 0, 6)), 12_000)
    blocking = dice.choice((draw.WIDE, draw.FOUR, draw.MISALIGNED))
    inputs = [draw.layout(dice, _broadcasting_to(dice, shape), dtype, blocking) for dtype in sources]
    op = Elementwise(text.format(f=dice.integer(-9, 9) / 4, n=dice.integer(-3, 99)), shape)
    return draw.case(dice, op, inputs, target, post, blocking)


def _broadcasting_to(dice: Dice, shape: Sequence[int]) -> list[int]:
    if not dice.chance(0.4):
        return list(shape)
    return [1 if dice.chance(0.4) else size for size in shape[dice.choice((0, 0, dice.integer(0, len(shape)))) :]]


def _subscripts(dice: Dice) -> Case:
    shape, table = draw.shape(dice, 4, 6000), [max(size, 1) for size in draw.shape(dice, 4, 6000)]
    text = f"where(i1 < {dice.integer(0, 9)}, x0[i3, x1, i0 - {dice.integer(0, 2)}, x1 // 7 + i2], x2)"
    inputs = [draw.layout(dice, table, "f16", draw.MISALIGNED)]
    inputs += [draw.layout(dice, _broadcasting_to(dice, shape), dtype) for dtype in ("i32", "f16")]
    return draw.case(dice, Elementwise(text, shape), inputs)


def huge(dice: Dice) -> list[Case]:
    inputs = [Layout((46_342, 46_343), "i8"), Layout((46_343,), "i8")]
    return [Case(describe(Elementwise("x0 - x1"), inputs), (Data("repeating", dice.seed()), Data("normal", 1)))]


def oracle(problem: Problem[Elementwise], inputs: Sequence[Array]) -> list[Any]:
    y, (*assignments, last) = problem.output, problem.op.expression.split(";")
    names = _FUNCTIONS | {f"x{number}": _Number(x) for number, x in enumerate(inputs)}
    names |= {f"i{axis}": _Number(index) for axis, index in enumerate(np.indices(y.shape, sparse=True))}
    exec(";".join(assignments), {"__builtins__": {}}, names)
    result = np.broadcast_to(eval(last.strip(), {"__builtins__": {}}, names).array, y.shape)
    if result.dtype == np.float64:
        relative, absolute = scalar_error(last.strip().partition("(")[0])
        return [Estimate(result, np.where(np.isnan(result), 0, relative * abs(result) + absolute))]
    if result.dtype == NUMPY[y.dtype] and y.dtype != "f32" and not problem.post:
        return [result]
    if result.dtype.kind == "i" and y.dtype in INTEGERS and not problem.post:
        return [_converted(y.dtype, result)]
    return [Estimate(result.astype(np.float32))]


def _arrays(values: Sequence[Any]) -> list[Array]:
    """All i64, or all f32."""
    arrays = [value.array if isinstance(value, _Number) else np.asarray(value) for value in values]
    return [array.astype(np.int64 if all(a.dtype.kind in "iu" for a in arrays) else np.float32) for array in arrays]


def _lifted(function: Callable[..., Any]) -> Any:
    return lambda *values: _Number(function(*_arrays(values)))


def _rem(a: Array, b: Array) -> Any:
    return np.fmod(a, b) if a.dtype.kind == "f" else np.fmod(a, np.where((b == 0) | (b == -1), 1, b))


def _extreme(function: Callable[[Array, Array], Array], on_bits: Callable[[Array, Array], Array]) -> Any:
    """Equal values differ only in the sign of a zero."""

    def pick(a: Array, b: Array) -> Array:
        bits = np.asarray(on_bits(a.view(f"i{a.itemsize}"), b.view(f"i{b.itemsize}")))
        return np.where(a == b, bits.view(a.dtype), function(a, b))

    return _lifted(pick)


def _fma(a: Array, b: Array, c: Array) -> Array:
    return (a.astype(np.longdouble) * b + c).astype(np.float32)


def _scalar(name: str, *arrays: Array) -> Array:
    """float64 marks an estimate."""
    result = SCALAR_ORACLES[name].function(*(x.astype(np.float32).astype(np.float64) for x in arrays))
    return result if SCALAR_FUNCTIONS[name].ulps > 0.5 else result.astype(np.float32)


def _where(condition: "_Number", *sides: Any) -> "_Number":
    moves = all(isinstance(side, _Number) for side in sides) and sides[0].array.dtype == sides[1].array.dtype
    return _Number(np.where(condition.array != 0, *([side.array for side in sides] if moves else _arrays(sides))))


def _converted(dtype: str, x: Array) -> Array:
    if dtype in FLOATS:
        return x.astype(np.float32).astype(NUMPY[dtype])
    low, high = integer_range(dtype)
    inside = np.where((x > low) & (x < high), x, 0).astype(np.int64)
    return np.where(x >= high, high, np.where(x <= low, low, inside)).astype(NUMPY[dtype])


class _Number:
    """An array with the expression language's operators."""

    def __init__(self, array: Any) -> None:
        self.array = np.asarray(array, np.uint8 if array.dtype == bool else None)

    def __getitem__(self, indices: Sequence[Any]) -> "_Number":
        sides = zip(_arrays(indices), self.array.shape, strict=True)
        return _Number(self.array[tuple(np.clip(np.where(i < 0, i + n, i), 0, n - 1) for i, n in sides)])

    __add__, __sub__, __mul__, __truediv__ = map(_lifted, (np.add, np.subtract, np.multiply, np.divide))
    __floordiv__, __mod__, __neg__ = map(_lifted, (np.floor_divide, np.mod, np.negative))
    __and__, __or__, __xor__ = map(_lifted, (np.bitwise_and, np.bitwise_or, np.bitwise_xor))
    __lt__, __le__, __gt__, __ge__ = map(_lifted, (np.less, np.less_equal, np.greater, np.greater_equal))
    __eq__, __ne__ = map(_lifted, (np.equal, np.not_equal))


_FUNCTIONS: dict[str, Any] = {
    **{name: _lifted(getattr(np, name)) for name in ("abs", "floor", "ceil", "rint")},
    **{dtype: _lifted(partial(_converted, dtype)) for dtype in DTYPES},
    **{f"wrap_{dtype}": _lifted(partial(np.ndarray.astype, dtype=NUMPY[dtype])) for dtype in INTEGERS},
    **{name: _lifted(partial(_scalar, name)) for name in SCALAR_FUNCTIONS},
    "max": _extreme(np.maximum, np.bitwise_and),
    "min": _extreme(np.minimum, np.bitwise_or),
    "div": _lifted(lambda a, b: (a - _rem(a, b)) // b),
    "rem": _lifted(_rem),
    "fma": _lifted(_fma),
    "where": _where,
}
