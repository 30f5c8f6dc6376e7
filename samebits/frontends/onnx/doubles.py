"""f64 constants, which no op takes. What follows from them alone is worked out here, so that no integer is rounded."""

import math
import weakref
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from layouts import ArgumentError, Layout, Tensor
from layouts.dtypes import INTEGERS, NUMPY, Array, integer_range, rounded_to_f32
from samebits.ir.steps import Constant, Value
from samebits.lowering.tracer import Tracer

# IEEE 754 defines each of these to the bit, so every host agrees.
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    **{"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide, "Mod": np.fmod},
    **{"Abs": np.abs, "Neg": np.negative, "Reciprocal": np.reciprocal, "Sqrt": np.sqrt},
    **{"Floor": np.floor, "Ceil": np.ceil, "Round": np.rint, "Relu": lambda x: np.maximum(x, 0)},
    "Sum": lambda *terms: reduce(np.add, terms),
    "Max": lambda *terms: reduce(np.maximum, terms),
    "Min": lambda *terms: reduce(np.minimum, terms),
    "Clip": lambda x, low=None, high=None: x if low is None and high is None else np.clip(x, low, high),
}
_COMPARISONS = {
    **{"Equal": np.equal, "Greater": np.greater, "GreaterOrEqual": np.greater_equal},
    **{"Less": np.less, "LessOrEqual": np.less_equal},
}
_MOVEMENT = (
    *("Concat", "Expand", "Flatten", "Gather", "GatherElements", "Identity", "Reshape", "Slice", "Split", "Squeeze"),
    *("Tile", "Transpose", "Unsqueeze", "Where"),
)
_F32_ACCURACY = 1e-6

# For each trace, the values that were computed in f32 from an f64 integer that f32 cannot hold.
_rounded: weakref.WeakKeyDictionary[Tracer, set[Value]] = weakref.WeakKeyDictionary()


class Double(Constant):
    """An f64 constant. Ops see it in f32, while `exact` keeps what the file says."""

    def __init__(self, exact: Array, in_f32: Array | None = None) -> None:
        super().__init__(Tensor.from_array(rounded_to_f32(exact) if in_f32 is None else in_f32))
        self.exact = exact


def exact_values(x: Value | None) -> Array | None:
    return x.constant.exact if x is not None and isinstance(x.constant, Double) else None


def keeping_doubles(
    op_type: str, attributes: Mapping[str, Any], lower: Callable[..., Any], ops: Tracer, *inputs: Value | None
) -> Any:
    """Calls a converter. If it gets f64 constants, it gives f64 constants where it can."""
    given = [each for each in inputs if each is not None]
    if any(isinstance(each.constant, Double) for each in given) and all(each.is_static for each in given):
        with np.errstate(all="ignore"):
            if (exact := _in_f64(op_type, attributes, lower, ops, inputs)) is not None:
                return exact
    results = lower(ops, *inputs)
    if op_type not in ("Cast", "CastLike") and any(_is_rounded(ops, each) for each in given):
        floats = [each for each in _listed(results) if isinstance(each, Value) and each.dtype not in INTEGERS]
        _rounded.setdefault(ops, set()).update(floats)
    return results


def cast_exactly(ops: Tracer, x: Value, dtype: str) -> Array | None:
    """The result for an f64 constant, and None for any other x."""
    exact = exact_values(x)
    if exact is None:
        if dtype in INTEGERS and _is_rounded(ops, x):
            raise ArgumentError("x is computed in f32 from an f64 integer that f32 cannot hold; store that as int64")
        return None
    if dtype not in INTEGERS:
        with np.errstate(all="ignore"):
            return np.asarray(exact != 0 if dtype == "bool" else x if dtype == "f32" else exact.astype(NUMPY[dtype]))
    low, high = integer_range(dtype)
    is_inside = (exact > low) & (exact < float(high + 1))
    inside = np.where(is_inside, exact, 0).astype(NUMPY[dtype])
    return np.where(exact <= low, low, np.where(exact >= float(high + 1), high, inside)).astype(NUMPY[dtype])


def as_double(ops: Tracer, x: Value) -> Any:
    """What CastLike makes of x when its second input is f64. A tensor that varies can only become f32."""
    if exact_values(x) is not None:
        return x
    if x.is_static:
        return Double(ops.known(x).astype(np.float64))
    if x.dtype in ("i32", "i64"):
        raise ArgumentError("only constants can be f64, and f32 would round these integers; keep them as integers")
    return ops.cast(x, ops.result_dtype("f32", x))


def _in_f64(
    op_type: str,
    attributes: Mapping[str, Any],
    lower: Callable[..., Any],
    ops: Tracer,
    inputs: tuple[Value | None, ...],
) -> Any:
    exact = [exact_values(each) for each in inputs]
    if any(x is not None and x.dtype == "f32" and values is None for x, values in zip(inputs, exact, strict=True)):
        return None
    if op_type == "Range":
        return _range(*exact)
    if op_type in _COMPARISONS:
        return np.asarray(_COMPARISONS[op_type](*map(np.asarray, exact)))
    if op_type in _MOVEMENT:  # they move the bits of an i64 just as well
        bits = (x if each is None else ops.value(each.view(np.int64)) for x, each in zip(inputs, exact, strict=True))
        results = [ops.known(each).view(np.float64) for each in _listed(lower(ops, *bits))]
    elif op_type in _ARITHMETIC and attributes == ({"fmod": 1} if op_type == "Mod" else {}):
        results = [np.asarray(_ARITHMETIC[op_type](*exact))]
    else:
        return None
    in_f32 = map(ops.known, _listed(lower(ops, *inputs)))
    return [_double(*pair) for pair in zip(results, in_f32, strict=True)]


def _double(exact: Array, in_f32: Array) -> Double:
    """The result of f32 arithmetic stands wherever it is right to f32's accuracy, so that a model's bits are stable."""
    return Double(exact, np.where(np.isclose(in_f32, exact, _F32_ACCURACY, 0), in_f32, rounded_to_f32(exact)))


def _range(*bounds: Array | None) -> Double:
    start, limit, delta = (np.asarray(each).item() for each in bounds)
    if not delta or not math.isfinite(limit - start):
        raise ArgumentError("start and limit must be finite, and delta must not be 0")
    (count,) = Layout([max(0, math.ceil((limit - start) / delta))], "i64").shape  # it refuses a vast one
    steps = np.arange(count, dtype=np.float64)
    in_f32 = rounded_to_f32(steps * np.float32(delta) + np.float32(start))
    return _double(steps * delta + start, in_f32)


def _is_rounded(ops: Tracer, x: Value) -> bool:
    exact = exact_values(x)
    if exact is None:
        return x in _rounded.get(ops, ())
    return bool(np.any((exact == np.trunc(exact)) & (np.abs(exact) < 2.0**63) & (exact != np.asarray(x))))


def _listed(results: Any) -> list[Any]:
    return list(results) if isinstance(results, (tuple, list)) else [results]
