"""Average pooling."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from layouts import ArgumentError, Layout
from layouts.arguments import PairsLike
from layouts.dtypes import FLOATS
from opspec.backend import Backend, Padding, Post
from opspec.checks import flag
from opspec.op import Result
from opspec.pooling import Pool

MOST_BYTES = 2**24 // 255  # 8-bit values whose sum f32 always holds


@dataclass(frozen=True)
class AvgPool(Pool):
    """sum / count for each window of `Pool`, in f32.

    The sum runs axis by axis over the taps inside the input, each time in ascending order from +0: along the last axis
    into lines, those into planes, and those into the total. A sum of 8-bit values is exact.

    The count is the product, in f32 and from the first axis on, of the number of taps inside the input on each axis.
    With `count_include_pad` the taps in the pads count too, but never those beyond them. A count of 0 gives NaN.
    """

    name = "avg_pool"
    implementation = "pool.avg_pool"
    count_include_pad: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._store(count_include_pad=flag(self.count_include_pad, "count_include_pad"))

    def results(self, inputs: Sequence[Layout]) -> tuple[Result, ...]:
        (x,), (result,) = inputs, super().results(inputs)
        if x.dtype in FLOATS:
            return (result,)
        taps = math.prod(min(w.taps, size) for w, size in zip(self.windows(x.rank - 2), x.shape[2:], strict=True))
        if taps > MOST_BYTES:
            raise ArgumentError(f"a window holds {taps} 8-bit values, and the limit is {MOST_BYTES}; convert x to f32")
        return (result._replace(dtype="f32"),)


def avg_pool(
    backend: Backend,
    x: Any,
    kernel: int | Sequence[int],
    *,
    strides: int | Sequence[int] = 1,
    pads: PairsLike = 0,
    dilations: int | Sequence[int] = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    format: str | None = None,
    dtype: Any = None,
    padding: Padding = None,
    post: Post = None,
    out: Any = None,
) -> Any:
    """The mean of each window of x [batch, feature, positions...]. 8-bit input gives f32 by default."""
    parameters = (kernel, strides, pads, dilations, ceil_mode, count_include_pad)
    return backend.call(AvgPool, parameters, (x,), format, dtype, padding, post, out)
