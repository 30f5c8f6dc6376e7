"""Scaled dot-product attention."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from layouts import ArgumentError, Layout, Tensor
from layouts.arguments import integer
from layouts.dtypes import FLOATS, dtype_name
from layouts.host_arrays import host_array
from opspec.backend import Backend, Padding, Post
from opspec.checks import finite_f32, flag, one_of, require_dtype
from opspec.op import Op, Result
from opspec.ops.conv import ACCUMULATE_MODES, check_accumulate

BLOCK = 64  # keys that share a level
SPAN = 256  # keys whose sums start from zero
HEADROOM = 8  # of a new level over the greatest score, so that it seldom has to rise again
LONGEST = 1 << 30  # of T * H / G, S, D and Dv

_OPTIONAL = ("mask", "lengths", "query_lengths")


@dataclass(frozen=True)
class Attention(Op):
    """softmax(scale * q k^T + mask) v for q [B, H, T, D], k [B, G, S, D] and v [B, G, S, Dv].

    What a query sees. Head h reads head h // (H / G) of k and v. A sequence has L keys and N queries: `lengths` clamped
    to 0..S, and `query_lengths` clamped to 0..T. Query t < N stands at p = L - N + t, or with align="start" at p = t.
    It sees key j if j < L, with `causal` j <= p, with `window` j > p - window, and the mask is neither false nor -inf.

    The rule for one query, in f32. A dot product is the chain of `Gemm`, by "fma" or "hopper".

    1. A seen key's score is x = fma(q . k, f32(scale * log2 e), max(mask, -2^127) * f32(log2 e)); any other's is -inf.
    2. Keys fall into spans of 256 and blocks of 64, counted from key 0. A span starts with the least finite number as
       its level m, and with sums of 0: one for each column of v, and one for a further column of ones.
    3. If a block's greatest score is above m, m rises to ceil(that score) + 8, and the sums are multiplied by
       drop(the rise), where drop(n) is 2^-n, or 0 from n = 127 on.
    4. With d = min(m - x, 128) and n = rint(d), a key's weight is A * P(n - d) with n taken from its exponent field.
       P is a polynomial for 2^f in Horner form with fma, of degree 6 for "fma" and 3 for "hopper". A is 2, or 2^15 for
       "hopper" in f16. "hopper" then rounds the weight to the dtype of v.
    5. Each sum goes on as the dot product of the block's weights and its column. A value that is not seen enters as 0.
    6. Spans fold in ascending order into totals of 0, whose level M starts as m does: with M' = max(M, m),
       total = fma(sum, drop(M' - m), total * drop(M' - M)).
    7. y = total * (1 / the total of the ones), or 0 if that divisor is 0. A zero is +0.

    A total that is not finite gives NaN, and a score of NaN or +inf does so for the whole query.

    After q, k and v come those of mask, lengths and query_lengths that `given` names.
    """

    name = "attention"
    implementation = "attention.attention"
    input_names = ("q", "k", "v", *_OPTIONAL)
    f32_inputs = host_inputs = ("mask",)
    cost_class = "compute"
    causal: bool = False
    scale: float | None = None
    window: int | None = None
    accumulate: str = "fma"
    align: str = "end"
    given: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self._store(
            causal=flag(self.causal, "causal"),
            scale=None if self.scale is None else finite_f32(self.scale, "scale"),
            window=None if self.window is None else integer(self.window, "window", 1),
            accumulate=one_of(self.accumulate, ACCUMULATE_MODES, "accumulate"),
            align=one_of(self.align, ("end", "start"), "align"),
            given=tuple(name for name in _OPTIONAL if name in self.given),
        )
        if self.scale is not None and abs(self.scale) > 2.0**127:
            raise ArgumentError(f"scale must be at most 2^127 in size, not {self.scale}")

    @property
    def roles(self) -> tuple[str, ...]:
        """The inputs' names, in their order."""
        return ("q", "k", "v", *self.given)

    @property
    def reach(self) -> int:
        """The window, or a number that acts as none does."""
        return min(self.window or 2 * LONGEST, 2 * LONGEST)

    def base_2_scale(self, depth: int) -> np.float32:
        return np.float32(
            float(np.float32(1 / math.sqrt(depth) if self.scale is None else self.scale)) * math.log2(math.e)
        )

    def results(self, inputs: Sequence[Layout]) -> tuple[Result, ...]:
        if len(inputs) != len(self.roles):
            raise ArgumentError(f"give {', '.join(self.roles)}")
        named = dict(zip(self.roles, inputs, strict=True))
        q, k, v = inputs[:3]
        for name in "qkv":
            require_dtype(named[name], FLOATS, name)
        check_accumulate(self.accumulate, q.dtype, k.dtype, "q and k")
        check_accumulate(self.accumulate, q.dtype, v.dtype, "q and v")
        _check_shapes(q, k, v)
        if (mask := named.get("mask")) is not None:
            require_dtype(mask, ("bool", "u8", *FLOATS), "mask")
            scores = (*q.shape[:3], k.shape[2])
            if mask.rank > 4 or any(a not in (1, b) for a, b in zip(mask.shape[::-1], scores[::-1], strict=False)):
                raise ArgumentError(
                    f"mask has shape {list(mask.shape)}; give one that broadcasts to [B, H, T, S] = {list(scores)}"
                )
        for name in _OPTIONAL[1:]:
            if (counts := named.get(name)) is not None:
                require_dtype(counts, ("i32", "i64"), name)
                if counts.shape != q.shape[:1]:
                    raise ArgumentError(f"{name} has shape {list(counts.shape)}; give [B] = [{q.shape[0]}]")
        return (Result((*q.shape[:3], v.shape[3]), q.dtype),)


