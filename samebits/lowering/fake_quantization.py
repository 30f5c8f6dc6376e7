"""FakeQuantize. Where its levels are 8-bit codes, it means a quantize and a dequantize, as a pair does in ONNX."""

from typing import Any

import numpy as np

from layouts.arguments import integer
from layouts.dtypes import FLOATS, Array
from opspec import FakeQuantize, Quantize
from opspec.checks import require_dtype
from samebits.ir.steps import Quantized, Value
from samebits.lowering.codes import Span, in_shape, remark, span_of
from samebits.lowering.tracer import Tracer

_ZERO_POINT_SLACK = 1e-3  # in steps; ranges are rounded to f32, so 0 is seldom exactly on a level
_MOST_LEVELS = 1 << 24
_FORMULA = (
    "between = rint((x0 - x1) / (x2 - x1) * {steps}) / {steps} * (x4 - x3) + x3;"
    "where(x0 <= min(x1, x2), x3, where(x0 > max(x1, x2), x4, between))"
)


def fake_quantize(ops: Tracer, x: Value, ranges: tuple[Value, Value, Value, Value], levels: int) -> Any:
    """`ranges` holds the input's low and high ends and then the output's. Each broadcasts to x."""
    require_dtype(x.layout, FLOATS, "x")
    steps = integer(levels, "levels", 2) - 1
    dtype = ops.result_dtype(x.dtype, x)
    if not all(each.is_static for each in ranges):
        return _written_out(ops, x, ranges, steps, "its ranges are not constants")
    span = span_of(x.shape, [ops.known(each).astype(np.float32) for each in ranges])
    low, high, lowest, highest = span.vectors
    if levels > _MOST_LEVELS or not all(np.isfinite(each).all() for each in span.vectors) or np.any(low > high):
        return _written_out(ops, x, ranges, steps, "a range is reversed or not finite, or it has too many levels")
    encoding = _encoding(lowest, highest, steps)
    if isinstance(encoding, str):
        result = ops.along(
            in_shape(ops, x, span.shape), span.axis, FakeQuantize(low, high, lowest, highest, levels), dtype
        )
        return _in_floats(ops, in_shape(ops, result, x.shape), encoding)
    source = _quantized(ops, in_shape(ops, x, span.shape), span, steps, *encoding)
    return in_shape(ops, ops.dequantize(source, dtype), x.shape)


def _encoding(low: Array, high: Array, steps: int) -> tuple[Array, Array] | str:
    """The scales of an output range and the levels that stand for 0, or why there are none."""
    if steps > 255:
        return f"its {steps + 1} levels do not fit in 8 bits"
    low, high = low.astype(np.float64), high.astype(np.float64)
    with np.errstate(all="ignore"):
        scales = (high - low) / steps
        exact = np.where(low == 0, 0, -low / scales)
        zeros = np.rint(exact)
        if not np.all((np.abs(exact - zeros) <= _ZERO_POINT_SLACK) & (zeros >= 0) & (zeros <= steps)):
            return "0 is not one of its levels"
    return scales.astype(np.float32), (zeros[:1] if np.all(zeros == zeros[:1]) else zeros).astype(np.int64)


def _quantized(ops: Tracer, x: Value, span: Span, steps: int, scales: Array, zeros: Array) -> Quantized:
    """A code is the level that FakeQuantize's own formula gives; for a symmetric range, less the level of 0."""
    is_symmetric = bool(np.all(zeros == (steps + 1) // 2))
    dtype, zero_points = ("i8", np.zeros(1, np.int64)) if is_symmetric else ("u8", zeros)
    to_levels = FakeQuantize(span.vectors[0], span.vectors[1], -zeros, steps - zeros, steps + 1)
    codes = ops.along(x, span.axis, [to_levels, Quantize(1, zero_points, dtype)], dtype)
    return Quantized(codes, scales, zero_points, span.axis)


def _written_out(ops: Tracer, x: Value, ranges: tuple[Value, ...], steps: int, reason: str) -> Value:
    result = ops.elementwise(_FORMULA.format(steps=float(steps)), x, *ranges, shape=x.shape)
    return _in_floats(ops, result, reason)


def _in_floats(ops: Tracer, result: Value, reason: str) -> Value:
    return remark(ops, result, f"FakeQuantize has no integer form: {reason}")
