"""From messages to text, by a checkpoint's chat template."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property, lru_cache
from typing import Any, NoReturn

from layouts import ArgumentError
from layouts.text import printable
from samebits.language.checkpoint import Checkpoint
from samebits.language.documents import MOST_BYTES, read_text

_TEMPLATE_DATE = datetime(2025, 1, 1)  # with today's, the same messages would get other answers tomorrow


class ChatTemplate:
    """`settings` are the tokenizer's. A checkpoint's template is not read until there are messages."""

    def __init__(self, checkpoint: Checkpoint, settings: Mapping[str, Any]) -> None:
        self._checkpoint, self._settings = checkpoint, settings

    def render(self, messages: Sequence[Mapping[str, Any]]) -> str:
        messages = [_checked(message, number) for number, message in enumerate(messages)]
        source, pieces, length = self._source, [], 0
        special = {
            key: value.get("content") if isinstance(value, dict) else value
            for key, value in self._settings.items()
            if key.endswith("_token") and isinstance(value, (str, dict))
        }
        try:
            template = _compiled(source)
            for piece in template.generate(special, messages=messages, add_generation_prompt=True):
                pieces.append(piece)
                if (length := length + len(piece)) > MOST_BYTES:
                    _refuse(f"it gives more than {MOST_BYTES} characters")
        except Exception as error:  # a template can make Python raise anything
            raise ArgumentError(f"the chat template failed: {printable(str(error)[:1000])}") from None
        return "".join(pieces)

    @cached_property
    def _source(self) -> str:
        path = self._checkpoint.folder / "chat_template.jinja"
        source = read_text(path) if path.exists() else self._settings.get("chat_template")
        if isinstance(source, list):
            source = {str(each.get("name")): each.get("template") for each in source if isinstance(each, dict)}
            source = source.get("default")
        if not isinstance(source, str):
            raise ArgumentError(f"{self._checkpoint.name!r} has no chat template; give plain text")
        return source


def _checked(message: Any, number: int) -> dict[str, Any]:
    """Many templates would print a list of parts as Python does, None as "None", and a misspelt content as nothing."""
    given = {key: value for key, value in message.items() if value is not None} if isinstance(message, Mapping) else {}
    is_of_a_tool = given.get("tool_calls") or given.get("role") in ("tool", "ipython")
    if "role" not in given or not (isinstance(given.get("content"), str) or is_of_a_tool):
        raise ArgumentError(f'message {number} must be like {{"role": "user", "content": "text"}}')
    return given


@lru_cache(maxsize=4)  # compiling takes far longer than rendering
def _compiled(source: str) -> Any:
    """In the sandbox, with the settings, tags and functions that `transformers` gives its templates."""
    from jinja2.ext import Extension, loopcontrols
    from jinja2.nodes import Scope
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    class Generation(Extension):
        """It only marks the assistant's text, for training."""

        tags = {"generation"}  # noqa: RUF012

        def parse(self, parser: Any) -> Scope:
            line = next(parser.stream).lineno
            return Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)

    sandbox = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, Generation])
    sandbox.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
    sandbox.globals |= {"raise_exception": _refuse, "strftime_now": lambda form: _TEMPLATE_DATE.strftime(form)}
    sandbox.globals |= {"tools": None, "documents": None}
    return sandbox.from_string(source)


def _refuse(reason: str) -> NoReturn:
    raise ArgumentError(reason)
