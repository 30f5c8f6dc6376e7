"""A run of cases from one family, or a replay: what one worker process does at a time."""

import hashlib
import pickle
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from validation.cases.dice import Dice, shrink
from validation.checks.short import ShortVariants
from validation.checks.variants import Variants
from validation.graphs.subject import GRAPHS, Graphs
from validation.ops import op_names
from validation.own.loading import load_kernel
from validation.runner.subject import Subject, Verdict

HUGE = -1  # the number of the family of multi-gigabyte cases
REPLAYED = -2  # and that of a replayed case
SET_UP = "(set-up)"  # the check that is blamed for a crash before the first case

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


class Crash(NamedTuple):
    """The end of a process that ran a job, by a crash or a hang."""

    fault: str
    attempt: Attempt | None
    is_from_outside: bool = False  # by a signal that a system or a person sends

    def tally(self, subject: Subject) -> "Tally":
        if self.attempt is None:
            failure = Failure(subject.op, SET_UP, "before the first case of a batch", self.fault, "")
        else:
            failure = Failure.of(subject, pickle.loads(self.attempt.pickled_case), self.attempt.variant, self.fault)
        return Tally.of_case([Verdict(failure.variant, self.fault)], [failure])


@dataclass
class Tally:
    """Counts by the name of a check."""

    total: int = 0
    cases: Counter[str] = field(default_factory=Counter)
    failed: Counter[str] = field(default_factory=Counter)
    programs: dict[str, set[str]] = field(default_factory=dict)  # by their hashes
    failures: list[Failure] = field(default_factory=list)

    @classmethod
    def of_case(cls, verdicts: Sequence[Verdict], failures: Sequence[Failure]) -> "Tally":
        names, failed = [each.variant for each in verdicts], [each.variant for each in verdicts if each.fault]
        programs = {each.variant: set(map(_program_hash, each.programs)) for each in verdicts}
        return cls(1, Counter(names), Counter(failed), programs, list(failures))

    def add(self, other: "Tally") -> None:
        self.total += other.total
        self.cases.update(other.cases)
        self.failed.update(other.failed)
        self.failures += other.failures
        for variant, programs in other.programs.items():
            self.programs.setdefault(variant, set()).update(programs)


def _program_hash(program: Any) -> str:
    return hashlib.sha256(repr(program).encode()).hexdigest()[:10]


class Batch(NamedTuple):
    subject: str
    family: int
    numbers: range
    seed: int
    device: str | None
    is_short: bool = False

    def tallies(self, announce: Announce) -> Iterator[Tally]:
        """One for each case."""
        bench, shown = _Bench(subject_named(self.subject), self.device, announce), set[str]()
        first = bench._replace(subject=shortened(bench.subject, self.seed)) if self.is_short else bench
        family = None if self.family == HUGE else bench.subject.families(self.seed)[self.family]
        for number in self.numbers:
            case, dice = self.drawn(number)
            verdicts, failures = first.verdicts(case, is_huge=family is None)
            # A check's later failures most likely have the same cause, and so do those of other checks.
            failures = [each for each in failures if each.variant not in shown]
            if failures and family and not shown:
                smaller = bench.shrunk(failures[0].variant, family, dice.record)
                failures = [smaller.get(each.variant, each) for each in failures]
            shown.update(each.variant for each in failures)
            yield Tally.of_case(verdicts, failures)

    def drawn(self, number: int) -> tuple[Any, Dice]:
        subject = subject_named(self.subject)
        dice = Dice(self.seed, subject.op, self.family, number)
        if self.family == HUGE:
            return subject.huge(self.seed)[number], dice
        return subject.families(self.seed)[self.family](dice), dice


class Replay(NamedTuple):
    subject: str
    string: str
    device: str | None
    family: int = REPLAYED
    numbers: range = range(1)

    def tallies(self, announce: Announce) -> Iterator[Tally]:
        bench = _Bench(subject_named(self.subject), self.device, announce)
        yield Tally.of_case(*bench.verdicts(bench.subject.from_string(self.string)))

    def drawn(self, number: int) -> tuple[Any, None]:
        return subject_named(self.subject).from_string(self.string), None


Job = Batch | Replay


@cache
def subject_named(name: str) -> Subject:
    """By one of `built_in_names`, or by FILE:KERNEL for a user's kernel. Names are what travels to a worker."""
    if name == GRAPHS:
        return Graphs()
    return Variants(name) if name in op_names() else load_kernel(name)


def shortened(subject: Subject, seed: int) -> Subject:
    return ShortVariants(subject.op, seed) if isinstance(subject, Variants) else subject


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
