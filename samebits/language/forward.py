"""One pass of the model over a fixed shape of tokens, as one recording."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from layouts.dtypes import NUMPY, Array
from samebits.language.cache import Cache
from samebits.language.decoder import Decoder
from samebits.language.sampling import Sampling, sample
from samebits.language.weights import Weights
from samebits.runtime.pool import Pool
from samebits.runtime.recorder import Recorder
from samebits.runtime.targets import Target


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
        self._target, self._ops, slots, recorder = target, target.ops, cache.slots, Recorder(target)
        zeros = self._ops.zeros
        self._tokens, self._states = zeros((slots, width), "i32"), zeros((slots,), "i64")
        self._starts, self._counts = zeros((slots,), "i32"), zeros((slots,), "i32")
        decoder = Decoder(recorder, weights, accumulate, cache, self._tokens, self._starts, self._counts)
        hidden = decoder.hidden(is_needed=sampling is not None)
        if sampling is not None:
            logits = decoder.logits(hidden)
            recorder.begin("sampling")
            tokens, logprobs = sample(recorder, logits, sampling, self._states, self._starts)
            self._logits, self._logprobs = zeros(logits.shape), zeros(logprobs.shape)
            recorder.store(logits, self._logits)
            recorder.store(logprobs, self._logprobs)
            recorder.store(recorder.elementwise("x0", recorder.reshape(tokens, (slots, width))), self._tokens)
            recorder.store(recorder.elementwise("x0", decoder.ends), self._starts)
        self._executable = recorder.executable(pool)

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

    def sampled(self) -> Callable[[], tuple[list[int], Array]]:
        """The function waits for each row's next token and its log-probability. The next run may start before that."""
        tokens, logprobs = self._target.fetch(self._tokens), self._target.fetch(self._logprobs)
        return lambda: (tokens().reshape(-1).tolist(), logprobs().reshape(-1))

    def logits(self) -> Array:
        """[slots * width, vocabulary]. The next run may overwrite them."""
        return np.asarray(self._logits)

    def _write(self, tensor: Any, values: Any) -> None:
        self._ops.elementwise("x0", np.asarray(values, NUMPY[tensor.dtype]), out=tensor)
