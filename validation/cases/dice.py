"""Seeded choices that can be replayed and shrunk."""

import random
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")

_MOST_TRIES = 20


class Dice:
    """Every choice is recorded as a number from 0, where 0 is the simplest. So put the simplest option first."""

    def __init__(self, *seed: Any, script: Sequence[int] | None = None) -> None:
        self._random = random.Random(repr(seed))
        self._script = script
        self.record: list[int] = []
        self._is_rejected = False

    @property
    def is_scripted(self) -> bool:
        return self._script is not None

    def integer(self, low: int, high: int) -> int:
        """From low to high, both included."""
        if self._script is None:
            step = self._random.randint(0, high - low)
        else:
            step = min(self._script[len(self.record)], high - low) if len(self.record) < len(self._script) else 0
        self.record.append(step)
        return low + step

    def choice(self, options: Sequence[T]) -> T:
        return options[self.integer(0, len(options) - 1)]

    def chance(self, probability: float) -> bool:
        return self.integer(0, 999) >= 1000 * (1 - probability)

    def shuffled(self, options: Sequence[T]) -> list[T]:
        rest = list(options)
        return [rest.pop(self.integer(0, len(rest) - 1)) for _ in options]

    def reject(self) -> None:
        """Asks `draw` for another try."""
        self._is_rejected = True

    def draw(self, make: Callable[["Dice"], T]) -> T:
        """The first result that was not rejected, or the last of a few. The record keeps only its choices."""
        start = len(self.record)
        for _ in range(1 if self.is_scripted else _MOST_TRIES):
            del self.record[start:]
            self._is_rejected = False
            result = make(self)
            if not self._is_rejected:
                break
        return result

    def seed(self) -> int:
        return self.integer(0, (1 << 31) - 1)


def shrink(record: Sequence[int], still_fails: Callable[[Sequence[int]], bool], seconds: float) -> list[int]:
    """Lowers one choice after another for as long as the failure stays."""
    best, deadline, improved = list(record), time.monotonic() + seconds, True
    while improved:
        improved = False
        for position in range(len(best)):
            for smaller in sorted({0, 1, best[position] // 2, best[position] - 1}):
                if time.monotonic() > deadline:
                    return best
                trial = [*best[:position], smaller, *best[position + 1 :]]
                if 0 <= smaller < best[position] and still_fails(trial):
                    best, improved = trial, True
                    break
    return best
