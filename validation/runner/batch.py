"""A run of cases from one family, or a replay: what one worker process does at a time."""

import pickle
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from validation.cases.dice import Dice, shrink
from validation.checks.variants import Variants
from validation.graphs.subject import GRAPHS, Graphs
from validation.ops import op_names
from validation.own.loading import load_kernel
from validation.runner.subject import Subject, Verdict

HUGE = -1  # the number of the family of multi-gigabyte cases

_SHRINK_SECONDS = 15


class Failure(NamedTuple):
    op: str
    variant: str
    problem: str
    fault: str
    replay: str

    @classmethod
    def of(cls, subject: Subject, case: Any, variant: str, fault: str) -> "Failure":
        return cls(subject.op, variant, subject.described(case), fault, subject.to_string(case))


class Attempt(NamedTuple):
    """A check that is about to start, so that a crash or a hang can be put down to it."""

    variant: str
    pickled_case: bytes  # opened only then


Announce = Callable[[Attempt], None]


@dataclass
class Tally:
    """Counts by the name of a check."""

    total: int = 0
    cases: Counter[str] = field(default_factory=Counter)
    failed: Counter[str] = field(default_factory=Counter)
    programs: dict[str, set[Any]] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)

    @classmethod
    def of_case(cls, verdicts: Sequence[Verdict], failures: Sequence[Failure]) -> "Tally":
        names, failed = [each.variant for each in verdicts], [each.variant for each in verdicts if each.fault]
        programs = {each.variant: set(each.programs) for each in verdicts}
        return cls(1, Counter(names), Counter(failed), programs, list(failures))

    def add(self, other: "Tally") -> None:
        self.total += other.total
        self.cases.update(other.cases)
        self.failed.update(other.failed)
        self.failures += other.failures
        for variant, programs in other.programs.items():
            self.programs.setdefault(variant, set()).update(programs)


class Batch(NamedTuple):
    subject: str
    family: int
    numbers: range
    seed: int
    device: str | None

    def tallies(self, announce: Announce) -> Iterator[Tally]:
        """One for each case."""
        bench, shown = _Bench(subject_named(self.subject), self.device, announce), set[str]()
        family = None if self.family == HUGE else bench.subject.families(self.seed)[self.family]
        for number in self.numbers:
            dice = Dice(self.seed, bench.subject.op, self.family, number)
            case = family(dice) if family else bench.subject.huge(self.seed)[number]
            verdicts, failures = bench.verdicts(case, is_huge=family is None)
            # A check's later failures most likely have the same cause, and so do those of other checks.
            failures = [each for each in failures if each.variant not in shown]
            if failures and family and not shown:
                smaller = bench.shrunk(failures[0].variant, family, dice.record)
                failures = [smaller.get(each.variant, each) for each in failures]
            shown.update(each.variant for each in failures)
            yield Tally.of_case(verdicts, failures)


class Replay(NamedTuple):
    subject: str
    string: str
    device: str | None

    def tallies(self, announce: Announce) -> Iterator[Tally]:
        bench = _Bench(subject_named(self.subject), self.device, announce)
        yield Tally.of_case(*bench.verdicts(bench.subject.from_string(self.string)))


Job = Batch | Replay


@cache
def subject_named(name: str) -> Subject:
    """By one of `built_in_names`, or by FILE:KERNEL for a user's kernel. Names are what travels to a worker."""
    if name == GRAPHS:
        return Graphs()
    return Variants(name) if name in op_names() else load_kernel(name)


def built_in_names() -> list[str]:
    return [*op_names(), GRAPHS]


class _Bench(NamedTuple):
    subject: Subject
    device: str | None
    announce: Announce

    def verdicts(
        self, case: Any, only: str | None = None, is_huge: bool = False
    ) -> tuple[list[Verdict], list[Failure]]:
        pickled = pickle.dumps(case)

        def watch(name: str) -> None:
            self.announce(Attempt(name, pickled))

        verdicts = list(self.subject.judge(case, self.device, only, is_huge, watch))
        return verdicts, [Failure.of(self.subject, case, name, fault) for name, fault, _ in verdicts if fault]

    def shrunk(self, check: str, family: Callable[[Dice], Any], record: Sequence[int]) -> dict[str, Failure]:
        """The failures, by check, of the smallest case found that still fails this one."""

        def still_fails(script: Sequence[int]) -> bool:
            case = family(Dice(script=script))
            return case is not None and any(each.variant == check for each in self.verdicts(case, check)[1])

        smallest = family(Dice(script=shrink(record, still_fails, _SHRINK_SECONDS)))
        return {each.variant: each for each in self.verdicts(smallest)[1]}
