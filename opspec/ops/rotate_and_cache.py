"""All that lies between a decoder's joint projection and its attention."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from layouts import ArgumentError, Layout
from layouts.dtypes import FLOATS
from opspec.backend import Backend
from opspec.checks import flag, require_dtype
from opspec.op import Op, Result
from opspec.ops.rms_norm import checked_epsilon

WIDEST_HEAD = 2048


@dataclass(frozen=True)
class RotateAndCache(Op):
    """Splits qkv [B, T, (H + 2 G) D] into heads: H of queries, G of keys and G of values. In f32:

    1. With `norm` [H + G, D], each head of queries and keys goes through `RmsNorm` with its own row of scales.
    2. Those heads turn. `rotation` [B, T, D] holds D / 2 cosines c, and then as many sines s. With a and b for the two
       halves of a head, it becomes fma(a, c, -b * s), and then fma(b, c, a * s).

    The outputs have the cache's dtype: the queries [B, H, T, D], and the cache [B, 2 G, S, D], keys before values, with
    token t in row starts[b] + t. A token is left out if t >= counts[b], or if the cache has no such row.

    `in_place` is for a recording that gives the cache as its own output. Then only the new rows are touched.
    """

    name = "rotate_and_cache"
    implementation = "attention.rotate_and_cache"
    input_names = ("qkv", "cache", "rotation", "starts", "counts", "norm")
    output_names = ("q", "cache")
    f32_inputs = ("rotation", "norm")
    writes_plain = True
    epsilon: float = 1e-6
    in_place: bool = False

    def __post_init__(self) -> None:
        self._store(epsilon=checked_epsilon(self.epsilon), in_place=flag(self.in_place, "in_place"))

    def results(self, inputs: Sequence[Layout]) -> tuple[Result, ...]:
        if not 0 <= len(self.input_names) - len(inputs) <= 1:
            raise ArgumentError("give qkv, cache, rotation, starts, counts and optionally norm")
        named = dict(zip(self.input_names, inputs, strict=False))
        for name, layout in named.items():
            is_index = name in ("starts", "counts")
            require_dtype(layout, ("i32",) if is_index else ("f32",) if name in self.f32_inputs else FLOATS, name)
        qkv, cache = inputs[:2]
        shapes = f"qkv has shape {list(qkv.shape)} and cache {list(cache.shape)}"
        if (qkv.rank, cache.rank) != (3, 4) or qkv.shape[0] != cache.shape[0] or cache.shape[1] % 2:
            raise ArgumentError(f"{shapes}; give [B, T, (H + 2 G) D] and [B, 2 G, S, D]")
        (batch, tokens, columns), (_, cached, _, size) = qkv.shape, cache.shape
        if size % 2 or not 0 < size <= WIDEST_HEAD or columns % size or columns < cached * size:
            raise ArgumentError(f"{shapes}; D must be even and at most {WIDEST_HEAD}, and qkv (H + 2 G) D wide")
        heads = columns // size - cached
        wanted = (batch, tokens, size), (batch,), (batch,), (heads + cached // 2, size)
        for name, layout, shape in zip(self.input_names[2:], inputs[2:], wanted, strict=False):
            if layout.shape != shape:
                raise ArgumentError(f"{name} has shape {list(layout.shape)}; give {list(shape)}")
        if self.in_place and not cache.is_dense:
            raise ArgumentError(f"a cache that is written in place must be plain, not {cache}")
        return Result((batch, heads, tokens, size), cache.dtype), Result(cache.shape, cache.dtype)


def rotate_and_cache(
    backend: Backend,
    qkv: Any,
    cache: Any,
    rotation: Any,
    starts: Any,
    counts: Any,
    norm: Any = None,
    *,
    epsilon: float = 1e-6,
) -> Any:
    """Applies a rotary embedding to queries and keys, after an RMS norm of each head if `norm` is given.

    Returns the queries, and a copy of the cache with each sequence's first `counts` tokens from row `starts` on.
    """
    operands = (qkv, cache, rotation, starts, counts) + (() if norm is None else (norm,))
    return backend.call(RotateAndCache, (epsilon,), operands)
