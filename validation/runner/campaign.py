"""Hands out batches until every variant has had its share of cases, or the time is up."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

from gpu.runtime.launch import Traits
from validation.runner.batch import HUGE, Batch, Job, Replay, Tally, subject_named
from validation.runner.subject import Check
from validation.runner.workers import Workers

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


class Campaign:
    def __init__(self, settings: Settings, traits: Traits | None) -> None:
        self.settings, self.traits = settings, traits
        self.tallies = {name: Tally() for name in settings.subjects}
        self.is_interrupted = False
        is_fuzzing = not settings.huge and settings.replay is None
        self._share = math.ceil(settings.cases / settings.shard[1]) if is_fuzzing else 0
        self._by_family: dict[tuple[str, int], Tally] = defaultdict(Tally)
        self._drawn: dict[tuple[str, int], int] = defaultdict(int)
        jobs = min(settings.jobs, 1) if settings.huge else settings.jobs
        self._workers = Workers(jobs, None if settings.huge else 2, settings.timeout)

    def run(self, on_progress: Callable[[int, int], None] = lambda done, planned: None) -> None:
        """Reports the cases done and the cases planned so far. After Ctrl-C the tallies hold what was done."""
        with closing(self._workers):
            try:
                for jobs in self._rounds():
                    planned = self.total + sum(len(job.numbers) if isinstance(job, Batch) else 1 for job in jobs)
                    on_progress(self.total, planned)
                    for job, tally in self._workers.run(jobs):
                        self.tallies[job.subject].add(tally)
                        if isinstance(job, Batch):
                            self._by_family[job.subject, job.family].add(tally)
                        on_progress(self.total, planned)
            except KeyboardInterrupt:
                self.is_interrupted = True

    def checks(self, subject: str) -> list[Check]:
        return subject_named(subject).checks(self._share, self.traits)

    def short_of_cases(self, subject: str) -> list[str]:
        """The checks that have not had their share."""
        return [check.name for check in self.checks(subject) if self.tallies[subject].cases[check.name] < check.share]

    @property
    def total(self) -> int:
        return sum(tally.total for tally in self.tallies.values())

    @property
    def passed(self) -> bool:
        has_faults = any(tally.failed or self.short_of_cases(name) for name, tally in self.tallies.items())
        return not (has_faults or self.is_interrupted)

    def _rounds(self) -> Iterator[Sequence[Job]]:
        settings, started = self.settings, time.monotonic()
        if settings.replay is not None:
            yield [Replay(name, settings.replay, settings.device) for name in settings.subjects]
        elif settings.huge:
            shard, shards = settings.shard
            cases = [
                (name, n) for name in settings.subjects for n in range(len(subject_named(name).huge(settings.seed)))
            ]
            own = cases[shard - 1 :: shards]
            yield [Batch(name, HUGE, range(n, n + 1), settings.seed, settings.device) for name, n in own]
        elif settings.quick:
            yield [
                Batch(name, family, range(number, number + 1), settings.seed, settings.device)
                for name in settings.subjects
                for family, number in sorted(subject_named(name).sample(settings.seed, self._share, self.traits))
            ]
        else:
            yield self._even_round()
            for _ in range(_MOST_ROUNDS):
                yield [job for name, tally in self.tallies.items() if not tally.failed for job in self._top_up(name)]
            while time.monotonic() - started < settings.duration and (batches := self._even_round()):
                yield batches

    def _even_round(self) -> list[Batch]:
        count = min(_LARGEST_ROUND, max(4, self._share // 5))
        running = [name for name in self.tallies if name not in self._workers.stopped]
        families = [(name, family) for name in running for family in self._families(name)]
        batches = [self._batch(name, f, subject_named(name).batch_size(f, count, self.traits)) for name, f in families]
        return [batch for batch in batches if batch.numbers]

    def _top_up(self, name: str) -> list[Batch]:
        """More cases from each family, in proportion to how often it has reached a check that is short."""
        wanted = dict.fromkeys(self._families(name), 0)
        for check in self.checks(name):
            missing = check.share - self.tallies[name].cases[check.name]
            if missing <= 0:
                continue
            rates = {f: self._by_family[name, f].cases[check.name] / max(1, self._drawn[name, f]) for f in wanted}
            weight = sum(rate * rate for rate in rates.values())
            for family, rate in rates.items():
                count = math.ceil(1.1 * missing * rate / weight) if weight else 10
                wanted[family] = max(wanted[family], min(count, max(_LARGEST_ROUND, self._share)))
        sizes = (
            (f, min(_LARGEST_BATCH, count - n)) for f, count in wanted.items() for n in range(0, count, _LARGEST_BATCH)
        )
        return [self._batch(name, family, count) for family, count in sizes]

    def _families(self, name: str) -> range:
        return range(len(subject_named(name).families(self.settings.seed)))

    def _batch(self, name: str, family: int, count: int) -> Batch:
        """Shard i of n takes every n-th case of a family, so no two shards of one seed share a case."""
        first, (shard, shards) = self._drawn[name, family], self.settings.shard
        self._drawn[name, family] += count
        numbers = range(first * shards + shard - 1, (first + count) * shards, shards)
        return Batch(name, family, numbers, self.settings.seed, self.settings.device)
