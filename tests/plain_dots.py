"""The three kinds of dot product as plain loops, written straight from their definitions."""

import math
from fractions import Fraction

import numpy as np

LEAST_EXPONENT = {"f16": -14, "bf16": -126}


def fma_step(a, b, c):
    """In float64 the product is exact, and rounding the sum to odd makes the second rounding harmless."""
    product, c = float(a) * float(b), float(c)
    total = product + c
    if math.isfinite(total) and (error := math.fsum((product, c, -total))) and not np.float64(total).view("i8") & 1:
        total = math.nextafter(total, math.copysign(math.inf, error))
    with np.errstate(over="ignore"):
        return np.float32(total)


def hopper_step(a, b, c, dtype):
    a, b, c = [float(v) for v in a], [float(v) for v in b], float(c)
    terms = [c, *(x * y for x, y in zip(a, b, strict=True))]
    if not all(map(math.isfinite, terms)):
        return np.float32(sum(terms))

    def exponent(x, least=LEAST_EXPONENT[dtype]):
        return max(math.frexp(x)[1] - 1, least)

    exponents = [exponent(x) + exponent(y) for x, y in zip(a, b, strict=True) if x and y]
    unit = Fraction(2) ** (max(-133, *exponents, exponent(c, -126) if c else -133) - 25)
    total = float(sum(math.trunc(Fraction(term) / unit) for term in terms) * unit)
    if abs(total) >= 2.0**128:
        return np.float32(math.copysign(math.inf, total))
    last_place = 2.0 ** (exponent(total, -126) - 23)
    return np.float32(math.trunc(total / last_place) * last_place + 0.0)


def dot(steps, arithmetic, dtype):
    """`steps` yields pairs of equally long vectors, each at most 16 long."""
    total = 0 if arithmetic == "integer" else np.float32(0)
    for a, b in steps:
        if arithmetic == "hopper":
            total = hopper_step(a, b, total, dtype)
            continue
        for x, y in zip(a, b, strict=True):
            total = total + int(x) * int(y) if arithmetic == "integer" else fma_step(x, y, total)
    return total + 0
