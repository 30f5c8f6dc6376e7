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
        total = ops.elementwise(f"div(x0, {x.layout.count // max(total.layout.count, 1)})", total)
    return ops.reorder(total, dtype=x.dtype, saturate=False)
