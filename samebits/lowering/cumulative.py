"""Cumulative sums, in an order that takes few launches and linear work.

A row is cut into blocks of 16. Each block's total is the sum of its elements from left to right, and the totals are
summed cumulatively by this same rule. An element's result starts from that sum for the blocks before its own, and adds
the elements of its block from left to right. So it depends on neither the other rows nor the elements after it.
"""

import math
from typing import Any

from layouts.arguments import axis_index
from layouts.dtypes import FLOATS
from samebits.ir.steps import Value
from samebits.lowering.arithmetic import convert
from samebits.lowering.tracer import Tracer

_BLOCK = 16


def cumulative_sum(ops: Tracer, x: Value, axis: int, exclusive: bool = False, reverse: bool = False) -> Any:
    """Floats are summed in f32, and each result is rounded once. Integers wrap."""
    axis = axis_index(axis, x.rank)
    if not x.layout.count:
        return x
    rows = ops.reshape(x, (math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])))
    rows = _reversed(ops, rows) if reverse else rows
    rows = ops.pad(rows, [0, (1, -1), 0]) if exclusive else rows
    sums = _summed(ops, ops.cast(rows, "f32" if x.dtype in FLOATS else "i64"))
    sums = convert(ops, sums, x.dtype)
    return ops.reshape(_reversed(ops, sums) if reverse else sums, x.shape)


def _reversed(ops: Tracer, rows: Value) -> Any:
    return ops.elementwise("x0[i0, -1 - i1, i2]", rows, shape=rows.shape)


def _summed(ops: Tracer, rows: Value) -> Any:
    outer, length, inner = rows.shape
    nothing = "-0.0" if rows.dtype in FLOATS else "0"  # adding -0 changes no sum, not even a zero
    start = f"taken = i1 & {_BLOCK - 1}; first = i1 - taken; x = x0[i0, first, i2]; "
    own = "".join(f" + where(taken >= {j}, x0[i0, first + {j}, i2], {nothing})" for j in range(1, _BLOCK))
    if length <= _BLOCK:
        return ops.elementwise(f"{start}x{own}", rows, shape=rows.shape)
    block = f"first = i1 * {_BLOCK}; " + " + ".join(f"x0[i0, first + {j}, i2]" for j in range(_BLOCK))
    totals = ops.elementwise(block, rows, shape=(outer, (length - 1) // _BLOCK, inner))
    before = f"where(first > 0, x1[i0, div(i1, {_BLOCK}) - 1, i2], {nothing})"
    return ops.elementwise(f"{start}{before} + x{own}", rows, _summed(ops, totals), shape=rows.shape)
