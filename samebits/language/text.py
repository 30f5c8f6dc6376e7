"""Text and tokens: a checkpoint's tokenizer, chat template and stop tokens."""

import json
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn

from layouts import ArgumentError
from layouts.arguments import integers
from layouts.text import printable
from samebits.language.checkpoint import Checkpoint
from samebits.language.documents import MOST_BYTES, read_text

_TEMPLATE_DATE = datetime(2025, 1, 1)  # with today's, the same messages would get other answers tomorrow


class Text:
    """A checkpoint without a tokenizer still takes and gives token ids."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        from tokenizers import Tokenizer

        self._checkpoint, self._tokenizer = checkpoint, None
        if (path := checkpoint.folder / "tokenizer.json").exists():
            source = read_text(path)
            try:
                self._tokenizer = Tokenizer.from_str(source)
            except Exception as error:  # the library has no class of its own
                raise ArgumentError(f"{path} is not a tokenizer: {error}") from None
            self._tokenizer.no_truncation()  # a file keeps the settings of its last use in training
            self._tokenizer.no_padding()
        lists = (checkpoint.optional(name).get("eos_token_id") for name in ("generation_config.json", "config.json"))
        self.stop_tokens = integers(next((each for each in lists if each is not None), ()), "eos_token_id")

    def encode(self, text: str, adds_special_tokens: bool = True) -> list[int]:
        if self._tokenizer is None:
            raise ArgumentError(f"{self._checkpoint.name!r} has no tokenizer.json; give token ids")
        try:
            text.encode()
        except UnicodeError as error:
            raise ArgumentError(f"the text is not valid Unicode: {error}") from None
        return self._tokenizer.encode(text, add_special_tokens=adds_special_tokens).ids if text else []

    def decode(self, tokens: Sequence[int], with_special_tokens: bool = False) -> str | None:
        if self._tokenizer is None:
            return None
        return self._tokenizer.decode(list(tokens), skip_special_tokens=not with_special_tokens)

    def decoder(self) -> Callable[[int], str]:
        """Takes a sequence's tokens one by one, and gives the text that each completes."""
        from tokenizers.decoders import DecodeStream

        stream, tokenizer = DecodeStream(skip_special_tokens=True), self._tokenizer
        return lambda token: "" if tokenizer is None else stream.step(tokenizer, token) or ""

    def encode_chat(self, messages: Sequence[Mapping[str, Any]]) -> list[int]:
        if not all(isinstance(each, Mapping) and "role" in each for each in messages):
            raise ArgumentError('each message must be like {"role": "user", "content": "..."}')
        source, pieces, length = self._template, [], 0
        special = {
            key: value.get("content") if isinstance(value, dict) else value
            for key, value in self._settings.items()
            if key.endswith("_token") and isinstance(value, (str, dict))
        }
        try:
            template = _sandbox().from_string(source)
            for piece in template.generate(special, messages=list(messages), add_generation_prompt=True):
                pieces.append(piece)
                if (length := length + len(piece)) > MOST_BYTES:
                    _refuse(f"it gives more than {MOST_BYTES} characters")
        except Exception as error:  # a template can make Python raise anything
            raise ArgumentError(f"the chat template failed: {printable(str(error)[:1000])}") from None
        return self.encode("".join(pieces), adds_special_tokens=False)

    @cached_property
    def _settings(self) -> dict[str, Any]:
        return self._checkpoint.optional("special_tokens_map.json") | self._checkpoint.optional("tokenizer_config.json")

    @cached_property
    def _template(self) -> str:
        path = self._checkpoint.folder / "chat_template.jinja"
        source = read_text(path) if path.exists() else self._settings.get("chat_template")
        if isinstance(source, list):
            source = {str(each.get("name")): each.get("template") for each in source if isinstance(each, dict)}
            source = source.get("default")
        if not isinstance(source, str):
            raise ArgumentError(f"{self._checkpoint.name!r} has no chat template; give plain text")
        return source


def _sandbox() -> Any:
    """With the settings and the functions that `transformers` gives its templates."""
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    sandbox.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
    sandbox.globals |= {"raise_exception": _refuse, "strftime_now": lambda form: _TEMPLATE_DATE.strftime(form)}
    sandbox.globals |= {"tools": None, "documents": None}
    return sandbox


def _refuse(reason: str) -> NoReturn:
    raise ArgumentError(reason)
