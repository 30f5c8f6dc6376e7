"""What a campaign has done and has yet to do. A report holds it, so that the campaign can go on from there."""

import dataclasses
import signal
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from validation.runner.batch import Failure, Tally

Family = tuple[str, int]  # a subject, and the number of one of its families

_FAILURES_KEPT = 2  # for each check: the shortest


@dataclasses.dataclass
class Ledger:
    tallies: dict[str, Tally]
    rounds: int = 0  # that have been planned
    seconds: float = 0
    drawn: Counter[Family] = dataclasses.field(default_factory=Counter)
    reached: dict[Family, Counter[str]] = dataclasses.field(default_factory=lambda: defaultdict(Counter))
    # The cases of this round that have not been judged, by the family and the end of their batch.
    pending: dict[tuple[str, int, int], range] = dataclasses.field(default_factory=dict)
    stopped: set[str] = dataclasses.field(default_factory=set)  # subjects that crashed or hung, and would again
    workers: Counter[str] = dataclasses.field(default_factory=Counter)  # of a cluster: the cases that each has judged

    def count(self, subject: str, family: int, tally: Tally) -> None:
        total = self.tallies[subject]
        total.add(tally)
        self.reached[subject, family].update(tally.cases)
        if tally.failures:
            total.failures = _shortest(total.failures)

    def to_json(self) -> dict[str, Any]:
        return {
            "rounds": self.rounds,
            "seconds": self.seconds,
            "stopped": sorted(self.stopped),
            "workers": dict(self.workers),
            "pending": [[*key[:2], rest.start, rest.stop, rest.step] for key, rest in self.pending.items()],
            "families": [[*key, self.drawn[key], dict(self.reached[key])] for key in {**self.drawn, **self.reached}],
            "tallies": {
                name: {
                    "total": tally.total,
                    "cases": dict(tally.cases),
                    "failed": dict(tally.failed),
                    "programs": {check: " ".join(sorted(each)) for check, each in tally.programs.items()},
                    "failures": [list(each) for each in tally.failures],
                }
                for name, tally in self.tallies.items()
            },
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Ledger":
        tallies = {
            name: Tally(
                int(each["total"]),
                _counts(each["cases"]),
                _counts(each["failed"]),
                {check: set(digests.split()) for check, digests in each["programs"].items()},
                [Failure(*map(str, failure)) for failure in each["failures"]],
            )
            for name, each in stored["tallies"].items()
        }
        ledger = cls(tallies, int(stored["rounds"]), float(stored["seconds"]), stopped=set(stored["stopped"]))
        ledger.workers = _counts(stored["workers"])
        for subject, family, start, stop, step in stored["pending"]:
            ledger.pending[subject, int(family), stop] = range(start, stop, step)
        for subject, family, drawn, reached in stored["families"]:
            ledger.drawn[subject, family], ledger.reached[subject, family] = int(drawn), _counts(reached)
        if unknown := {key[0] for key in ledger.pending} - set(tallies):
            raise KeyError(min(unknown))
        return ledger


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Ctrl-C waits for the end of the block, since half an entry would lose a case or count it twice."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    pressed = []
    usual = signal.signal(signal.SIGINT, lambda *_: pressed.append(True))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
    if pressed:
        signal.raise_signal(signal.SIGINT)


def _counts(stored: Mapping[str, Any]) -> Counter[str]:
    return Counter({name: int(count) for name, count in stored.items()})


def _shortest(failures: Sequence[Failure]) -> list[Failure]:
    by_check: dict[str, dict[str, Failure]] = defaultdict(dict)
    for each in sorted(failures, key=lambda each: len(each.replay)):
        by_check[each.variant].setdefault(each.replay, each)
    return [each for distinct in by_check.values() for each in list(distinct.values())[:_FAILURES_KEPT]]
