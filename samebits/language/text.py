"""Text and tokens: a checkpoint's tokenizer and stop tokens."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from layouts import ArgumentError
from layouts.arguments import integers
from samebits.language.chat import ChatTemplate
from samebits.language.checkpoint import Checkpoint
from samebits.language.continuation import Continuation
from samebits.language.documents import read_text

_TOKEN_FIELDS = "content", "single_word", "lstrip", "rstrip", "normalized", "special"


class Text:
    """A checkpoint without a tokenizer still takes and gives token ids."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        settings = checkpoint.optional("special_tokens_map.json") | checkpoint.optional("tokenizer_config.json")
        self._checkpoint, self._template = checkpoint, ChatTemplate(checkpoint, settings)
        path = checkpoint.folder / "tokenizer.json"
        self._tokenizer = _tokenizer(path, settings) if path.exists() else None
        lists = (checkpoint.optional(name).get("eos_token_id") for name in ("generation_config.json", "config.json"))
        self.stop_tokens = integers(next((each for each in lists if each is not None), ()), "eos_token_id")

    def encode(self, text: str, adds_special_tokens: bool = True) -> list[int]:
        if self._tokenizer is None:
            raise ArgumentError(f"{self._checkpoint.name!r} has no tokenizer.json; give token ids")
        try:
            text.encode()
        except UnicodeError as error:
            raise ArgumentError(f"the text is not valid Unicode: {error}") from None
        try:
            return self._tokenizer.encode(text, add_special_tokens=adds_special_tokens).ids if text else []
        except Exception as error:  # such as a word that it lacks, with no token for unknown ones
            raise ArgumentError(f"the tokenizer cannot encode the text: {error}") from None

    def encode_chat(self, messages: Sequence[Mapping[str, Any]]) -> list[int]:
        return self.encode(self._template.render(messages), adds_special_tokens=False)

    def decode_prompt(self, prompt: Sequence[int]) -> str | None:
        return None if self._tokenizer is None else self._tokenizer.decode(list(prompt), skip_special_tokens=False)

    def decode_answer(self, prompt: Sequence[int], tokens: Sequence[int]) -> str | None:
        text = self.continuation(prompt)
        return None if text is None else "".join(map(text.add, tokens)) + text.flush()

    def continuation(self, prompt: Sequence[int]) -> Continuation | None:
        return None if self._tokenizer is None else Continuation(self._tokenizer, prompt)


def _tokenizer(path: Path, settings: Mapping[str, Any]) -> Any:
    from tokenizers import AddedToken, Tokenizer

    source = read_text(path)
    try:
        tokenizer = Tokenizer.from_str(source)
    except Exception as error:  # the library has no class of its own
        raise ArgumentError(f"{path} is not a tokenizer: {error}") from None
    tokenizer.no_truncation()  # a file keeps the settings of its last use in training
    tokenizer.no_padding()
    if getattr(tokenizer.model, "dropout", None):
        tokenizer.model.dropout = None
    tokenizer.encode_special_tokens = bool(settings.get("split_special_tokens"))
    try:  # a model's later tokens, such as <think>, are sometimes listed only here
        added = sorted((settings.get("added_tokens_decoder") or {}).items(), key=lambda item: int(item[0]))
        tokenizer.add_tokens(
            [AddedToken(**{key: token[key] for key in _TOKEN_FIELDS if key in token}) for _, token in added]
        )
    except (AttributeError, TypeError, ValueError) as error:
        raise ArgumentError(f"{path.parent}: added_tokens_decoder must map ids to tokens: {error}") from None
    return tokenizer
