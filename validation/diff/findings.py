"""What became of each dump, and the verdict on them all."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from rich.console import Console

from layouts.text import printable
from validation.diff.comparison import Comparison


class Finding(NamedTuple):
    title: str
    text: str
    names: tuple[str, ...] = ()  # by which `--skip` knows it
    is_wrong: bool = False
    comparison: Comparison | None = None
    non_finite: str | None = None

    @classmethod
    def of(cls, title: str, comparison: Comparison, names: tuple[str, ...], non_finite: str | None = None) -> "Finding":
        if comparison.is_void:
            return cls(title, "not compared: every value is too small for six decimals; dump binary", names)
        return cls(title, comparison.summary(), names, comparison.count > 0, comparison, non_finite)

    @property
    def is_judged(self) -> bool:
        return self.is_wrong or self.comparison is not None


def is_named(names: Iterable[str], patterns: Sequence[str]) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for name in names for pattern in patterns)


class Verdict:
    """Prints findings as they come, and keeps the tensors of the first wrong one only."""

    def __init__(self, console: Console, skips: Sequence[str]) -> None:
        self._console, self._skips = console, skips
        self.judged = self.wrong = self.unjudged = self.skipped = self.non_finite = 0
        self.first_wrong: Finding | None = None
        self._first_non_finite: Finding | None = None

    def say(self, text: str, style: str | None = None) -> None:
        """One line. Names in it come from files and models, so they must not reach the terminal as commands."""
        self._console.print(printable(text), style=style, soft_wrap=True)

    def add(self, finding: Finding) -> None:
        if is_named(finding.names, self._skips):
            self.skipped += 1
            return
        mark = "WRONG" if finding.is_wrong else "ok" if finding.is_judged else "-"
        self.say(f"{mark:5} {finding.title}: {finding.text}", "red" if finding.is_wrong else None)
        self.judged += finding.is_judged
        self.unjudged += not finding.is_judged
        self.wrong += finding.is_wrong
        self.non_finite += finding.non_finite is not None
        if finding.is_wrong and self.first_wrong is None:
            self.first_wrong = finding
        if finding.non_finite and self._first_non_finite is None:
            self._first_non_finite = finding._replace(comparison=None)

    def stop(self, reason: object) -> None:
        self.say(f"{'-':5} the later layers: not compared: {reason}")

    def conclude(self, noun: str, verb: str, is_ordered: bool) -> None:
        counts = {"not compared": self.unjudged, "skipped": self.skipped}
        rest = "".join(f", {count} {state}" for state, count in counts.items() if count)
        self.say("")
        self.say(f"{self.judged} compared, {self.wrong} wrong{rest}")

        def which(count: int) -> str:
            return "The first" if is_ordered else "The only" if count == 1 else "One"

        if bad := self._first_non_finite:
            self.say(f"{which(self.non_finite)} {noun} with NaN or infinity: {bad.title}", "yellow")
            self.say(f"  {bad.non_finite}", "yellow")
        if first := self.first_wrong:
            self.say(f"{which(self.wrong)} {noun} that {verb}: {first.title}", "bold red")
            for line in (first.text, *(first.comparison.details() if first.comparison else ())):
                self.say(f"  {line}")
            if self.unjudged:
                self.say("The fault may lie in what was not compared.")
        if not is_ordered and self.wrong > 1:
            self.say("Neither side records the order of its layers; to find where it begins, use diff MODEL FOLDER")
