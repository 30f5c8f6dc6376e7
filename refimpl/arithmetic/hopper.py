"""One step of an H100 tensor core, on LANES sums at once. The rule is in `opspec.ops.conv.Conv`.

An operand is one word: its f32 bits, with a biased exp(x) in the low ones, which f16 and bf16 leave free.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from refimpl.arithmetic.intrinsics import bits_of
from refimpl.arithmetic.vectors import F32, F64, I32, I64, Vector, fold
from refimpl.runtime.jit import jit

LEAST_EXPONENT = {"f16": -14, "bf16": -126}

_FIELD = 0xFFF  # all ones for an infinity or a NaN, and 0 for a zero
_BIAS = 1024  # so large that the fields of a product with a zero add up to less than _ALL_ZERO
_ALL_ZERO = 2 * _BIAS - 512
_LEAST_E = -133
_KEPT_BITS = 25
_MODERATE = 100  # while E is within this of 0, every product that outlives the truncation is exact in f32
_MOST_PRODUCTS = 2**31 - 2**27  # in units of 2^(E - 25); this leaves room in i32 for c

# For an index k, the two operands of each sum's k-th product.
Operands = Callable[[Any], Sequence[tuple[Vector, Vector]]]


@jit
def hopper_word(x: np.float32, least_exponent: int) -> np.int32:
    exponent = max(int(np.int32(bits_of(x) >> 23) & 0xFF) - 127, least_exponent)
    return np.int32(bits_of(x) | (_FIELD if exponent == 128 else 0 if x == 0 else exponent + _BIAS))


def hopper_step(sums: Sequence[Vector], count: Any, operands: Operands) -> list[Vector]:
    """Emits the code that adds `count` products, at most 16, to each f32 sum."""
    builder = sums[0].builder

    def raise_tops(k: Any, tops: list[Vector]) -> list[Vector]:
        return [top.call("smax", (a & _FIELD) + (b & _FIELD)) for top, (a, b) in zip(tops, operands(k), strict=True)]

    tops = fold(count, [_field_of_sum(c) for c in sums], raise_tops)
    results, fails = _narrow_step(sums, tops, count, operands)
    repeats = builder.zext(fails.any(), count.type)
    return fold(repeats, results, lambda *_: _wide_step(sums, tops, count, operands))


def _wide_step(sums: Sequence[Vector], tops: Sequence[Vector], count: Any, operands: Operands) -> list[Vector]:
    """The rule as it is stated, in f64, where every operation is exact."""
    exponents = [(top - 2 * _BIAS).call("smax", _LEAST_E) for top in tops]

    def add_terms(k: Any, totals: list[Vector]) -> list[Vector]:
        products = (_value(a).convert("fpext", F64) * _value(b).convert("fpext", F64) for a, b in operands(k))
        return [total + _in_units(p, e) for total, p, e in zip(totals, products, exponents, strict=True)]

    carried = [_in_units(c.convert("fpext", F64), e) for c, e in zip(sums, exponents, strict=True)]
    totals = fold(count, carried, add_terms)
    return [_truncated(total * _power(e - _KEPT_BITS)) for total, e in zip(totals, exponents, strict=True)]


def _narrow_step(
    sums: Sequence[Vector], tops: Sequence[Vector], count: Any, operands: Operands
) -> tuple[list[Vector], Vector]:
    """The same in 32 bits, and the lanes in which that is too few for any of the sums."""
    exponents = [(top - 2 * _BIAS).call("smax", -_MODERATE) for top in tops]
    scales = [((e.full(127 + _KEPT_BITS) - e) << 23).view(F32) for e in exponents]

    def add_terms(k: Any, totals: list[Vector]) -> list[Vector]:
        terms = (_value(a) * _value(b) * scale for (a, b), scale in zip(operands(k), scales, strict=True))
        return [total + _whole(term) for total, term in zip(totals, terms, strict=True)]

    totals = fold(count, [top.full(0) for top in tops], add_terms)  # 16 terms below 2^27 fit in i32
    results, fails = [], tops[0] < 0
    for c, top, exponent, scale, products in zip(sums, tops, exponents, scales, totals, strict=True):
        is_extreme = (exponent > _MODERATE) | ((top < 2 * _BIAS - _MODERATE) & (top > _ALL_ZERO))
        fails |= is_extreme.choose(is_extreme, products.magnitude() > _MOST_PRODUCTS)  # extreme products are undefined
        total = products + _whole(c * scale)
        nearest = total.convert("sitofp", F32)
        went_up = _whole(nearest).magnitude() > total.magnitude()
        unit = ((exponent + (127 - _KEPT_BITS)) << 23).view(F32)
        results.append((nearest.view(I32) + went_up.convert("sext", I32)).view(F32) * unit)
    return results, fails


def _field_of_sum(c: Vector) -> Vector:
    """exp(c), with the bias of a product."""
    size = c.view(I32) & 0x7FFFFFFF
    return (size > 0).choose((size >> 23).call("smax", 1) + (2 * _BIAS - 127), 0)


def _whole(x: Vector) -> Vector:
    return x.convert("fptosi", I32)


def _value(word: Vector) -> Vector:
    return (word & ~_FIELD).view(F32)


def _power(exponent: Vector) -> Vector:
    """Only beside an infinity or a NaN is the exponent so far out that it needs the clamp."""
    return ((exponent.call("smin", 512).call("smax", -512) + 1023).convert("zext", I64) << 52).view(F64)


def _in_units(term: Vector, exponent: Vector) -> Vector:
    """Truncated to a whole number of 2^(E - 25)."""
    return (term * _power(exponent.full(_KEPT_BITS) - exponent)).call("trunc")


def _truncated(exact: Vector) -> Vector:
    nearest, size = exact.convert("fptrunc", F32), exact.call("fabs")
    went_up = (nearest.convert("fpext", F64).call("fabs") > size) & (size < 2.0**128)
    return (nearest.view(I32) + went_up.convert("sext", I32)).view(F32) + 0.0
