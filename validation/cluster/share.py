"""The campaign of one kind of device, shared among the workers that have it."""

import dataclasses
import pickle
from collections import Counter
from collections.abc import Hashable, Sequence

from validation.cluster.offers import Offer
from validation.reporting.outcome import Outcome, Standing
from validation.runner.backlog import Backlog
from validation.runner.batch import Attempt, Crash, Job, Tally
from validation.runner.campaign import Campaign, Settings
from validation.runner.ledger import Ledger, uninterrupted

_WORKER = "(worker)"  # the check that is blamed for a case that takes its whole worker down
_MOST_LOSSES = 3  # of one case by itself; fewer may be chance


class Share:
    """A job's results come all together or not at all, so one that is lost can run again without counting twice."""

    def __init__(self, offer: Offer, settings: Settings, ledger: Ledger | None) -> None:
        self.campaign = Campaign(dataclasses.replace(settings, device=offer.device), offer.traits, ledger)
        self._environment, self._backlog = offer.environment, Backlog()
        self._under_way = 0
        self._suspects: set[tuple[str, int, int]] = set()  # jobs that were lost, and now go case by case
        self._losses = Counter[tuple[str, int, int]]()  # by case

    def standing(self) -> Standing:
        return Standing(Outcome.of(self.campaign, self._environment), self.campaign.ledger)

    def plan(self) -> None:
        """Starts the next round, once the last is over."""
        if not self._under_way and not self._backlog.has_jobs(self.campaign.stopped):
            self._backlog.add(self.campaign.next_jobs())

    def take(self, taker: Hashable) -> tuple[Job, Job] | None:
        """A job, and the part of it to run now."""
        if (job := self._backlog.take(taker, self.campaign.stopped)) is None:
            return None
        self._under_way += 1
        return job, job._replace(numbers=job.numbers[:1]) if _key(job) in self._suspects else job

    def finish(self, job: Job, worker: str, results: Sequence[Tally | Crash]) -> None:
        """A process that was ended from outside, as when its machine shuts down, is no fault of a kernel."""
        for number, result in enumerate(results):
            if isinstance(result, Crash) and result.is_from_outside:
                self.lose(_rest(job, number), worker, result)
                return
            self._record(job, worker, result)
        self.give_back(_rest(job, len(results)))

    def lose(self, job: Job, worker: str, crash: Crash | None = None) -> None:
        if job.numbers and _key(job) in self._suspects:
            case = job.subject, job.family, job.numbers[0]
            self._losses[case] += 1
            if self._losses[case] == _MOST_LOSSES:
                attempt = Attempt(_WORKER, pickle.dumps(job.drawn(job.numbers[0])[0]))
                self._record(job, worker, crash or Crash(f"its worker was lost {_MOST_LOSSES} times in a row", attempt))
        self._suspects.add(_key(job))
        self.give_back(job)

    def give_back(self, job: Job) -> None:
        self._under_way -= 1
        if job.numbers:
            self._backlog.add_urgent(job)

    def _record(self, job: Job, worker: str, result: Tally | Crash) -> None:
        with uninterrupted():
            self.campaign.record(job, result)
            self.campaign.ledger.workers[worker] += 1


def _key(job: Job) -> tuple[str, int, int]:
    return job.subject, job.family, job.numbers.stop


def _rest(job: Job, done: int) -> Job:
    return job._replace(numbers=range(job.numbers.start + done * job.numbers.step, job.numbers.stop, job.numbers.step))
