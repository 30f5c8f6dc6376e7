"""Plans batches until every variant has had its share of cases, or the time is up."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from gpu.runtime.launch import Traits
from validation.runner.batch import HUGE, REPLAYED, Batch, Crash, Job, Replay, Tally, shortened, subject_named
from validation.runner.ledger import Family, Ledger, uninterrupted
from validation.runner.subject import Check

_Cases = tuple[str, int, range]  # a subject, one of its families, and the cases' numbers in that
_Size = tuple[str, int, int]  # the same with only how many

_SHORT_SHARE = 20
_MOST_ROUNDS = 6
_LARGEST_ROUND = 400  # cases of a family, unless more are asked for
_LARGEST_BATCH = 100  # so that workers finish a round together


@dataclass(frozen=True)
class Settings:
    subjects: Sequence[str]  # as `subject_named` takes them
    device: str | None = None
    seed: int = 0
    cases: int = 200  # for each variant, over all shards
    duration: float = 0  # seconds
    huge: bool = False
    jobs: int = 1
    shard: tuple[int, int] = (1, 1)  # this one, from 1, and how many there are
    timeout: float = 300  # seconds for one check, with its builds
    replay: str | None = None
    quick: bool = False  # only as many cases as reach every variant, with no round over all families
    may_be_short: bool = False  # on a device that is no GPU: see `validation.checks.short`

    @property
    def processes(self) -> int:
        return min(self.jobs, 1) if self.huge else self.jobs

    @property
    def threads(self) -> int | None:
        """Of the reference, in each process."""
        return None if self.huge else 2


class Campaign:
    """On one kind of device. It plans rounds and keeps count, and leaves running the jobs to its caller."""

    def __init__(self, settings: Settings, traits: Traits | None, ledger: Ledger | None = None) -> None:
        self.settings, self.traits = settings, traits
        self.ledger = ledger or Ledger({name: Tally() for name in settings.subjects})
        self.tallies, self.stopped = self.ledger.tallies, self.ledger.stopped
        self.is_finished = False
        is_fuzzing = not settings.huge and settings.replay is None
        self.is_short = settings.may_be_short and traits is not None and not traits.is_gpu
        cases = _SHORT_SHARE if self.is_short else settings.cases
        self._share = math.ceil(cases / settings.shard[1]) if is_fuzzing else 0
        self._started = time.monotonic() - self.ledger.seconds

    def next_jobs(self) -> list[Job]:
        """What is left of this round, or else the next round. There is none once the campaign is finished."""
        ledger = self.ledger
        while not ledger.pending and not self.is_finished:
            ledger.seconds, drawn = time.monotonic() - self._started, ledger.drawn.copy()
            cases = self._round(ledger.rounds, drawn)
            with uninterrupted():
                ledger.pending = {(name, family, numbers.stop): numbers for name, family, numbers in cases or ()}
                ledger.drawn, ledger.rounds = drawn, ledger.rounds + (cases is not None)
                self.is_finished = cases is None
        return [self._job(name, family, numbers) for (name, family, _), numbers in ledger.pending.items()]

    def record(self, job: Job, result: Tally | Crash) -> None:
        """Counts the next case of a job."""
        ledger, key = self.ledger, (job.subject, job.family, job.numbers.stop)
        tally = result.tally(subject_named(job.subject)) if isinstance(result, Crash) else result
        with uninterrupted():
            ledger.seconds = time.monotonic() - self._started
            ledger.count(job.subject, job.family, tally)
            if rest := ledger.pending.get(key, range(0))[1:]:
                ledger.pending[key] = range(rest.start, job.numbers.stop, rest.step)
            else:
                ledger.pending.pop(key, None)
            if isinstance(result, Crash):
                ledger.stopped.add(job.subject)
                ledger.pending = {other: rest for other, rest in ledger.pending.items() if other[0] != job.subject}

    def checks(self, subject: str) -> list[Check]:
        return subject_named(subject).checks(self._share, self.traits)

    def short_of_cases(self, subject: str) -> list[str]:
        """The checks that have not had their share."""
        return [check.name for check in self.checks(subject) if self.tallies[subject].cases[check.name] < check.share]

    @property
    def total(self) -> int:
        return sum(tally.total for tally in self.tallies.values())

    @property
    def planned(self) -> int:
        return self.total + sum(map(len, self.ledger.pending.values()))

    @property
    def failed_checks(self) -> int:
        return sum(tally.failed.total() for tally in self.tallies.values())

    @property
    def passed(self) -> bool:
        has_faults = any(tally.failed or self.short_of_cases(name) for name, tally in self.tallies.items())
        return self.is_finished and not has_faults

    def _job(self, name: str, family: int, numbers: range) -> Job:
        settings = self.settings
        if settings.replay is not None:
            return Replay(name, settings.replay, settings.device)
        return Batch(name, family, numbers, settings.seed, settings.device, self.is_short)

    def _round(self, number: int, drawn: Counter[Family]) -> list[_Cases] | None:
        """None after the last."""
        settings = self.settings
        if settings.replay is not None or settings.huge or settings.quick:
            return None if number else self._only_round()
        if 1 <= number <= _MOST_ROUNDS:
            sizes = [each for name, tally in self.tallies.items() if not tally.failed for each in self._top_up(name)]
        elif not (sizes := self._even_round() if not number or self.ledger.seconds < settings.duration else []):
            return None
        cases, (shard, shards) = [], settings.shard
        for name, family, count in sizes:  # shard i of n takes every n-th case of a family, so no two share one
            first = drawn[name, family]
            drawn[name, family] += count
            cases.append((name, family, range(first * shards + shard - 1, (first + count) * shards, shards)))
        return cases

    def _only_round(self) -> list[_Cases]:
        names, seed, (shard, shards) = self.settings.subjects, self.settings.seed, self.settings.shard
        if self.settings.replay is not None:
            return [(name, REPLAYED, range(1)) for name in names]
        if self.settings.huge:
            cases = [(name, HUGE, n) for name in names for n in range(len(subject_named(name).huge(seed)))]
        else:
            samples = {name: subject_named(name).sample(seed, self._share, self.traits) for name in names}
            cases = [(name, *each) for name in names for each in sorted(samples[name])]
        return [(name, family, range(n, n + 1)) for name, family, n in cases[shard - 1 :: shards]]

    def _even_round(self) -> list[_Size]:
        count = min(_LARGEST_ROUND, max(4, self._share // 5))
        running = {name: subject_named(name) for name in self.tallies if name not in self.stopped}
        if self.is_short:
            running = {name: shortened(subject, self.settings.seed) for name, subject in running.items()}
        families = [(name, family) for name in running for family in self._families(name)]
        sizes = [(name, f, running[name].batch_size(f, count, self.traits)) for name, f in families]
        return [each for each in sizes if each[2]]

    def _top_up(self, name: str) -> list[_Size]:
        """More cases from each family, in proportion to how often it has reached a check that is short."""
        wanted, reached, drawn = dict.fromkeys(self._families(name), 0), self.ledger.reached, self.ledger.drawn
        for check in self.checks(name):
            missing = check.share - self.tallies[name].cases[check.name]
            if missing <= 0:
                continue
            rates = {f: reached[name, f][check.name] / max(1, drawn[name, f]) for f in wanted}
            weight = sum(rate * rate for rate in rates.values())
            for family, rate in rates.items():
                count = math.ceil(1.1 * missing * rate / weight) if weight else 10
                wanted[family] = max(wanted[family], min(count, max(_LARGEST_ROUND, self._share)))
        sizes = (
            (f, min(_LARGEST_BATCH, count - n)) for f, count in wanted.items() for n in range(0, count, _LARGEST_BATCH)
        )
        return [(name, family, count) for family, count in sizes]

    def _families(self, name: str) -> range:
        return range(len(subject_named(name).families(self.settings.seed)))
