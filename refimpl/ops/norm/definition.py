"""The definition of MVN, as plain loops. `mvn.py` computes the same bits faster."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from layouts.dtypes import BYTES, Array
from opspec.op import Problem
from opspec.ops.mvn import LANE_DEPTH, Mvn, lane_count
from refimpl.arithmetic.intrinsics import fma
from refimpl.arithmetic.scalars import f32
from refimpl.ops.epilogue import post_ops_and_store
from refimpl.runtime.jit import jit


class Moments(NamedTuple):
    """Of `size` elements: the mean is high + low, and m2 the sum of the squared distances from it."""

    size: f32
    high: f32
    low: f32
    m2: f32


def evaluate(problem: Problem[Mvn], inputs: Sequence[Array]) -> list[Array]:
    """Takes and gives logical values."""
    op, layout = problem.op, problem.inputs[0]
    kept, reduced = op.split_axes(layout.rank)
    ordered = inputs[0].transpose(*kept, *reduced).astype(f32, order="C")
    groups, length = ordered.reshape(-1, op.group_length(layout)), op.group_length(layout)
    rule = f32(op.eps), op.eps_mode == "inside_sqrt", op.normalize_variance
    _normalize(groups, layout.dtype in BYTES, lane_count(length), *rule, np.empty((length, 4), f32))
    return [post_ops_and_store(problem, ordered.transpose(np.argsort([*kept, *reduced])))]


def work(problem: Problem[Mvn]) -> int:
    """About how many scalar steps `evaluate` takes."""
    return 8 * problem.output.count


@jit
def _normalize(
    groups: Array, is_bytes: bool, lanes: int, eps: f32, inside_sqrt: bool, normalize_variance: bool, scratch: Array
) -> None:
    """In place."""
    for number in range(len(groups)):
        x = groups[number]
        _, high, low, m2 = _byte_moments(x) if is_bytes else _float_moments(x, lanes, scratch)
        variance = m2 / f32(len(x))
        divisor = np.sqrt(variance + eps) if inside_sqrt else np.sqrt(variance) + eps
        r = f32(1) if not normalize_variance else f32(0) if divisor == 0 else f32(1) / divisor
        for i in range(len(x)):
            x[i] = fma(x[i] - high, r, -low * r)


@jit
def _byte_moments(x: Array) -> Moments:
    n, total, squares = len(x), 0, 0
    for value in x:
        total += int(value)
    high = (2 * total + n) // (2 * n)
    for value in x:
        squares += (int(value) - high) ** 2
    rest = f32(total - n * high)
    low = rest / f32(n)
    return Moments(f32(n), f32(high), low, fma(-low, rest, f32(squares)))


@jit
def _float_moments(x: Array, lanes: int, tree: Array) -> Moments:
    """Each lane of each segment is a leaf. Neighbours merge level by level, and an odd last node moves up as it is."""
    nodes = 0
    for segment in range(0, len(x), lanes * LANE_DEPTH):
        for first in range(segment, min(segment + lanes, len(x))):
            _put(tree[nodes], _lane(x[first : segment + lanes * LANE_DEPTH : lanes]))
            nodes += 1
    while nodes > 1:
        for left in range(0, nodes, 2):
            a = _get(tree[left])
            _put(tree[left // 2], _merged(a, _get(tree[left + 1])) if left + 1 < nodes else a)
        nodes = (nodes + 1) // 2
    return _get(tree[0])


@jit
def _lane(x: Array) -> Moments:
    """Welford's method, on the distances from the first element."""
    mean = m2 = f32(0)
    for k in range(len(x)):
        d = x[k] - x[0]
        e = d - mean
        mean = fma(e, f32(1) / f32(k + 1), mean)
        m2 = fma(e, d - mean, m2)
    high, low = _split(x[0], mean)
    return Moments(f32(len(x)), high, low, m2)


@jit
def _merged(a: Moments, b: Moments) -> Moments:
    size = a.size + b.size
    w, d = b.size / size, (b.high - a.high) + (b.low - a.low)
    high, low = _split(a.high, fma(d, w, a.low))
    return Moments(size, high, low, fma(d * d, a.size * w, a.m2 + b.m2))


@jit
def _split(a: f32, b: f32) -> tuple[f32, f32]:
    return a + b, b - ((a + b) - a)


@jit
def _get(node: Array) -> Moments:
    return Moments(node[0], node[1], node[2], node[3])


@jit
def _put(node: Array, moments: Moments) -> None:
    node[0], node[1], node[2], node[3] = moments
