"""Reductions and pooling."""

from functools import partial
from typing import Any, Literal

from layouts import ArgumentError
from layouts.arguments import integers
from samebits.frontends.openvino.registry import IndexType, Ints, converter, numbers
from samebits.frontends.openvino.windows import AutoPad, window_keywords
from samebits.ir.steps import Value
from samebits.lowering.adaptive_pool import adaptive_average
from samebits.lowering.arithmetic import arithmetic
from samebits.lowering.code_movement import on_codes
from samebits.lowering.normalization import euclidean_norm
from samebits.lowering.norms import product_of, sum_of
from samebits.lowering.reductions import reduced
from samebits.lowering.tracer import Tracer

Rounding = Literal["floor", "ceil", "ceil_torch"]

_FUNCTIONS = {"Sum": "sum", "Mean": "mean", "Max": "max", "Min": "min", "LogicalAnd": "min", "LogicalOr": "max"}


def _reduce(function: str, ops: Tracer, x: Value, axes: Value, *, keep_dims: bool = False) -> Any:
    over = numbers(ops, axes)
    return reduced(ops, x, function, over, keep_dims) if over else x


for _name, _function in _FUNCTIONS.items():
    converter(f"Reduce{_name}", 1)(partial(_reduce, _function))


@converter("ReduceL1", 4)
def reduce_l1(ops: Tracer, x: Value, axes: Value, *, keep_dims: bool = False) -> Any:
    return sum_of("abs(x0)", ops, x, numbers(ops, axes), keep_dims)


@converter("ReduceProd", 1)
def reduce_prod(ops: Tracer, x: Value, axes: Value, *, keep_dims: bool = False) -> Any:
    return product_of(ops, x, numbers(ops, axes), keep_dims)


@converter("ReduceL2", 4)
def reduce_l2(ops: Tracer, x: Value, axes: Value, *, keep_dims: bool = False) -> Any:
    over = numbers(ops, axes)
    return euclidean_norm(ops, x, over, keep_dims) if over else arithmetic("abs(x0)", ops, x)


@converter("MaxPool", 1, 8, 14, most_outputs=1)
def max_pool(
    ops: Tracer,
    x: Value,
    *,
    kernel: Ints,
    strides: Ints = (),
    dilations: Ints = (),
    pads_begin: Ints = (),
    pads_end: Ints = (),
    rounding_type: Rounding = "floor",
    auto_pad: AutoPad = "explicit",
    index_element_type: IndexType = "i64",
    axis: int = 0,
) -> Any:
    window = window_keywords(x.shape[2:], kernel, strides, dilations, (pads_begin, pads_end), auto_pad)
    window["ceil_mode"] = _rounds_up(x, kernel, window, rounding_type, auto_pad)
    return on_codes(ops, x, lambda data: ops.max_pool(data, kernel, **window), keeps_features=True, compares=True)


@converter("AvgPool", 1, 14, 16)
def avg_pool(
    ops: Tracer,
    x: Value,
    *,
    kernel: Ints,
    exclude_pad: bool,
    strides: Ints = (),
    dilations: Ints = (),
    pads_begin: Ints = (),
    pads_end: Ints = (),
    rounding_type: Rounding = "floor",
    auto_pad: AutoPad = "explicit",
) -> Any:
    window = window_keywords(x.shape[2:], kernel, strides, dilations, (pads_begin, pads_end), auto_pad)
    rounds_up = _rounds_up(x, kernel, window, rounding_type, auto_pad)
    if exclude_pad or not any(map(any, window["pads"])):
        return ops.avg_pool(x, kernel, ceil_mode=rounds_up, dtype=x.dtype, **window)
    # Where pads count, so do the taps beyond them: the last window gets pads of its own.
    counts = ops.avg_pool(x, kernel, ceil_mode=rounds_up, **window).shape[2:]
    axes = zip(counts, x.shape[2:], kernel, window["strides"], window["dilations"], window["pads"], strict=True)
    window["pads"] = [
        (lower, max(upper, (m - 1) * s + (k - 1) * d + 1 - lower - n)) for m, n, k, s, d, (lower, upper) in axes
    ]
    return ops.avg_pool(x, kernel, count_include_pad=True, dtype=x.dtype, **window)


@converter("AdaptiveAvgPool", 8)
def adaptive_avg_pool(ops: Tracer, x: Value, given: Value) -> Any:
    return adaptive_average(ops, x, integers(numbers(ops, given), "the output's sizes", 1))


def _rounds_up(x: Value, kernel: Ints, window: dict[str, Any], rounding: Rounding, auto_pad: AutoPad) -> bool:
    """Unlike "ceil_torch", "ceil" keeps a last window that starts past the input, and gives it no defined value."""
    if rounding == "floor" or auto_pad.startswith("same"):
        return False
    axes = zip(x.shape[2:], kernel, window["strides"], window["dilations"], window["pads"], strict=True)
    for size, taps, stride, dilation, (lower, upper) in axes if rounding == "ceil" else ():
        if -(((taps - 1) * dilation + 1 - lower - size - upper) // stride) * stride >= lower + size:
            raise ArgumentError("with rounding_type ceil, its last window holds no element of x; use ceil_torch")
    return True
