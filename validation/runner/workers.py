"""Runs a campaign on this machine."""

from collections.abc import Callable

from validation.runner.backlog import Backlog
from validation.runner.batch import Job
from validation.runner.campaign import Campaign
from validation.runner.process import Process, news_of


def run_here(campaign: Campaign, on_progress: Callable[[], None] = lambda: None) -> None:
    """With no worker processes, jobs run in this one, where a debugger sees them."""
    if campaign.settings.jobs:
        _Workers(campaign, on_progress).run()
        return
    while jobs := campaign.next_jobs():
        for job in jobs:
            for tally in job.tallies(lambda _: None):
                campaign.record(job, tally)
                on_progress()


class _Workers:
    """Processes are started when they are needed."""

    def __init__(self, campaign: Campaign, on_progress: Callable[[], None]) -> None:
        self._campaign, self._on_progress, self._backlog = campaign, on_progress, Backlog()
        self._processes: list[Process | None] = [None] * campaign.settings.processes
        self._jobs: dict[Process, Job] = {}

    def run(self) -> None:
        try:
            while jobs := self._campaign.next_jobs():
                self._backlog.add(jobs)
                while busy := self._keep_busy():
                    for process, result in news_of(busy):
                        self._campaign.record(self._jobs[process], result)
                    self._on_progress()
        finally:
            for each in filter(None, self._processes):
                each.end()

    def _keep_busy(self) -> list[Process]:
        settings = self._campaign.settings
        for number, process in enumerate(self._processes):
            if not (process and process.is_busy) and (job := self._backlog.take(number, self._campaign.stopped)):
                if process is None or process.has_ended:
                    process = self._processes[number] = Process(settings.threads, settings.timeout)
                process.start(job.tallies)
                self._jobs[process] = job
        return [each for each in self._processes if each and each.is_busy]
