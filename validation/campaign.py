"""Hands out batches until every variant has had its share of cases, or the time is up."""

import math
import multiprocessing
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass

import refimpl
from gpu.choice import variants_of, why_unsupported
from gpu.launch import Traits
from validation.batch import HUGE, Batch, Tally, families_of, huge_cases, run_batch

_MOST_ROUNDS = 6
_LARGEST_BATCH = 400


@dataclass(frozen=True)
class Settings:
    ops: Sequence[str]
    device: str | None = None
    seed: int = 0
    cases: int = 200  # for each variant
    duration: float = 0  # seconds
    huge: bool = False
    jobs: int = 1


class Campaign:
    def __init__(self, settings: Settings, traits: Traits) -> None:
        self.settings, self.traits = settings, traits
        self.tallies = {op: Tally() for op in settings.ops}
        self._by_family: dict[tuple[str, int], Tally] = defaultdict(Tally)
        self._drawn: dict[tuple[str, int], int] = defaultdict(int)

    def run(self, on_progress: Callable[[int, int], None] = lambda done, planned: None) -> None:
        """Reports the cases done and the cases planned so far."""
        done = planned = 0
        context = multiprocessing.get_context("spawn")  # a forked OpenCL process hangs
        jobs = 1 if self.settings.huge else self.settings.jobs
        with ProcessPoolExecutor(jobs, context, refimpl.set_threads, (None if self.settings.huge else 2,)) as workers:
            try:
                for batches in self._rounds():
                    planned += sum(len(batch.numbers) for batch in batches)
                    on_progress(done, planned)
                    running = {workers.submit(run_batch, batch): batch for batch in batches}
                    for future in as_completed(running):
                        batch = running[future]
                        self.tallies[batch.op].add(future.result())
                        self._by_family[batch.op, batch.family].add(future.result())
                        done += len(batch.numbers)
                        on_progress(done, planned)
            finally:
                workers.shutdown(cancel_futures=True)

    def supported(self, op: str) -> list[str]:
        return [variant.name for variant in variants_of(op) if not why_unsupported(variant, self.traits)]

    def short_of_cases(self, op: str) -> list[str]:
        """The variants that the device supports and that have not had their share."""
        share = 0 if self.settings.huge else self.settings.cases
        return [name for name in self.supported(op) if self.tallies[op].cases[name] < share]

    @property
    def passed(self) -> bool:
        return not any(tally.failed or self.short_of_cases(op) for op, tally in self.tallies.items())

    def _rounds(self) -> Iterator[list[Batch]]:
        settings, started = self.settings, time.monotonic()
        if settings.huge:
            yield [self._batch(op, HUGE, 1) for op in settings.ops for _ in huge_cases(op, settings.seed)]
            return
        yield self._even_round()
        for _ in range(_MOST_ROUNDS):
            yield [batch for op in settings.ops if not self.tallies[op].failed for batch in self._top_up(op)]
        while time.monotonic() - started < settings.duration:
            yield self._even_round()

    def _even_round(self) -> list[Batch]:
        count = min(_LARGEST_BATCH, max(4, self.settings.cases // 5))
        return [self._batch(op, family, count) for op in self.settings.ops for family in self._families(op)]

    def _top_up(self, op: str) -> list[Batch]:
        """More cases from each family, in proportion to how often it has reached a variant that is short."""
        wanted = dict.fromkeys(self._families(op), 0)
        for variant in self.short_of_cases(op):
            missing = self.settings.cases - self.tallies[op].cases[variant]
            rates = {f: self._by_family[op, f].cases[variant] / self._drawn[op, f] for f in wanted}
            weight = sum(rate * rate for rate in rates.values())
            for family, rate in rates.items():
                count = math.ceil(1.1 * missing * rate / weight) if weight else 10
                wanted[family] = max(wanted[family], min(count, _LARGEST_BATCH))
        return [self._batch(op, family, count) for family, count in wanted.items() if count]

    def _families(self, op: str) -> range:
        return range(len(families_of(op, self.settings.seed)))

    def _batch(self, op: str, family: int, count: int) -> Batch:
        first = self._drawn[op, family]
        self._drawn[op, family] += count
        return Batch(op, family, range(first, first + count), self.settings.seed, self.settings.device)
