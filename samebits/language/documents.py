"""Reads the JSON files of checkpoints and receipts, which strangers write."""

import json
from pathlib import Path
from typing import Any

from layouts import ArgumentError

MOST_BYTES = 64 << 20


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise ArgumentError(f"{path} cannot be read: {error.strerror}") from None
    if len(data) > MOST_BYTES:
        raise ArgumentError(f"{path} is larger than the limit of {MOST_BYTES >> 20} MiB")
    try:
        return data.decode(json.detect_encoding(data))  # editors add byte order marks, and PowerShell writes UTF-16
    except UnicodeError:
        raise ArgumentError(f"{path} is not a text file") from None


def read_object(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        document = json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise ArgumentError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise ArgumentError(f"{path} must hold a JSON object")
    return document


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A person could read one of two values, and the program the other."""
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found and found[key] != value:
            raise ValueError(f"{key[:80]!r} has two values")
        found[key] = value
    return found
