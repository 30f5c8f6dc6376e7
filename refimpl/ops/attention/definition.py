"""The definition of attention, as plain loops. `attention.py` computes the same bits faster.

The numbers in comments are those of the rule in `opspec.ops.attention.Attention`.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from layouts.dtypes import Array
from opspec.op import Problem
from opspec.ops.attention import BLOCK, HEADROOM, SPAN, Attention
from refimpl.arithmetic.intrinsics import bits_of, float_of, fma
from refimpl.arithmetic.scalars import f32, from_bf16, from_f16, to_bf16, to_f16
from refimpl.arithmetic.sums import STEP, Rule, add_step, in_whole_steps
from refimpl.ops.epilogue import finish
from refimpl.runtime.jit import jit

LEAST_LEVEL = np.finfo(f32).min
UNSEEN = f32(-np.inf)
F32, F16, BF16 = range(3)  # what the weights are rounded to


def weight_type(op: Attention, dtype: str) -> int:
    return F32 if op.accumulate == "fma" else F16 if dtype == "f16" else BF16


def seen_keys(op: Attention, shape: Sequence[int], keys: int, given: Mapping[str, Array]) -> Array:
    """[B, T, 2]: the first key that a query may see, and the end of those. `shape` is that of q."""
    batch, _, queries, _ = shape
    ranges = np.empty((batch, queries, 2), np.int64)
    lengths = np.array(given.get("lengths", [keys] * batch), np.int64)
    counts = np.array(given.get("query_lengths", [queries] * batch), np.int64)
    _find_ranges(lengths, counts, keys, op.causal, op.reach, op.align == "end", ranges)
    return ranges


def evaluate(problem: Problem[Attention], inputs: Sequence[Array]) -> list[Array]:
    """Takes and gives logical values."""
    op, dtype = problem.op, problem.inputs[0].dtype
    given = dict(zip(op.roles, inputs, strict=True))
    (batch, heads, queries, depth), (_, key_heads, keys, width) = given["q"].shape, given["v"].shape
    mask = given.get("mask", np.zeros((), f32))
    mask = np.where(mask, f32(0), UNSEEN) if mask.dtype == np.uint8 else mask.astype(f32)
    mask = np.broadcast_to(mask, (batch, heads, queries, keys))
    ranges, filled = seen_keys(op, given["q"].shape, keys, given), keys + -keys % SPAN
    q, k = in_whole_steps(given["q"]), in_whole_steps(given["k"])
    rule, rounding = Rule.of(dtype, op.accumulate), weight_type(op, dtype)

    y = np.empty(problem.output.shape, f32)
    for b, h, t in np.ndindex(batch, heads, queries):
        g, own_mask = h // (heads // key_heads), np.full(filled, UNSEEN)
        own_mask[slice(*ranges[b, t])] = mask[b, h, t, slice(*ranges[b, t])]
        scores, columns = np.empty(filled, f32), np.ones((width + 1, filled), f32)
        _scores(rule, q[b, h, t], k[b, g], op.base_2_scale(depth), own_mask, scores)
        columns[:width, :keys] = given["v"][b, g].T
        columns[:, own_mask == UNSEEN] = 0
        sums, totals = np.empty(width + 1, f32), np.zeros(width + 1, f32)
        _add_spans(rule, rounding, scores, columns, np.empty(BLOCK, f32), sums, totals)
        _normalize(totals, y[b, h, t])
        if not np.all(scores < np.inf):
            y[b, h, t] = np.nan
    return [finish(problem, y, None)]


def work(problem: Problem[Attention]) -> int:
    """About how many products `evaluate` takes. Each query also costs a few calls of NumPy."""
    q, k, v = problem.inputs[:3]
    return q.count // q.shape[3] * ((k.shape[2] + SPAN) * (q.shape[3] + v.shape[3] + 2 * STEP) + 20_000)


@jit
def _find_ranges(
    lengths: Array, counts: Array, keys: int, causal: bool, window: int, aligns_at_end: bool, ranges: Array
) -> None:
    for b, t in np.ndindex(ranges.shape[:2]):
        length, count = min(max(int(lengths[b]), 0), keys), min(max(int(counts[b]), 0), len(ranges[b]))
        position = length - count + t if aligns_at_end else t
        end = 0 if t >= count else min(max(position + 1, 0), length) if causal else length
        ranges[b, t, 0], ranges[b, t, 1] = min(max(position - window + 1, 0), end), end


@jit
def _scores(rule: Rule, q: Array, k: Array, scale: f32, mask: Array, scores: Array) -> None:
    for j in range(len(scores)):
        product = 0.0
        if mask[j] != UNSEEN:
            for d in range(0, len(q), STEP):
                product = add_step(rule, product, q[d : d + STEP], k[j, d : d + STEP])
        scores[j] = score(f32(product), scale, mask[j])


@jit
def _add_spans(
    rule: Rule, rounding: int, scores: Array, columns: Array, weights: Array, sums: Array, totals: Array
) -> None:
    total_level = LEAST_LEVEL
    for span in range(0, len(scores), SPAN):
        # 2. A span starts afresh.
        level = LEAST_LEVEL
        sums[:] = 0
        for block in range(span, span + SPAN, BLOCK):
            # 3. The level rises if it must.
            greatest = UNSEEN
            for j in range(block, block + BLOCK):
                greatest = max(greatest, scores[j])
            before, level = level, level_for(greatest, level)
            # 4 and 5. The sums go on.
            for j in range(BLOCK):
                weights[j] = weight(rounding, level, scores[block + j])
            for column in range(len(sums)):
                c = float(sums[column] * drop(level - before))
                for j in range(0, BLOCK, STEP):
                    c = add_step(rule, c, weights[j : j + STEP], columns[column, block + j : block + j + STEP])
                sums[column] = c
        # 6. The span joins the totals.
        before, total_level = total_level, max(total_level, level)
        for column in range(len(sums)):
            totals[column] = fma(sums[column], drop(total_level - level), totals[column] * drop(total_level - before))


@jit
def _normalize(totals: Array, y: Array) -> None:
    for column in range(len(y)):
        y[column] = normalized(totals[column], totals[-1])


@jit
def score(product: f32, scale: f32, mask: f32) -> f32:
    """1. `mask` is 0 for a key that is just seen, and -inf for one that is not."""
    bounded = f32(-(2.0**127)) if mask < f32(-(2.0**127)) else mask
    return UNSEEN if mask == UNSEEN else fma(product, scale, bounded * f32(1.4426950408889634))


@jit
def level_for(greatest: f32, level: f32) -> f32:
    return f32(np.ceil(greatest)) + f32(HEADROOM) if greatest > level else level


@jit
def drop(rise: f32) -> f32:
    return float_of((127 - np.int32(rise if rise < f32(127) else f32(127))) << 23)


@jit
def weight(rounding: int, level: f32, x: f32) -> f32:
    """4. The polynomials are within 1.6e-8 and 1.1e-4 of 2^f, and are 1 at 0: so a score of -inf weighs exactly 0."""
    below = level - x if level - x < f32(128) else f32(128)
    n = np.rint(below)
    f = n - below
    if rounding == F32:
        p = fma(fma(fma(f32(0.0001535336), f, f32(0.0013398874)), f, f32(0.009618437)), f, f32(0.055503324))
        p = fma(fma(fma(p, f, f32(0.24022648)), f, f32(0.6931472)), f, f32(1))
    else:
        p = fma(fma(fma(f32(0.055008948), f, f32(0.24221095)), f, f32(0.6932829)), f, f32(1))
    exact = float_of(bits_of(p * f32(2**15 if rounding == F16 else 2)) - (np.int32(n) << 23))
    return exact if rounding == F32 else from_f16(to_f16(exact)) if rounding == F16 else from_bf16(to_bf16(exact))


@jit
def normalized(total: f32, weights: f32) -> f32:
    """7. The last term is +0, or NaN for a total that is not finite."""
    return total * (f32(0) if weights == 0 else f32(1) / weights) + (total - total)
