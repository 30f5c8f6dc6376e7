"""The rotary embedding and the write to the cache. The rule is in `opspec.ops.rotate_and_cache`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from layouts import Tensor
from layouts.dtypes import Array
from opspec.op import Problem
from opspec.ops.rotate_and_cache import RotateAndCache
from refimpl.access.memory import Reader, Runs, Writer, load, reader, store, writer
from refimpl.arithmetic.intrinsics import fma
from refimpl.arithmetic.scalars import f32
from refimpl.ops.norm.rms_norm import normalize
from refimpl.ops.reduce.reduce import groups_of
from refimpl.runtime.cpu import Compute
from refimpl.runtime.jit import jit
from refimpl.runtime.threads import in_parallel


class _Sizes(NamedTuple):
    tokens: int
    heads: int
    kv_heads: int
    capacity: int
    epsilon: f32


class _Operands(NamedTuple):
    qkv: Reader
    origins: Array  # of each token's row
    runs: Runs  # of one head
    rotation: Array
    starts: Array
    counts: Array
    norm: Array  # without rows if there is none
    q: Writer
    cache: Writer


def build(problem: Problem[RotateAndCache]) -> Compute:
    (_, heads, tokens, size), (_, cached, capacity, _) = (each.shape for each in problem.outputs)
    sizes = _Sizes(tokens, heads, cached // 2, capacity, f32(problem.op.epsilon))
    origins, runs = groups_of(problem.inputs[0], [2])
    runs, no_norm = runs._replace(length=size, step=1), np.zeros((0, size), f32)

    def compute(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        q, cache = (each.buffer for each in outputs)
        if not problem.op.in_place:
            cache[:] = np.asarray(inputs[1]).reshape(-1)
        rotation, starts, counts, norm, *_ = (np.array(each, order="C") for each in (*inputs[2:], no_norm))
        given = _Operands(
            reader(inputs[0].buffer), origins, runs, rotation, starts, counts, norm, writer(q), writer(cache)
        )

        def part(start: int, stop: int) -> None:
            row, squares = np.empty((2, size), f32)
            _tokens(start, stop, sizes, given, row, squares)

        in_parallel(part, len(origins), 2 * (heads + cached) * size)

    return compute


@jit
def _tokens(start: int, stop: int, sizes: _Sizes, given: _Operands, row: Array, squares: Array) -> None:
    size, half = len(row), len(row) // 2
    for token in range(start, stop):
        batch, t = token // sizes.tokens, token % sizes.tokens
        position = given.starts[batch] + t
        is_kept = t < given.counts[batch] and 0 <= position < sizes.capacity
        for head in range(sizes.heads + 2 * sizes.kv_heads * is_kept):
            load(given.qkv, given.origins[token] + head * size, given.runs, row)
            if head < len(given.norm):
                normalize(row, given.norm[head], sizes.epsilon, squares)
            if head < sizes.heads + sizes.kv_heads:
                for i in range(half):
                    a, b = row[i], row[half + i]
                    cosine, sine = given.rotation[batch, t, i], given.rotation[batch, t, half + i]
                    row[i], row[half + i] = fma(a, cosine, -b * sine), fma(b, cosine, a * sine)
            if head < sizes.heads:
                store(given.q, ((batch * sizes.heads + head) * sizes.tokens + t) * size, given.runs, row)
            else:
                plane = batch * 2 * sizes.kv_heads + head - sizes.heads
                store(given.cache, (plane * sizes.capacity + position) * size, given.runs, row)
