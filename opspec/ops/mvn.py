"""Mean-variance normalization."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from layouts import ArgumentError, Layout
from layouts.arguments import integers
from layouts.dtypes import BYTES, FLOATS
from opspec.backend import Backend, Padding, Post
from opspec.checks import distinct_axes, finite_f32, flag, one_of, require_dtype
from opspec.op import Op, Result

EPS_MODES = ("inside_sqrt", "outside_sqrt")
LANE_DEPTH = 32
MAX_LANES = 256


@dataclass(frozen=True)
class Mvn(Op):
    """fma(x - high, r, -low * r) for each group: the n elements that differ only along `axes`, in row-major order.

    high + low is the mean. With v = m2 / f32(n), r is 1 / sqrt(v + eps) or 1 / (sqrt(v) + eps); it is 0 where that
    divisor is 0, and 1 without `normalize_variance`.

    Floats. With L = `lane_count(n)`, element i belongs to lane i mod L of segment i div 32 L. A lane starts from
    its first element p with m = m2 = 0, and takes its k-th element x (from k = 1) as

        d = x - p;  e = d - m;  m = fma(e, 1 / k, m);  m2 = fma(e, d - m, m2)

    It ends with (high, low) = split(p, m), where split(a, b) is (s, b - (s - a)) for s = a + b. The lanes, ordered
    by segment and then lane, merge in a binary tree of neighbours; an empty side leaves the other unchanged:

        count = count_a + count_b (in f32);  w = count_b / count;  d = (high_b - high_a) + (low_b - low_a)
        (high, low) = split(high_a, fma(d, w, low_a));  m2 = fma(d * d, count_a * w, m2_a + m2_b)

    8-bit input. With the exact sum S: high = floor((2 S + n) / 2 n), R = S - n high, low = f32(R) / f32(n) and
    m2 = fma(-low, f32(R), f32(Q)), where Q is the exact sum of (x - high)^2.
    """

    name = "mvn"
    implementation = "norm.mvn"
    axes: tuple[int, ...]
    eps: float = 1e-5
    eps_mode: str = "inside_sqrt"
    normalize_variance: bool = True

    def __post_init__(self) -> None:
        self._store(
            axes=integers(self.axes, "axes"),
            eps=finite_f32(self.eps, "eps"),
            eps_mode=one_of(self.eps_mode, EPS_MODES, "eps_mode"),
            normalize_variance=flag(self.normalize_variance, "normalize_variance"),
        )
        if self.eps < 0:
            raise ArgumentError(f"eps must be at least 0, not {self.eps}")

    def results(self, inputs: Sequence[Layout]) -> tuple[Result, ...]:
        (x,) = inputs
        require_dtype(x, FLOATS + BYTES, "x")
        self.split_axes(x.rank)
        return (Result(x.shape, x.dtype if x.dtype in FLOATS else "f32"),)

    def split_axes(self, rank: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The axes that tell groups apart, and the axes inside a group; both ascending."""
        reduced = distinct_axes(self.axes, rank)
        return tuple(axis for axis in range(rank) if axis not in reduced), tuple(sorted(reduced))

    def group_length(self, x: Layout) -> int:
        return math.prod(x.shape[axis] for axis in self.split_axes(x.rank)[1])


def lane_count(length: int) -> int:
    """The least power of two from 8 to 256 that leaves a lane at most 16 elements; 256 if there is none."""
    return min(MAX_LANES, max(8, 1 << ((length - 1) // 16).bit_length()))


def mvn(
    backend: Backend,
    x: Any,
    axes: int | Sequence[int],
    *,
    eps: float = 1e-5,
    eps_mode: str = "inside_sqrt",
    normalize_variance: bool = True,
    format: str | None = None,
    dtype: Any = None,
    padding: Padding = None,
    post: Post = None,
    out: Any = None,
) -> Any:
    """Gives x zero mean and unit variance over `axes`. 8-bit input gives f32 by default."""
    return backend.call(Mvn, (axes, eps, eps_mode, normalize_variance), (x,), format, dtype, padding, post, out)
