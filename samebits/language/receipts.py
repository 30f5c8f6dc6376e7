"""A receipt: all that it takes to compute an answer again, and to tell whether it is the same. It holds only data."""

import hashlib
import json
import os
import re
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from layouts import ArgumentError, ArgumentTypeError
from layouts.arguments import integer
from layouts.dtypes import Array
from layouts.saving import replacing
from opspec.checks import one_of
from opspec.ops.matmul import PRODUCT_MODES
from samebits.language.documents import read_object
from samebits.language.sampling import Sampling, checked_seed
from samebits.language.weights import COMPRESSIONS

FORMAT, VERSION = "samebits-receipt", 1


def logits_digest(logits: Array) -> str:
    """The first 128 bits of the SHA-256 of one position's logits, as little-endian f32."""
    return hashlib.sha256(logits.astype("<f4", copy=False).tobytes()).hexdigest()[:32]


@dataclass(frozen=True)
class Receipt:
    model: str
    revision: str | None  # the hub's commit
    weights_sha256: str
    weights: str | None
    accumulate: str
    temperature: float
    top_k: int | None
    top_p: float | None
    seed: int
    max_tokens: int
    stop_tokens: list[int]
    prompt_text: str | None  # both texts are what the tokens decode to, and None without a tokenizer
    text: str | None
    prompt: list[int]
    tokens: list[int]
    logits_sha256: list[str]  # for each of `tokens`, of the logits that it came from

    def __post_init__(self) -> None:
        _require_text(self.model, r"[^\0]{1,4096}", "model", "a name or a folder")
        _require_text(self.weights_sha256, r"[0-9a-f]{64}", "weights_sha256", "64 hexadecimal digits")
        if self.revision is not None:
            _require_text(self.revision, r"[0-9a-f]{40}", "revision", "40 hexadecimal digits")
        if self.weights is not None:
            one_of(self.weights, COMPRESSIONS, "weights")
        one_of(self.accumulate, PRODUCT_MODES, "accumulate")
        _ = self.sampling, checked_seed(self.seed), integer(self.max_tokens, "max_tokens", 1)
        for name in ("prompt_text", "text"):
            if not isinstance(getattr(self, name), str | None):
                raise ArgumentTypeError(f"{name} must be text or null")
        for name in ("stop_tokens", "prompt", "tokens"):
            if not isinstance(ids := getattr(self, name), list) or any(type(each) is not int for each in ids):
                raise ArgumentTypeError(f"{name} must be a list of token ids")
        if not self.tokens or not isinstance(self.logits_sha256, list) or len(self.logits_sha256) != len(self.tokens):
            raise ArgumentError("tokens must have at least one token, and logits_sha256 one digest for each")
        for digest in self.logits_sha256:
            _require_text(digest, r"[0-9a-f]{32}", "each of logits_sha256", "32 hexadecimal digits")

    @property
    def sampling(self) -> Sampling:
        return Sampling(self.temperature, self.top_k, self.top_p)

    def save(self, path: str | os.PathLike[str]) -> None:
        """In ASCII, a field on each line. The file appears whole or not at all."""
        document = {"format": FORMAT, "version": VERSION} | asdict(self)
        lines = ",\n".join(f'  "{name}": {json.dumps(value)}' for name, value in document.items())
        with replacing(Path(path)) as file:
            file.write(f"{{\n{lines}\n}}\n".encode())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Receipt":
        document = read_object(Path(path))
        if document.pop("format", None) != FORMAT:
            raise ArgumentError(f"{path} is not a receipt")
        if (version := document.pop("version", None)) != VERSION:
            raise ArgumentError(
                f"{path} is a receipt of version {version!r:.20}; this samebits reads version {VERSION}"
            )
        # An unknown field would pass for a checked one.
        if odd := sorted(document.keys() ^ {each.name for each in fields(cls)}):
            raise ArgumentError(
                f"{path} {'has an unknown' if odd[0] in document else 'lacks the'} field {odd[0]!r:.80}"
            )
        try:
            return cls(**document)
        except (ArgumentError, ArgumentTypeError) as error:
            raise ArgumentError(f"{path}: {error!s:.300}") from None


@dataclass(frozen=True)
class Verdict:
    """True if the receipt is right. Otherwise `difference` says what is not, and `token` which new token, from 0."""

    difference: str | None = None
    token: int | None = None

    def __bool__(self) -> bool:
        return self.difference is None


def _require_text(value: Any, pattern: str, name: str, meaning: str) -> None:
    if not isinstance(value, str) or not re.fullmatch(pattern, value):
        raise ArgumentError(f"{name} must be {meaning}")
