"""From logits to a token, on the backend. Receipts depend on this rule, so it is frozen.

A candidate weighs rint(2^32 exp((logit - greatest) / temperature)). Weights are integers, so their sums have no order.
Candidates are the `top_k` best, best first; all of them, best first, with only `top_p`; and otherwise all by token id.
`top_p` keeps the shortest run of them whose sum, in f32, is at least `top_p` times the total. The token is the first
whose running sum exceeds the draw modulo the kept sum. The draw for position n is the low 63 bits of output n + 1 of a
SplitMix64 generator, whose state starts as the first output of one that starts at the seed.
"""

from dataclasses import dataclass
from typing import Any

from layouts import ArgumentError
from layouts.arguments import integer
from opspec.checks import finite_f32
from samebits.ir.steps import Value
from samebits.lowering.cumulative import cumulative_sum
from samebits.lowering.tracer import Tracer

_GAMMA = 0x9E3779B97F4A7C15
_MIXING = (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)  # z = (z ^ z >> shift) * factor


@dataclass(frozen=True)
class Sampling:
    temperature: float = 0.0
    top_k: int | None = None
    top_p: float | None = None

    def __post_init__(self) -> None:
        if finite_f32(self.temperature, "temperature") < 0:
            raise ArgumentError(f"temperature must be at least 0, not {self.temperature}")
        if self.top_p is not None and not 0 < finite_f32(self.top_p, "top_p") <= 1:
            raise ArgumentError(f"top_p must be above 0 and at most 1, not {self.top_p}")
        vars(self).update(
            temperature=float(self.temperature),
            top_k=None if self.top_k is None else integer(self.top_k, "top_k", 1),
            top_p=None if self.top_p is None else float(self.top_p),
        )


def checked_seed(seed: Any) -> int:
    if integer(seed, "seed", 0) >> 64:
        raise ArgumentError("seed must be below 2^64")
    return int(seed)


def generator_state(seed: int) -> int:
    """As an i64. Mixing keeps the streams of related seeds apart."""
    z = (seed + _GAMMA) % 2**64
    for shift, factor in _MIXING:
        z = (z ^ z >> shift) * factor % 2**64
    return _signed(z)


def sample(ops: Tracer, logits: Value, sampling: Sampling, states: Any, starts: Any) -> tuple[Value, Value]:
    """The next token and its log-probability, both [B T, 1], for logits [B T, V] from positions `starts` [B] on."""
    greatest, tokens = ops.topk(logits, 1)
    if finite_f32(sampling.temperature, "temperature"):
        tokens = _drawn(ops, logits, greatest, sampling, _draws(ops, states, starts, logits.shape[0]))
    total = ops.reduce(ops.elementwise("exp(x0 - x1)", logits, greatest), "sum", 1, keepdims=True)
    return tokens, ops.elementwise("x0[i0, x1] - x2 - log(x3)", logits, tokens, greatest, total)


def _drawn(ops: Tracer, logits: Value, greatest: Value, sampling: Sampling, draws: Value) -> Value:
    vocabulary, ids = logits.shape[1], None
    count, top_p = min(sampling.top_k or vocabulary, vocabulary), finite_f32(sampling.top_p or 1, "top_p")
    if count < vocabulary or top_p < 1:
        logits, ids = ops.topk(logits, count)
    weight = f"rint(exp((x0 - x1) / {finite_f32(sampling.temperature, 'temperature')!r}) * {2.0**32!r})"
    sums = cumulative_sum(ops, ops.elementwise(weight, logits, greatest, dtype="i64"), 1)
    kept = ops.view(sums, 1, count - 1, count)
    if top_p < 1:
        enough = ops.elementwise(f"where(x0 >= {top_p!r} * x1, x0, x1)", sums, kept, dtype="i64")
        kept = ops.reduce(enough, "min", 1, keepdims=True)
    point = ops.elementwise("x0 % x1", draws, kept, dtype="i64")
    beyond = ops.elementwise(f"where(x0 > x1, i1, {count - 1})", sums, point, dtype="i32")
    first = ops.reduce(beyond, "min", 1, keepdims=True)
    return first if ids is None else ops.gather(ids, first, axis=1, elements=True)


def _draws(ops: Tracer, states: Any, starts: Any, rows: int) -> Value:
    width = rows // states.shape[0]
    # The token that row t gives stands at position start + t + 1.
    steps = [f"b = i0 // {width}; z = x0[b] + (x1[b] + i0 % {width} + 2) * {_signed(_GAMMA)}"]
    steps += [f"z = (z ^ (z // {2**n} & {2 ** (64 - n) - 1})) * {_signed(factor)}" for n, factor in _MIXING]
    return ops.elementwise("; ".join([*steps, f"z & {2**63 - 1}"]), states, starts, shape=(rows, 1), dtype="i64")


def _signed(word: int) -> int:
    return word - (word >> 63 << 64)
