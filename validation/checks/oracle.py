"""Carries a float64 estimate through the post-ops and the store, as an interval that the reference must lie in.

A step may be off by 2^-23 of its result, SiLU and fake-quantize by 2^-21, and a scalar function as its row says.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from layouts.dtypes import FLOATS, INTEGERS, NUMPY, Array, integer_range
from opspec import Clamp, PostOp, RoundTo
from opspec.op import Problem
from opspec.scalar_functions import SCALAR_FUNCTIONS
from validation.checks.scalar_functions import SCALAR_ORACLES

ULP = 2.0**-23
_LEAST = 2.0**-149
_SILU_MINIMUM = (-1.278464542761074, -0.278464542761074)  # where, and the value
# Relative and absolute, by the dtype that the sigmoid is rounded to.
_SILU_ERRORS = {"f32": (4 * ULP, 2.0**-120), "f16": (2.0**-10, 2.0**-20), "bf16": (2.0**-7, 2.0**-120)}


class Estimate(NamedTuple):
    """The op's f32 result is within `error` of `value`. NaN means NaN; an infinite error means no claim."""

    value: Array
    error: Array | float = 0.0
    steps_done: int = 0  # the post-ops that `value` has been through already


class Bounds(NamedTuple):
    low: Array
    high: Array
    known: Array

    def violated_by(self, actual: Array) -> Array:
        with np.errstate(invalid="ignore"):
            value = actual.astype(np.float64)
        return self.known & ~np.where(np.isnan(self.low), np.isnan(value), (self.low <= value) & (value <= self.high))


def final_bounds(estimate: Estimate, problem: Problem[Any]) -> Bounds:
    with np.errstate(all="ignore"):
        value = np.asarray(estimate.value, np.float64)
        error = np.where(np.isfinite(value), estimate.error, 0)
        known = np.broadcast_to(np.isfinite(estimate.error), value.shape)
        bounds = _mapped(Bounds(value - error, value + error, known), lambda x: x)
        per_feature = [-1 if axis == problem.feature_axis else 1 for axis in range(value.ndim)]
        for step in problem.post[estimate.steps_done :]:
            bounds = _after(step, [p.astype(np.float64).reshape(per_feature) for p in step.parameters], bounds)
        dtype = problem.output.dtype
        return Bounds(stored_as(bounds.low, dtype), stored_as(bounds.high, dtype), bounds.known)


def clamped_integers(oracle: Callable[..., Any], problem: Problem[Any], inputs: Sequence[Array]) -> Array | None:
    """The exact output, where integers reach a wide integer dtype through nothing but clamps."""
    y, post = problem.output, problem.post
    kinds = {step.dtype if isinstance(step, RoundTo) else step.name for step in post}
    if y.dtype not in ("i32", "i64") or not post or not kinds <= {"relu", "clamp", *INTEGERS}:
        return None
    (claim,) = oracle(replace(problem, outputs=(y.replace(dtype="i64"),), post=()), inputs)
    if isinstance(claim, Estimate):
        return None
    values = np.array(claim, object, ndmin=1)  # Python's numbers compare exactly
    per_feature = [-1 if axis == problem.feature_axis else 1 for axis in range(y.rank)]
    for step in (*post, RoundTo(y.dtype)):
        limits: Any = integer_range(step.dtype) if isinstance(step, RoundTo) else (0, np.inf)
        if isinstance(step, Clamp):
            limits = [np.array(bound, object).reshape(per_feature) for bound in (step.low, step.high)]
        values = np.minimum(np.maximum(values, limits[0]), limits[1])
    return values.astype(NUMPY[y.dtype]).reshape(y.shape)


def scalar_error(name: str) -> tuple[float, float]:
    """The relative and the absolute error that a scalar function may have."""
    ulps = SCALAR_FUNCTIONS[name].ulps
    return ulps * ULP, ulps * _LEAST + SCALAR_ORACLES[name].floor


