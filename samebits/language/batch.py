"""Sequences that take turns in the slots of a cache: each is prefilled alone, and all are decoded together."""

from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from layouts import ArgumentError
from layouts.dtypes import Array
from samebits.language.cache import Cache
from samebits.language.forward import ForwardPass
from samebits.language.sampling import Sampling, generator_state
from samebits.language.weights import Weights
from samebits.runtime.pool import Pool
from samebits.runtime.targets import Target

_PASSES_KEPT = 16
_NARROWEST_CHUNK = 8
_WIDEST_SCORED_CHUNK = 128  # each of its rows has logits, and several times as much for sampling


@dataclass
class Request:
    number: int
    prompt: list[int]
    max_tokens: int
    seed: int
    tokens: list[int] = field(default_factory=list)  # the new ones so far


class Decoded(NamedTuple):
    request: Request
    logprob: np.float32
    logits: Array | None  # valid until the next one is asked for
    is_last: bool


class Batch:
    """It serves one call at a time. No result depends on what an earlier call, even an interrupted one, left in it."""

    def __init__(self, target: Target, weights: Weights, accumulate: str, slots: int, capacity: int) -> None:
        self._target, self._weights, self._accumulate = target, weights, accumulate
        self._pool, self._cache = Pool(target), Cache(target.ops, weights, slots, capacity)
        # With a cache of its own, one recording of a prefill serves every slot.
        self._prefilled = self._cache if slots == 1 else Cache(target.ops, weights, 1, capacity)
        self._passes: LRUCache[object, ForwardPass] = LRUCache(_PASSES_KEPT)

    def decode(
        self, requests: Sequence[Request], sampling: Sampling, stop: Collection[int], chunk: int, with_logits: bool
    ) -> Iterator[Decoded]:
        """Appends to each request's tokens, and tells of each. A sequence that ends gives its slot to the next one."""
        step = self._pass(self._cache, 1, sampling)
        waiting, active = deque(requests), dict[int, Request]()
        while waiting or active:
            for slot in range(self._cache.slots):
                if waiting and slot not in active:
                    active[slot] = waiting.popleft()
                    self._prefill(active[slot].prompt[:-1], chunk)  # the step takes the last token
                    if self._prefilled is not self._cache:
                        self._cache.fill_slot(slot, self._prefilled)
            self._load(step, active)
            members = len(active)
            while len(active) == members:
                step.run()
                (tokens, logprobs), logits = step.sampled(), step.logits() if with_logits else None
                self._require_finite(logprobs[list(active)])
                for slot, request in list(active.items()):
                    request.tokens.append(tokens[slot])
                    if tokens[slot] in stop or len(request.tokens) == request.max_tokens:
                        del active[slot]
                    yield Decoded(request, logprobs[slot], None if logits is None else logits[slot], slot not in active)

    def score(
        self, tokens: Sequence[int], first: int, sampling: Sampling, seed: int, chunk: int
    ) -> Iterator[tuple[Array, int]]:
        """Prefills one sequence. From position `first` on it gives the logits, and the token that they lead to."""
        self._prefill(tokens[:first], chunk)
        for start, part, width in _chunks(tokens, first, min(chunk, _WIDEST_SCORED_CHUNK)):
            step = self._pass(self._prefilled, width, sampling)
            step.load([part], [start], [generator_state(seed)])
            step.run()
            chosen, logprobs = step.sampled()
            self._require_finite(logprobs[: len(part)])
            yield from zip(step.logits()[: len(part)], chosen, strict=False)

    def _prefill(self, tokens: Sequence[int], chunk: int) -> None:
        for start, part, width in _chunks(tokens, 0, chunk):
            step = self._pass(self._prefilled, width, None)
            step.load([part], [start], [0])
            step.run()

    def _load(self, step: ForwardPass, active: dict[int, Request]) -> None:
        slots = self._cache.slots
        tokens, starts, states = [list[int]() for _ in range(slots)], [0] * slots, [0] * slots
        for slot, request in active.items():
            tokens[slot] = (request.tokens or request.prompt)[-1:]
            starts[slot], states[slot] = len(request.prompt) + len(request.tokens) - 1, generator_state(request.seed)
        step.load(tokens, starts, states)

    def _pass(self, cache: Cache, width: int, sampling: Sampling | None) -> ForwardPass:
        key = cache, width, sampling
        if key not in self._passes:
            self._passes[key] = ForwardPass(self._target, self._pool, self._weights, self._accumulate, *key)
        return self._passes[key]

    def _require_finite(self, logprobs: Array) -> None:
        if np.isnan(logprobs).any():
            dtype = self._weights.dtype
            raise ArgumentError(f"the logits are not finite: a weight is not, or an activation overflows {dtype}")


def _chunks(tokens: Sequence[int], first: int, chunk: int) -> Iterator[tuple[int, Sequence[int], int]]:
    """Each part's position, tokens and padded width. Widths are powers of two, so that few recordings are needed."""
    for start in range(first, len(tokens), chunk):
        part = tokens[start : start + chunk]
        yield start, part, min(chunk, max(_NARROWEST_CHUNK, 1 << (len(part) - 1).bit_length()))
