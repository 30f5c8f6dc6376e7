"""Collects all that is not supported in a model, so that one error can list it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from layouts import ArgumentError
from layouts.text import printable

_PLACES_LISTED = 50  # for each reason


class Unsupported(Exception):
    """The message says what about a node is not supported."""


class Faults:
    def __init__(self) -> None:
        self._places: dict[str, list[str]] = defaultdict(list)  # by reason

    def attempt(self, place: str, add: Callable[..., None], *arguments: Any) -> None:
        try:
            add(*arguments)
        except (Unsupported, ValueError, TypeError) as reason:
            self._places[str(reason)].append(place)

    def raise_any(self, label: str) -> None:
        if self._places:
            lines = (f"\n  {printable(reason)}: {_listed(places)}" for reason, places in self._places.items())
            raise ArgumentError(f"{label} cannot be loaded:{''.join(lines)}")


def _listed(places: Sequence[str]) -> str:
    more = len(places) - _PLACES_LISTED
    return ", ".join(places[:_PLACES_LISTED]) + f" and {more:,} more" * (more > 0)
