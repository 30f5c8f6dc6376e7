"""Max pooling."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from layouts.arguments import PairsLike
from opspec.backend import Backend, Padding, Post
from opspec.pooling import Pool


@dataclass(frozen=True)
class MaxPool(Pool):
    """The greatest value in each window of `Pool`. NaN wins, and -0 ranks below +0.

    Padded positions take no part; a window with no others gives the least value of x's dtype.
    """

    name = "max_pool"
    implementation = "pool.max_pool"


def max_pool(
    backend: Backend,
    x: Any,
    kernel: int | Sequence[int],
    *,
    strides: int | Sequence[int] = 1,
    pads: PairsLike = 0,
    dilations: int | Sequence[int] = 1,
    ceil_mode: bool = False,
    format: str | None = None,
    dtype: Any = None,
    padding: Padding = None,
    post: Post = None,
    out: Any = None,
) -> Any:
    """The greatest value in each window of x [batch, feature, positions...]."""
    return backend.call(MaxPool, (kernel, strides, pads, dilations, ceil_mode), (x,), format, dtype, padding, post, out)
