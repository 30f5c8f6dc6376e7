"""A language model whose logits, tokens and log-probabilities have the same bits in any batch and on any device."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from layouts import ArgumentError, ArgumentTypeError
from layouts.arguments import integer, integers, is_sequence
from layouts.dtypes import Array
from opspec import Ops
from opspec.checks import flag, one_of
from opspec.ops.matmul import PRODUCT_MODES
from samebits.language.batch import Batch, Decoded, Request
from samebits.language.cache import slots_that_fit
from samebits.language.checkpoint import Checkpoint, Tensors
from samebits.language.config import parse_config
from samebits.language.continuation import Continuation
from samebits.language.documents import read_object
from samebits.language.receipts import Receipt, Verdict, logits_digest
from samebits.language.sampling import Sampling, checked_seed
from samebits.language.text import Text
from samebits.language.weights import COMPRESSIONS, Weights
from samebits.runtime import backends
from samebits.runtime.pickling import LoadedAgain
from samebits.runtime.targets import target_of

Prompt = str | Sequence[int] | Array | Sequence[Mapping[str, Any]]

_CAPACITY_STEP = 128  # so that calls of about one length share a cache and its recordings


@dataclass(frozen=True, eq=False)
class Completion:
    """Of the new tokens only. A stop token is the last of `tokens`, and no part of `text`."""

    text: str | None  # None without a tokenizer
    tokens: list[int]
    logprobs: Array  # f32, before temperature
    receipt: Receipt | None


class Token(NamedTuple):
    prompt: int  # its number among the prompts
    token: int
    logprob: np.float32
    text: str  # what this token completes, which may be nothing
    completion: Completion | None  # with a sequence's last token


class LanguageModel(LoadedAgain):
    """Loads a Hugging Face id or folder. `batch_size` and `prefill_chunk` trade memory for speed, and change no bit."""

    def __init__(
        self,
        model: str | os.PathLike[str],
        backend: str | Ops = "auto",
        accumulate: str = "fma",
        weights: str | None = None,
        *,
        revision: str | None = None,
        batch_size: int = 32,
        prefill_chunk: int = 4096,
    ) -> None:
        self._accumulate = one_of(accumulate, PRODUCT_MODES, "accumulate")
        weights = "i8" if weights is None and accumulate == "int8" else weights
        self._compression = None if weights is None else one_of(weights, COMPRESSIONS, "weights")
        self._batch_size, self._chunk = integer(batch_size, "batch_size", 1), integer(prefill_chunk, "prefill_chunk", 1)
        self.backend, self._checkpoint = backends.backend(backend), Checkpoint(model, revision)
        document = read_object(path := self._checkpoint.folder / "config.json")
        try:
            self.config = parse_config(document)
        except (ArgumentError, ArgumentTypeError) as error:
            raise ArgumentError(f"{path}: {error}") from None
        self._text, self._target = Text(self._checkpoint), target_of(self.backend)
        self._weights = self._load_weights()
        self._idle: dict[tuple[int, int], Batch] = {}  # the last call's, by slots and capacity
        self._source = (model if self._checkpoint.revision else Path(model).absolute()), backend

    def __repr__(self) -> str:
        return f"<LanguageModel {self._checkpoint.name!r} on {self.backend.name}>"

    def _loader(self) -> Callable[[], Self]:
        kind, arguments = type(self), (*self._source, self._accumulate, self._compression)
        name, revision, batch, chunk = self._checkpoint.name, self._checkpoint.revision, self._batch_size, self._chunk

        def load() -> Any:
            model = kind(*arguments, revision=revision, batch_size=batch, prefill_chunk=chunk)
            model._checkpoint.name = name  # receipts name the folder as it was given
            return model

        return load

    def encode(self, prompt: Prompt) -> list[int]:
        """The token ids of text, of a list of messages under the chat template, or of token ids."""
        if isinstance(prompt, str):
            tokens = self._text.encode(prompt)
        elif not is_sequence(prompt):
            raise ArgumentTypeError(
                f"a prompt is text, or a list of token ids or messages, not {type(prompt).__name__}"
            )
        elif len(prompt) and isinstance(prompt[0], Mapping):
            tokens = self._text.encode_chat(prompt)  # type: ignore[arg-type]
        else:
            is_checked = set(map(type, prompt)) == {int}  # one by one, it would take a tenth of a small model's prefill
            tokens = list(prompt if is_checked else integers(prompt, "a token id"))  # type: ignore[arg-type]
        if not tokens:
            raise ArgumentError("the prompt is empty; give at least one token")
        self._require_known(tokens)
        return tokens

    def logits(self, token_ids: Prompt) -> Array:
        """f32 [tokens, vocabulary]. Row t scores the token that follows token t."""
        tokens = self.encode(token_ids)
        self._require_context(len(tokens), 0)
        with self._batch(1, len(tokens)) as batch:
            logits = np.empty((len(tokens), self.config.vocabulary), np.float32)
            for position, (row, _) in enumerate(batch.score(tokens, 0, Sampling(), 0)):
                logits[position] = row
        return logits

    def generate(self, prompts: Sequence[Prompt], **settings: Any) -> list[Completion]:
        """One completion for each prompt. The settings are those of `stream`."""
        done = {each.prompt: each.completion for each in self.stream(prompts, **settings) if each.completion}
        return [done[number] for number in range(len(done))]

    def stream(
        self,
        prompts: Sequence[Prompt],
        *,
        max_tokens: int | Sequence[int] = 64,
        temperature: float = 0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | Sequence[int] = 0,
        stop_tokens: Sequence[int] | None = None,
        receipts: bool = False,
    ) -> Iterator[Token]:
        """Each new token as it is decoded. `max_tokens` and `seed` are one number, or one for each prompt."""
        if not is_sequence(prompts):
            raise ArgumentTypeError(f"prompts must be a list, not {type(prompts).__name__}; give [prompt] for one")
        sampling, receipts = Sampling(temperature, top_k, top_p), flag(receipts, "receipts")
        stop = list(self._text.stop_tokens if stop_tokens is None else integers(stop_tokens, "stop_tokens", 0))
        if stop_tokens is not None and stop:
            self._require_known(stop, "stop token")
        limits, seeds = _for_each(max_tokens, len(prompts), "max_tokens"), _for_each(seed, len(prompts), "seed")
        requests = []
        for number, prompt in enumerate(prompts):
            limit, own_seed = integer(limits[number], "max_tokens", 1), checked_seed(seeds[number])
            try:
                requests.append(Request(number, self.encode(prompt), limit, own_seed))
                self._require_context(len(requests[-1].prompt), limit)
            except (ArgumentError, ArgumentTypeError) as error:
                raise type(error)(f"prompt {number}: {error}" if len(prompts) > 1 else str(error)) from None
        return self._stream(requests, sampling, stop, receipts) if requests else iter(())

    def verify(self, receipt: Receipt | str | os.PathLike[str]) -> Verdict:
        """Computes a receipt's answer again, in one prefill. The model must be loaded with the receipt's settings."""
        receipt = receipt if isinstance(receipt, Receipt) else Receipt.load(receipt)
        if (receipt.weights, receipt.accumulate) != (self._compression, self._accumulate):
            raise ArgumentError(f"load the model with weights={receipt.weights!r}, accumulate={receipt.accumulate!r}")
        if receipt.weights_sha256 != self._weights.sha256:
            return Verdict(f"the weights differ: their hash is {self._weights.sha256}, not {receipt.weights_sha256}")
        prompt, tokens, stop = self.encode(receipt.prompt), receipt.tokens, set(receipt.stop_tokens)
        self._require_context(len(prompt), len(tokens))
        # An id that the model lacks differs from the one that it gives, before anything that follows from it is read.
        given = prompt + [token if 0 <= token < self.config.vocabulary else 0 for token in tokens[:-1]]
        with self._batch(1, len(given)) as batch:
            scored = batch.score(given, len(prompt) - 1, receipt.sampling, receipt.seed)
            for n, (logits, token) in enumerate(scored):
                if n == receipt.max_tokens or (n and tokens[n - 1] in stop):
                    return Verdict(f"token {n} differs: the answer ends before it", n)
                if logits_digest(logits) != receipt.logits_sha256[n]:
                    return Verdict(f"token {n} differs: these weights and settings give other logits for it", n)
                if token != tokens[n]:
                    return Verdict(f"token {n} differs: the model gives {token}, and the receipt has {tokens[n]}", n)
        if len(tokens) < receipt.max_tokens and tokens[-1] not in stop:
            return Verdict(f"token {len(tokens)} differs: the answer goes on, and the receipt ends", len(tokens))
        answer = self._text.decode_answer(prompt, [token for token in tokens if token not in stop])
        for name, text in (("prompt_text", self._text.decode_prompt(prompt)), ("text", answer)):
            if getattr(receipt, name) not in (None, text):
                if text is None:
                    raise ArgumentError(f"the receipt's {name} cannot be checked: the model has no tokenizer.json")
                return Verdict(f"the {name} differs: it is not what the receipt's tokens decode to")
        return Verdict()

    def _load_weights(self) -> Weights:
        return Weights(Tensors(self._checkpoint), self.config, self.backend, self._compression)

    def _stream(self, requests: list[Request], sampling: Sampling, stop: list[int], receipts: bool) -> Iterator[Token]:
        answers: dict[int, _Answer] = {}
        with self._batch(len(requests), max(len(each.prompt) + each.max_tokens - 1 for each in requests)) as batch:
            for decoded in batch.decode(requests, sampling, stop, receipts):
                request, token, completion = decoded.request, decoded.request.tokens[-1], None
                if request.number not in answers:
                    answers[request.number] = _Answer(self._text.continuation(request.prompt), stop)
                piece = answers[request.number].add(decoded)
                if decoded.is_last:
                    completion = self._completion(request, answers.pop(request.number), sampling, stop)
                yield Token(request.number, token, decoded.logprob, piece, completion)

    def _completion(self, request: Request, answer: "_Answer", sampling: Sampling, stop: list[int]) -> Completion:
        text, receipt = answer.text(), None
        if answer.digests:
            receipt = Receipt(
                model=self._checkpoint.name,
                revision=self._checkpoint.revision,
                weights_sha256=self._weights.sha256,
                weights=self._compression,
                accumulate=self._accumulate,
                seed=request.seed,
                max_tokens=request.max_tokens,
                stop_tokens=list(stop),
                prompt=request.prompt,
                tokens=list(request.tokens),
                logits_sha256=answer.digests,
                **asdict(sampling),
                prompt_text=self._text.decode_prompt(request.prompt),
                text=text,
            )
        return Completion(text, request.tokens, np.array(answer.logprobs, np.float32), receipt)

    @contextmanager
    def _batch(self, sequences: int, length: int) -> Iterator[Batch]:
        """A call has its batch to itself, so threads and unfinished streams never meet. One that fails drops it."""
        key = min(sequences, self._batch_size), length + -length % _CAPACITY_STEP
        batch = self._idle.pop(key, None)
        if batch is None:
            self._idle = {}
            slots = slots_that_fit(self.backend, self._weights, *key)
            batch = Batch(self._target, self._weights, self._accumulate, slots, key[1], self._chunk)
        yield batch
        self._idle = {key: batch}

    def _require_known(self, tokens: list[int], kind: str = "token id") -> None:
        if min(tokens) >= 0 and max(tokens) < self.config.vocabulary:
            return
        for position, token in enumerate(tokens):
            if not 0 <= token < self.config.vocabulary:
                last = self.config.vocabulary - 1
                raise ArgumentError(f"{kind} {token} at position {position} is out of range; give 0 to {last}")

    def _require_context(self, given: int, new: int) -> None:
        if given + new > self.config.context:
            asked = f"{given} tokens and {new} new ones" if new else f"{given} tokens"
            raise ArgumentError(f"{asked} are more than the model's context of {self.config.context}; give fewer")


class _Answer:
    """What is known of one sequence while it is decoded."""

    def __init__(self, continuation: Continuation | None, stop: list[int]) -> None:
        self._continuation, self._stop, self._pieces = continuation, stop, list[str]()
        self.logprobs: list[np.float32] = []
        self.digests: list[str] = []

    def add(self, decoded: Decoded) -> str:
        self.logprobs.append(decoded.logprob)
        if decoded.logits is not None:
            self.digests.append(logits_digest(decoded.logits))
        if self._continuation is None:
            return ""
        token = decoded.request.tokens[-1]
        piece = "" if token in self._stop else self._continuation.add(token)
        self._pieces.append(piece + self._continuation.flush() if decoded.is_last else piece)
        return self._pieces[-1]

    def text(self) -> str | None:
        return None if self._continuation is None else "".join(self._pieces)


def _for_each(value: Any, count: int, argument: str) -> Sequence[Any]:
    if is_sequence(value) and len(value) != count:
        raise ArgumentError(f"{argument} has {len(value)} numbers; give one, or one for each of the {count} prompts")
    return value if is_sequence(value) else [value] * count
