"""Reductions."""

from collections.abc import Sequence
from typing import Any

from layouts.dtypes import FLOATS
from samebits.ir.steps import Value
from samebits.lowering.tracer import Tracer


def reduced(ops: Tracer, x: Value, function: str, over: Sequence[int] | None, keepdims: bool) -> Any:
    """The result has the dtype of x: a sum of integers wraps, and their mean is rounded toward zero."""
    if x.dtype in FLOATS or function in ("max", "min"):
        return ops.reduce(x, function, over, keepdims=keepdims)
    total = ops.reduce(x, "sum", over, keepdims=keepdims)
    if function == "mean":
        count = max(x.layout.count // max(total.layout.count, 1), 1)
        if x.dtype == "i64":
            return _wide_mean(ops, x, count, over, keepdims)
        total = ops.elementwise(f"div(x0, {count})", total)
    return ops.reorder(total, dtype=x.dtype, saturate=False)


def _wide_mean(ops: Tracer, x: Value, count: int, over: Sequence[int] | None, keepdims: bool) -> Any:
    """A sum of i64 could wrap, so quotients and remainders are summed apart."""
    parts = [ops.elementwise(f"x0 {each} {count}", x) for each in ("//", "%")]
    sums = [ops.reduce(part, "sum", over, keepdims=keepdims) for part in parts]
    return ops.elementwise(f"below = x0 + x1 // {count}; below + ((below < 0) & (x1 % {count} != 0))", *sums)
