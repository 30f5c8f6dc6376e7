"""Sequences that take turns in the slots of a cache: they are prefilled as they join, and all are decoded together."""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from layouts import ArgumentError
from layouts.dtypes import Array
from samebits.language.cache import Cache
from samebits.language.chunks import Chunks
from samebits.language.forward import ForwardPass
from samebits.language.sampling import Sampling, generator_state
from samebits.language.weights import Weights
from samebits.runtime.pool import Pool
from samebits.runtime.targets import Target

_PASSES_KEPT = 24
_WIDEST_SCORED_CHUNK = 128  # each of its rows has logits, and several times as much for sampling
_GPU_PASS_COST, _CPU_PASS_COST = 256, 8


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

    def __init__(
        self, target: Target, weights: Weights, accumulate: str, slots: int, capacity: int, chunk: int
    ) -> None:
        self._target, self._weights, self._accumulate = target, weights, accumulate
        self._chunks = Chunks(chunk, _GPU_PASS_COST if target.is_gpu else _CPU_PASS_COST)
        self._pool, self._cache = Pool(target), Cache(target.ops, weights, slots, capacity)
        # With a cache of its own, one recording of a prefill serves every slot.
        self._prefilled = self._cache if slots == 1 else Cache(target.ops, weights, 1, capacity)
        self._passes: LRUCache[object, ForwardPass] = LRUCache(_PASSES_KEPT)

    def decode(
        self, requests: Sequence[Request], sampling: Sampling, stop: Collection[int], with_logits: bool
    ) -> Iterator[Decoded]:
        """Appends to each request's tokens, and tells of each. A sequence that ends gives its slot to the next one."""
        step = self._pass(self._cache, 1, sampling)
        waiting, active = deque(requests), dict[int, Request]()
        # A device starts on a step while the host reads the one before it. Logits are too large to be kept for that.
        most_started = 2 if self._target.is_asynchronous and not with_logits else 1
        while waiting or active:
            free = [slot for slot in range(self._cache.slots) if slot not in active]
            joining = {slot: waiting.popleft() for slot in free[: len(waiting)]}
            # The step takes the last token, unless a lone sequence's prefill has carried it to the last layer.
            resumes = self._cache.slots == 1 and self._chunks.has_room_for_last(len(joining[0].prompt))
            prompts = {slot: each.prompt if resumes else each.prompt[:-1] for slot, each in joining.items()}
            self._fill_slots({slot: prompt for slot, prompt in prompts.items() if prompt})
            active |= joining
            self._load(step, active)
            members, started = len(active), deque[Callable[[], tuple[list[int], Array]]]()
            while len(active) == members or (active and started):
                left = min(request.max_tokens - len(request.tokens) for request in active.values())
                while len(active) == members and len(started) < min(most_started, left):
                    (step.resume if resumes else step.run)()
                    resumes = False
                    started.append(step.sampled())
                (tokens, logprobs), logits = started.popleft()(), step.logits() if with_logits else None
                self._require_finite(logprobs[list(active)])
                for slot, request in list(active.items()):
                    request.tokens.append(tokens[slot])
                    if tokens[slot] in stop or len(request.tokens) == request.max_tokens:
                        del active[slot]
                    yield Decoded(request, logprobs[slot], None if logits is None else logits[slot], slot not in active)

    def score(self, tokens: Sequence[int], first: int, sampling: Sampling, seed: int) -> Iterator[tuple[Array, int]]:
        """Prefills one sequence. From position `first` on it gives the logits, and the token that they lead to."""
        self._prefill(self._prefilled, [tokens[:first]])
        chunks = self._chunks._replace(most_rows=min(self._chunks.most_rows, _WIDEST_SCORED_CHUNK))
        for start, width in chunks.cut(first, len(tokens)):
            step, part = self._pass(self._prefilled, width, sampling), tokens[start : start + width]
            step.load([part], [start], [generator_state(seed)])
            step.run()
            chosen, logprobs = step.sampled()()
            self._require_finite(logprobs[: len(part)])
            yield from zip(step.logits()[: len(part)], chosen, strict=False)

    def _fill_slots(self, prompts: dict[int, list[int]]) -> None:
        slots = self._cache.slots
        together = self._chunks.together({slot: len(prompt) for slot, prompt in prompts.items()}, slots)
        self._prefill(self._cache, [prompts[slot] if slot in together else [] for slot in range(slots)])
        for slot in prompts.keys() - together:
            self._prefill(self._prefilled, [prompts[slot]])
            if self._prefilled is not self._cache:
                self._cache.fill_slot(slot, self._prefilled, len(prompts[slot]))

    def _prefill(self, cache: Cache, sequences: Sequence[Sequence[int]]) -> None:
        for start, width in self._chunks.cut(0, max(map(len, sequences)), cache.slots):
            step, parts = self._pass(cache, width, None), [each[start : start + width] for each in sequences]
            step.load(parts, [start if part else 0 for part in parts], [0] * cache.slots)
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