def factor_sizes(factors: Array, dtype: str, accumulate: str) -> Array:
    """Magnitudes for an error bound. The hopper rule aligns a subnormal as the least normal number, so it counts so."""
    least = {"f16": 2.0**-14, "bf16": 2.0**-126}.get(dtype, 0.0) if accumulate == "hopper" else 0.0
    return np.where(factors == 0, 0, np.maximum(abs(factors), least))


def stored_as(x: Array, dtype: str) -> Array:
    """float64 values after a store to a dtype."""
    if dtype in FLOATS:
        return x.astype(np.float32).astype(NUMPY[dtype]).astype(np.float64)
    low, high = integer_range(dtype)
    return np.asarray(np.clip(np.trunc(np.where(np.isnan(x), 0, x)), float(low), float(high)))


def _mapped(bounds: Bounds, monotonic: Callable[[Array], Array], slack: float = 0, floor: Any = _LEAST) -> Bounds:
    a, b = np.asarray(monotonic(bounds.low)), np.asarray(monotonic(bounds.high))
    low, high = np.minimum(a, b), np.maximum(a, b)
    if slack:
        low, high = (
            np.where(np.isinf(x), x, x + sign * (abs(x) * slack + floor)) for x, sign in ((low, -1), (high, 1))
        )
    return Bounds(
        stored_as(np.asarray(low), "f32"),
        stored_as(np.asarray(high), "f32"),
        bounds.known & (np.isnan(a) == np.isnan(b)),
    )


def _after(step: PostOp, p: list[Array], bounds: Bounds) -> Bounds:
    dtype = getattr(step, "dtype", "")
    match step.name:
        case "affine":
            return _mapped(bounds, lambda x: x * p[0] + p[1], ULP)
        case "relu":
            return _mapped(bounds, lambda x: np.maximum(x, 0))
        case "leaky_relu":
            return _through_minimum(bounds, _mapped(bounds, lambda x: np.where(x < 0, x * p[0], x)), 0, 0)
        case "clamp":
            return _mapped(bounds, lambda x: np.clip(x, p[0], p[1]))
        case name if name in SCALAR_FUNCTIONS:
            function, is_monotonic, _ = SCALAR_ORACLES[name]
            bounds = bounds._replace(known=bounds.known & (is_monotonic | (bounds.low == bounds.high)))
            return _mapped(bounds, lambda x: function(x, *p), *scalar_error(name))
        case "silu":
            slack, floor = _SILU_ERRORS[dtype]
            product = _mapped(bounds, lambda x: x * expit(x), slack, floor)
            return _through_minimum(bounds, product, _SILU_MINIMUM[0], _SILU_MINIMUM[1] * (1 + slack))
        case "quantize":
            quotient = _mapped(bounds, lambda x: np.where(np.isnan(x), 0, x) / p[0])
            return _mapped(quotient, lambda x: np.clip(np.rint(x) + p[1], *integer_range(dtype)))
        case "dequantize":
            return _mapped(_mapped(bounds, lambda x: x - p[1]), lambda x: x * p[0])
        case "fake_quantize":
            return _fake_quantized(bounds, *p)
    return _mapped(bounds, lambda x: stored_as(x, dtype))


def _through_minimum(before: Bounds, after: Bounds, where: float, value: float) -> Bounds:
    passes = (before.low < where) & (where < before.high)
    return after._replace(low=np.where(passes, np.minimum(after.low, value * (1 + 4 * ULP)), after.low))


def _fake_quantized(bounds: Bounds, in_low: Array, in_high: Array, low: Array, high: Array, steps: Array) -> Bounds:
    def fraction(x: Array) -> Array:
        return np.where(x <= in_low, 0, np.where(x > in_high, 1, (x - in_low) / (in_high - in_low)))

    level = _mapped(bounds, lambda x: fraction(x) * steps, 4 * ULP)
    return _mapped(level, lambda x: np.rint(x) / steps * (high - low) + low, ULP, 4 * ULP * (abs(low) + abs(high)))