def _check_shapes(q: Layout, k: Layout, v: Layout) -> None:
    shapes = f"q has shape {list(q.shape)}, k {list(k.shape)} and v {list(v.shape)}"
    if not q.rank == k.rank == v.rank == 4 or k.shape[:3] != v.shape[:3] or q.shape[::3] != k.shape[::3]:
        raise ArgumentError(f"{shapes}; give [B, H, T, D], [B, G, S, D] and [B, G, S, Dv]")
    if not k.shape[1] or q.shape[1] % k.shape[1]:
        raise ArgumentError(f"{shapes}; the heads of k and v, G, must divide those of q, H")
    if not q.shape[3]:
        raise ArgumentError(f"{shapes}; D must be at least 1")
    if max(q.shape[2] * q.shape[1] // k.shape[1], *k.shape[2:], v.shape[3]) >= LONGEST:
        raise ArgumentError(f"{shapes}; T * H / G, S, D and Dv must each be below 2^30")


def _optional_operand(backend: Backend, value: Any, name: str) -> Any:
    """Gives truth values as bytes. An array stays one, so that it does not turn the result into a tensor."""
    if isinstance(value, (list, tuple, bool, np.ndarray)):
        value = host_array(value, name)
    if "bool" in str(getattr(value, "dtype", "")):
        flags = backend.flags(value, name)
        return np.asarray(flags) if isinstance(flags, Tensor) else flags
    if isinstance(value, np.ndarray):
        dtype_name(value.dtype, name)  # the backend would name it by its position
    return value


def attention(
    backend: Backend,
    q: Any,
    k: Any,
    v: Any,
    *,
    mask: Any = None,
    causal: bool = False,
    scale: float | None = None,
    lengths: Any = None,
    query_lengths: Any = None,
    window: int | None = None,
    align: str = "end",
    accumulate: str = "fma",
    format: str | None = None,
    dtype: Any = None,
    padding: Padding = None,
    post: Post = None,
    out: Any = None,
) -> Any:
    """softmax(scale * q k^T + mask) v for q [B, H, T, D], k [B, G, S, D] and v [B, G, S, Dv]; G divides H.

    `scale` defaults to 1 / sqrt(D). `mask` broadcasts to [B, H, T, S], and is boolean (true keeps) or is added.
    `lengths` and `query_lengths`, both [B], say how many of its keys and queries each sequence has. The last query
    stands at the last key, or with align="start" the first at the first. With `causal` a query sees no later key, and
    with `window` only that many up to its own. A query that sees no key gives zeros.
    """
    optional = zip(_OPTIONAL, (mask, lengths, query_lengths), strict=True)
    given = {name: _optional_operand(backend, value, name) for name, value in optional if value is not None}
    parameters = (causal, scale, window, accumulate, align, tuple(given))
    return backend.call(Attention, parameters, (q, k, v, *given.values()), format, dtype, padding, post, out)
