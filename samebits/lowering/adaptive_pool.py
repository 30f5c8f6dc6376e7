"""Average pooling to a given size. Window i of m on an axis of n spans floor(i n / m) to ceil((i + 1) n / m)."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from layouts import ArgumentError
from layouts.dtypes import Array
from samebits.ir.steps import Value
from samebits.lowering.reductions import reduced
from samebits.lowering.tracer import Tracer


def adaptive_average(ops: Tracer, x: Value, sizes: Sequence[int]) -> Any:
    """Uneven windows are summed in f32, one axis at a time from the last, and divided once."""
    if len(sizes) != x.rank - 2 or not all(x.shape[2:]):
        raise ArgumentError(f"the output's sizes {list(sizes)} need as many spatial axes in x, and none of them empty")
    if set(sizes) == {1}:
        return reduced(ops, x, "mean", range(2, x.rank), keepdims=True)
    if not any(n % m for n, m in zip(x.shape[2:], sizes, strict=True)):
        kernel = [n // m for n, m in zip(x.shape[2:], sizes, strict=True)]
        return ops.avg_pool(x, kernel, strides=kernel, dtype=x.dtype)
    sums, lengths = x, list[Array]()
    for axis, m in reversed(list(enumerate(sizes, 2))):
        n, outer, inner = x.shape[axis], sums.shape[:axis], sums.shape[axis + 1 :]
        lengths.insert(0, -(-np.arange(1, m + 1) * n // m) - np.arange(m) * n // m)
        taps = ops.elementwise(
            f"j = i1 * {n} // {m} + i2; where(j * {m} < (i1 + 1) * {n}, x0[i0, min(j, {n - 1}), i3], -0.0)",
            ops.reshape(sums, (math.prod(outer), n, math.prod(inner))),
            shape=(math.prod(outer), m, int(lengths[0].max()), math.prod(inner)),
            dtype="f32",
        )
        sums = ops.reshape(ops.reduce(taps, "sum", 2), (*outer, m, *inner))
    return ops.elementwise("x0 / x1", sums, reduce(np.multiply.outer, lengths).astype(np.float32), dtype=x.dtype)
