"""What a campaign found, as the plain values that every kind of report is made from."""

import platform
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata

from gpu.runtime.device import Device
from validation.own.kernel import OwnKernel
from validation.runner.batch import Failure, subject_named
from validation.runner.campaign import Campaign
from validation.runner.subject import Check

_FAILURES_KEPT = 2  # for each row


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
            name, runtime, driver = device.name, device.driver.description.platform, device.driver.description.version
            driver += ", through CUDA" * (device.driver.name == "CUDA")
        version = next((each.version for each in metadata.distributions(name="samebits")), "not installed")
        host = f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"
        return cls(name, runtime, driver, host, version, seed, f"{shard[0]}/{shard[1]}")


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

    @classmethod
    def of(cls, campaign: Campaign, environment: Environment, seconds: float) -> "Outcome":
        rows = [row for name in campaign.tallies for row in _rows(campaign, name)]
        return cls(environment, campaign.passed, campaign.is_interrupted, campaign.total, round(seconds, 2), rows)


def _rows(campaign: Campaign, name: str) -> Iterator[Row]:
    tally, subject, checks = campaign.tallies[name], subject_named(name), campaign.checks(name)
    kernel = name if isinstance(subject, OwnKernel) else None
    checks += [Check(each, 0) for each in tally.failed if each not in {check.name for check in checks}]
    for variant, share, note in checks:
        cases, failed = tally.cases[variant], tally.failed[variant]
        status = "failed" if failed else "short" if cases < share else "passed" if cases else "skipped"
        if status == "short":
            is_cut_short = tally.failed or campaign.is_interrupted
            note = "stopped early" if is_cut_short else "TOO FEW CASES" if cases else "NEVER REACHED"
        distinct = {each.replay: each for each in tally.failures if each.variant == variant}
        shortest = sorted(distinct.values(), key=lambda each: len(each.replay))[:_FAILURES_KEPT]
        examples = [_example(each, campaign.settings.device, kernel) for each in shortest]
        programs = len(tally.programs.get(variant, ()))
        yield Row(subject.op, variant, kernel, status, cases, programs, failed, note, examples)


def _example(failure: Failure, device: str | None, kernel: str | None) -> Example:
    options = {"--device": device, "--kernel": kernel, "--replay": failure.replay}
    words = [word for option, value in options.items() if value for word in (option, value)]
    command = shlex.join(["samebits-validate", *words]) if failure.replay else ""
    return Example(failure.problem, failure.fault, failure.replay, command)
