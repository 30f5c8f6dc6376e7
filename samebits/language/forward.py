"""One pass of the model over a fixed shape of tokens, as one recording."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from layouts.dtypes import NUMPY, Array
from samebits.language.cache import Cache
from samebits.language.decoder import Decoder
from samebits.language.sampling import Sampling, sample
from samebits.language.weights import Weights
from samebits.runtime.executable import Executable
from samebits.runtime.pool import Pool
from samebits.runtime.recorder import Recorder
from samebits.runtime.targets import Target

_FEWEST_STREAMED_ROWS = 1024  # with these, kernels take longer than their launches


class ForwardPass:
    """Takes `width` tokens for each slot of a cache. Without `sampling` it only fills the cache.

    With it, a run leaves each token's successor in its place and moves the positions on. So at a width of 1 the next
    run decodes the next token, with nothing from the host.
    """

    def __init__(
        self,
        target: Target,
        pool: Pool,
        weights: Weights,
        accumulate: str,
        cache: Cache,
        width: int,
        sampling: Sampling | None,
    ) -> None:
        self._target, self._pool, self._cache, self._sampling = target, pool, cache, sampling
        self._weights, self._accumulate, zeros, slots = weights, accumulate, target.ops.zeros, cache.slots
        self._tokens, self._states = zeros((slots, width), "i32"), zeros((slots,), "i64")
        self._starts, self._counts = zeros((slots,), "i32"), zeros((slots,), "i32")
        if sampling is not None:
            self._logits, self._logprobs = zeros((slots * width, weights.config.vocabulary)), zeros((slots * width, 1))
        self._executable = self._recorded(resumes=False)

    def load(self, tokens: Sequence[Sequence[int]], starts: Sequence[int], states: Sequence[int]) -> None:
        """For each slot: up to `width` tokens, the position of the first, and its generator's state."""
        padded = np.zeros(self._tokens.shape, np.int32)
        for row, own in zip(padded, tokens, strict=True):
            row[: len(own)] = own
        self._write(self._tokens, padded)
        self._write(self._starts, starts)
        self._write(self._counts, list(map(len, tokens)))
        self._write(self._states, states)

    def run(self) -> None:
        self._executable.run({})

    def resume(self) -> None:
        """`run` at a width of 1, for the tokens that the cache was last filled with: just the last layer is left."""
        self._resumption.run({})

    def sampled(self) -> Callable[[], tuple[list[int], Array]]:
        """The function waits for each row's next token and its log-probability. The next run may start before that."""
        tokens, logprobs = self._target.fetch(self._tokens), self._target.fetch(self._logprobs)
        return lambda: (tokens().reshape(-1).tolist(), logprobs().reshape(-1))

    def logits(self) -> Array:
        """[slots * width, vocabulary]. The next run may overwrite them."""
        return np.asarray(self._logits)

    @cached_property
    def _resumption(self) -> Executable:
        return self._recorded(resumes=True)

    def _recorded(self, resumes: bool) -> Executable:
        recorder, cache = Recorder(self._target), self._cache
        decoder = Decoder(recorder, self._weights, self._accumulate, cache, self._tokens, self._starts, self._counts)
        if self._sampling is None:
            recorder.store(decoder.fill_cache(), cache.last_hidden)
            return recorder.executable(self._pool, is_streamed=self._tokens.layout.count >= _FEWEST_STREAMED_ROWS)
        logits = decoder.logits(decoder.last_layer(cache.last_hidden) if resumes else decoder.hidden())
        recorder.begin("sampling")
        tokens, logprobs = sample(recorder, logits, self._sampling, self._states, self._starts)
        recorder.store(logits, self._logits)
        recorder.store(logprobs, self._logprobs)
        recorder.store(tokens, self._target.ops.reshape(self._tokens, tokens.shape))
        recorder.store(recorder.elementwise("x0", decoder.ends), self._starts)
        return recorder.executable(self._pool)

    def _write(self, tensor: Any, values: Any) -> None:
        self._target.write(tensor, np.asarray(values, NUMPY[tensor.dtype]))
