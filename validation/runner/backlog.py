"""Which process takes which job."""

from collections import deque
from collections.abc import Collection, Hashable, Iterable

from validation.runner.batch import Job


class Backlog:
    """Neighbouring jobs need the same programs, and two takers that took turns would each build them all.

    So a taker keeps to the subjects that it knows, then starts one of its own, and only then helps with the longest.
    """

    def __init__(self) -> None:
        self._waiting: dict[str, deque[Job]] = {}
        self._urgent: list[Job] = []
        self._takers: dict[str, list[Hashable]] = {}  # by subject, in the order in which they came

    def add(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            self._waiting.setdefault(job.subject, deque()).append(job)

    def add_urgent(self, job: Job) -> None:
        self._urgent.append(job)

    def has_jobs(self, stopped: Collection[str]) -> bool:
        """Those of the stopped subjects are dropped."""
        self._waiting = {name: jobs for name, jobs in self._waiting.items() if jobs and name not in stopped}
        self._urgent = [job for job in self._urgent if job.subject not in stopped]
        return bool(self._waiting or self._urgent)

    def take(self, taker: Hashable, stopped: Collection[str]) -> Job | None:
        if not self.has_jobs(stopped):
            return None
        if self._urgent:
            return self._urgent.pop()

        def fitness(name: str) -> tuple[bool, int, int]:
            takers = self._takers.get(name, ())
            return taker in takers, -len(takers), len(self._waiting[name])

        name = max(self._waiting, key=fitness)
        takers = self._takers.setdefault(name, [])
        takers += [taker] * (taker not in takers)
        return self._waiting[name].pop() if takers.index(taker) % 2 else self._waiting[name].popleft()
