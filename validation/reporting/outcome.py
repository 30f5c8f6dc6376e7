"""What a campaign found, as the plain values that every kind of report is made from."""

import platform
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from typing import NamedTuple

from gpu.runtime.device import Device
from validation.own.kernel import OwnKernel
from validation.runner.batch import Failure, subject_named
from validation.runner.campaign import Campaign
from validation.runner.ledger import Ledger
from validation.runner.subject import Check


class Kind(NamedTuple):
    """Devices of one kind can stand in for each other."""

    device: str
    platform: str
    driver: str

    def __str__(self) -> str:
        return f"{self.device}, {self.platform}, driver {self.driver}" if self.platform else self.device


@dataclass(frozen=True)
class Environment:
    device: str
    platform: str
    driver: str
    host: str
    samebits: str
    seed: int
    shard: str

    @classmethod
    def of(cls, device: Device | None, seed: int, shard: tuple[int, int]) -> "Environment":
        """Python functions run without a device."""
        name, runtime, driver = "host", "", ""
        if device is not None:
            name, runtime, driver = device.title, device.driver.description.platform, device.driver.description.version
            driver += ", through CUDA" * (device.driver.name == "CUDA")
        version = next((each.version for each in metadata.distributions(name="samebits")), "not installed")
        host = f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"
        return cls(name, runtime, driver, host, version, seed, f"{shard[0]}/{shard[1]}")

    @property
    def kind(self) -> Kind:
        return Kind(self.device, self.platform, self.driver)


@dataclass(frozen=True)
class Example:
    """A failing case."""

    problem: str
    fault: str
    replay: str
    command: str

    def __str__(self) -> str:
        return "\n".join(filter(None, (self.problem, self.fault.rstrip(), self.command)))


@dataclass(frozen=True)
class Row:
    op: str
    variant: str
    kernel: str | None  # FILE:NAME, if it is a user's
    status: str  # "passed", "failed", "short" of cases, or "skipped"
    cases: int
    programs: int
    failed: int
    note: str
    failures: list[Example]


@dataclass(frozen=True)
class Outcome:
    environment: Environment
    passed: bool
    interrupted: bool
    cases: int
    seconds: float
    rows: list[Row]
    workers: dict[str, int]  # of a cluster: the cases that each has judged

    @classmethod
    def of(cls, campaign: Campaign, environment: Environment) -> "Outcome":
        rows = [row for name in campaign.tallies for row in _rows(campaign, name)]
        seconds, workers = round(campaign.ledger.seconds, 2), dict(campaign.ledger.workers)
        return cls(environment, campaign.passed, not campaign.is_finished, campaign.total, seconds, rows, workers)


class Standing(NamedTuple):
    """Where the campaign of one kind of device stands."""

    outcome: Outcome
    ledger: Ledger


class Resumption(NamedTuple):
    """What an unfinished campaign needs to go on."""

    code: str  # what it ran: the hashes of samebits and of users' kernels
    arguments: list[str]  # the options that chose its cases
    ledgers: list[Ledger]  # one for each outcome


@dataclass(frozen=True)
class Report:
    outcomes: list[Outcome]  # one for each kind of device
    is_of_cluster: bool
    left_out: list[str]  # workers that took no part, each with the reason
    unopened: list[str]  # devices that should have had the cases, each with the reason
    resumption: Resumption | None

    @property
    def passed(self) -> bool:
        return self.passed_where_run and not self.unopened

    @property
    def passed_where_run(self) -> bool:
        return bool(self.outcomes) and all(each.passed for each in self.outcomes)

    @property
    def interrupted(self) -> bool:
        return any(each.interrupted for each in self.outcomes)

    @property
    def cases(self) -> int:
        return sum(each.cases for each in self.outcomes)

    @property
    def seconds(self) -> float:
        return max((each.seconds for each in self.outcomes), default=0)


def _rows(campaign: Campaign, name: str) -> Iterator[Row]:
    tally, subject, checks = campaign.tallies[name], subject_named(name), campaign.checks(name)
    kernel = name if isinstance(subject, OwnKernel) else None
    checks += [Check(each, 0) for each in tally.failed if each not in {check.name for check in checks}]
    for variant, share, note in checks:
        cases, failed = tally.cases[variant], tally.failed[variant]
        status = "failed" if failed else "short" if cases < share else "passed" if cases else "skipped"
        if status == "short":
            is_cut_short = tally.failed or not campaign.is_finished
            note = "stopped early" if is_cut_short else "TOO FEW CASES" if cases else "NEVER REACHED"
        examples = [
            _example(each, campaign.settings.device, kernel) for each in tally.failures if each.variant == variant
        ]
        programs = len(tally.programs.get(variant, ()))
        yield Row(subject.op, variant, kernel, status, cases, programs, failed, note, examples)


def _example(failure: Failure, device: str | None, kernel: str | None) -> Example:
    options = {"--device": device, "--kernel": kernel, "--replay": failure.replay}
    words = [word for option, value in options.items() if value for word in (option, value)]
    command = shlex.join(["samebits-validate", *words]) if failure.replay else ""
    return Example(failure.problem, failure.fault, failure.replay, command)
