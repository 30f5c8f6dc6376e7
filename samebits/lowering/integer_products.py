"""Exact sums of (x - zero point) * (w - zero point), in i32.

Kernels take zero points as numbers. One that only the device knows is multiplied out instead: its share of the sum is a
product with ones, which folds into a constant where the other factor is one.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from layouts import ArgumentError
from opspec.ops.conv import Conv
from samebits.ir.steps import Value
from samebits.lowering.dynamic_quantization import is_dynamic
from samebits.lowering.quantization import quantize_linear, zero_points
from samebits.lowering.tracer import Tracer

_ALWAYS_FITS = (2**31 - 1) // 255**2  # so many terms cannot overflow i32, whatever the zero points are


def integer_matmul(ops: Tracer, a: Value, b: Value, a_zero: Value | None, b_zero: Value | None) -> Any:
    """`a_zero` has one value or one for each row, and `b_zero` one value or one for each column."""
    depth = a.shape[-1] if a.rank else 0
    is_per_row = a_zero is not None and a_zero.layout.count != 1
    if a_zero is not None and is_per_row and a_zero.rank == 1:
        a_zero = ops.reshape(a_zero, [-1, 1])
    is_per_batch = b_zero is not None and math.prod(b_zero.shape[:-1]) != 1
    late_a = a_zero if is_per_row or _is_late(ops, a_zero, depth) else None
    late_b = b_zero if is_per_batch or _is_late(ops, b_zero, depth) else None
    keywords = zero_points(ops, None if late_a else a_zero, None if late_b else b_zero)
    sums = ops.matmul(a, b, **keywords)
    row, column = (1, depth)[-a.rank :], (depth, 1)[: b.rank]
    if a.rank == 1 < b.rank and late_b and late_b.rank > 1:  # the result has no axis of rows
        late_b = ops.reshape(late_b, [*late_b.shape[:-2], late_b.shape[-1]])
    if b.rank == 1 < a.rank and late_a and late_a.rank > 1:
        late_a = ops.reshape(late_a, late_a.shape[:-1])
    by_a = by_b = None
    if late_a:
        by_a = late_a, ops.matmul(np.ones(row, np.uint8), b, weight_zero_point=keywords["weight_zero_point"])
    if late_b:
        by_b = late_b, ops.matmul(a, np.ones(column, np.int8), zero_point=keywords["zero_point"])
    return _corrected(ops, sums, by_a, by_b, lambda: ops.value(np.array(depth, np.int32)))


def integer_conv(ops: Tracer, x: Value, w: Value, x_zero: Value | None, w_zero: Value | None, **geometry: Any) -> Any:
    """`x_zero` has one value, and `w_zero` one value or one for each output feature. Padding adds nothing."""
    late_x, late_w = (zero if _is_late(ops, zero, math.prod(w.shape[1:])) else None for zero in (x_zero, w_zero))
    keywords = zero_points(ops, None if late_x else x_zero, None if late_w else w_zero)
    sums = ops.conv(x, w, **keywords, **geometry)
    if (late_x and late_x.layout.count != 1) or (late_w and late_w.layout.count not in (1, w.shape[0])):
        raise ArgumentError("x must have one zero point, and the weights one, or one for each output feature")
    sizes, places = _shrunk(Conv(**geometry), x, w)
    by_x = by_w = None
    if late_x:
        ones = np.ones((1, x.shape[1], *sizes), np.uint8)
        by_x = late_x, ops.conv(ones, w, weight_zero_point=keywords["weight_zero_point"], **geometry)
    if late_w:
        window_sums = ops.conv(x, np.ones(w.shape, np.int8), zero_point=keywords["zero_point"], **geometry)
        by_w = ops.reshape(late_w, [-1, *[1] * (x.rank - 2)]), window_sums

    def counts() -> Any:
        return ops.conv(ones, np.ones(w.shape, np.int8), **geometry)

    return _corrected(ops, sums, by_x, by_w, counts, f"[0, i1, {', '.join(places)}]")


def requantized(
    ops: Tracer, sums: Value, bias: Value | None, scales: tuple[Value, Value, Value], zero_point: Value, axis: int
) -> Any:
    """What `requantizing` does, for dynamic scales: of x, the weights and the result. Features follow `axis`."""
    x_scale, weight_scale, scale = (ops.cast(each, "f32") for each in scales)
    if x_scale.layout.count != 1 or scale.layout.count != 1:
        raise ArgumentError("the first operand and the result must each have one scale")
    per_feature = [-1, *[1] * (sums.rank - 1 - axis)][: sums.rank]
    operands = [sums, ops.reshape(x_scale, []), ops.reshape(weight_scale, per_feature)]
    operands += [] if bias is None else [ops.reshape(bias, per_feature)]
    total = "x0" if bias is None else "wrap_i32(x0 + x3)"
    floats = ops.elementwise(f"{total} * (x1 * x2)", *operands, shape=sums.shape, dtype="f32")
    return quantize_linear(ops, floats, scale, zero_point, axis, 0, zero_point.dtype, "f32")


def _is_late(ops: Tracer, zero_point: Value | None, terms: int) -> bool:
    """Whether it stays on the device. A longer sum may fit only thanks to a zero point that the host has read."""
    if zero_point is None or zero_point.is_static:
        return False
    return terms <= _ALWAYS_FITS or is_dynamic(ops, zero_point)


def _shrunk(op: Conv, x: Value, w: Value) -> tuple[list[int], list[str]]:
    """On ones, all outputs that read no padding are equal, so a smaller input will do.

    Returns its spatial sizes, and where in its result each output of the whole lies.
    """
    sizes, places = [], []
    for axis, window in enumerate(op.windows(x.layout, w.layout), 2):
        first, last = -(-window.lower // window.stride), (window.size + window.lower - window.reach) // window.stride
        dropped = max(0, last - first)
        sizes.append(window.size - dropped * window.stride)
        places.append(f"min(i{axis}, max({first}, i{axis} - {dropped}))")
    return sizes, places


def _corrected(
    ops: Tracer,
    sums: Value,
    by_first: tuple[Value, Value] | None,
    by_second: tuple[Value, Value] | None,
    counts: Callable[[], Value],
    subscript: str = "",
) -> Any:
    """Each correction is a zero point, with the sums that ones give in its operand's place.

    `counts` gives the sums with ones for both. `subscript` reads those that have ones for the first operand.
    """
    if not (by_first or by_second) or not sums.layout.count:
        return sums
    operands, text = [sums], "x0"
    for correction, place in ((by_first, subscript), (by_second, "")):
        if correction:
            zero_point, shares = correction
            text += f" - x{len(operands)} * x{len(operands) + 1}{place}"
            operands += [ops.reshape(zero_point, []) if zero_point.layout.count == 1 else zero_point, shares]
    if by_first and by_second:
        operands, text = [*operands, counts()], f"{text} + x1 * x3 * x5{subscript}"
    return ops.elementwise(f"wrap_i32({text})", *operands, shape=sums.shape, dtype="i32")
