"""The text that new tokens add to a prompt, piece by piece. Receipts hold it, so its rule is frozen.

Decoding the new tokens by themselves would not do. SentencePiece would drop the space before the first word, and turn a
whole run of byte tokens into U+FFFD if its last character is cut short. `tokenizers.DecodeStream` raises at that point.
"""

from collections.abc import Sequence
from typing import Any

_BROKEN = "\N{REPLACEMENT CHARACTER}"
_LONGEST_CHARACTER = 4  # in bytes, and so in tokens


class Continuation:
    """Each piece is decoded behind the one before it, and is final. Special tokens have no text."""

    def __init__(self, tokenizer: Any, prompt: Sequence[int]) -> None:
        self._tokenizer, self._held = tokenizer, list[int]()
        whole = ([token] for token in reversed(prompt) if self._has_text(token) and not self._is_cut([token]))
        self._before = next(whole, [])

    def add(self, token: int) -> str:
        """The text that this token completes."""
        if not self._has_text(token):
            return ""
        self._held.append(token)
        return "" if self._is_cut(self._held[-_LONGEST_CHARACTER:]) else self.flush()

    def flush(self) -> str:
        """The text of the tokens that were held back, whether or not their last character is whole."""
        if not self._held:
            return ""
        before, both = self._tokenizer.decode(self._before), self._tokenizer.decode(self._before + self._held)
        piece = both[len(before) :] if both.startswith(before) else self._tokenizer.decode(self._held)
        self._before, self._held = self._held, []
        return piece

    def _has_text(self, token: int) -> bool:
        if self._tokenizer.id_to_token(token) is None:  # a model's vocabulary is often padded
            return False
        return self._tokenizer.decode([token]) == self._tokenizer.decode([token], skip_special_tokens=False)

    def _is_cut(self, tokens: list[int]) -> bool:
        return self._tokenizer.decode(tokens).endswith(_BROKEN)
