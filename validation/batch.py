"""A run of cases from one family: what one worker process does at a time."""

import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple

import gpu
from gpu.choice import Choice, launches_of, variants_of
from gpu.launch import Declined
from gpu.plan import GpuPlan
from validation.case import Case, Family, to_replay_string
from validation.dice import Dice, shrink
from validation.ops import cases_module
from validation.trial import Trial

REFERENCE = "(reference)"
FRESH = "(automatic)"
HUGE = -1  # the number of the family of multi-gigabyte cases

_SHRINK_SECONDS = 15


class Batch(NamedTuple):
    op: str
    family: int
    numbers: range
    seed: int
    device: str | None


class Failure(NamedTuple):
    op: str
    variant: str
    problem: str
    fault: str
    replay: str


@dataclass
class Tally:
    """Counts by variant. The reference and the automatic choice count as two more."""

    cases: Counter[str] = field(default_factory=Counter)
    failed: Counter[str] = field(default_factory=Counter)
    programs: dict[str, set[Any]] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)

    def add(self, other: "Tally") -> None:
        self.cases.update(other.cases)
        self.failed.update(other.failed)
        self.failures += other.failures
        for variant, programs in other.programs.items():
            self.programs.setdefault(variant, set()).update(programs)


class Verdict(NamedTuple):
    variant: str
    fault: str | None
    programs: Sequence[Any] = ()


@cache
def families_of(op: str, seed: int) -> Sequence[Family]:
    return cases_module(op).families(Dice(seed, op))


def huge_cases(op: str, seed: int) -> Sequence[Case]:
    return getattr(cases_module(op), "huge", lambda _: ())(Dice(seed, op))


def judge(case: Case, backend: gpu.GpuBackend, only: str | None = None, is_huge: bool = False) -> Iterator[Verdict]:
    """Checks the reference, every variant that accepts the case, and the automatic choice."""
    try:
        trial = Trial(case)
    except Exception:
        yield Verdict(REFERENCE, traceback.format_exc())
        return
    problem, device = case.problem, backend.device

    def check_choice(choice: Choice) -> str | None:
        return trial.check_plan(GpuPlan(device, problem, choice))

    if only in (None, REFERENCE):
        yield Verdict(REFERENCE, _fault_of(lambda: trial.check_reference(with_oracle=not is_huge)))
    for variant in variants_of(problem.op.name) if any(y.count for y in problem.outputs) else ():
        if only not in (None, variant.name):
            continue
        try:
            choice = Choice(variant.name, launches_of(variant, problem, device.traits), {})
        except Declined:
            continue
        except Exception:
            yield Verdict(variant.name, traceback.format_exc())
            continue
        yield Verdict(
            variant.name, _fault_of(partial(check_choice, choice)), [each.program for each in choice.launches]
        )
    if only in (None, FRESH) and not is_huge:
        yield Verdict(FRESH, _fault_of(lambda: trial.check_fresh(backend, backend.plan(problem))))


def run_batch(batch: Batch) -> Tally:
    backend, tally = gpu.on(batch.device), Tally()
    for number in batch.numbers:
        dice = Dice(batch.seed, batch.op, batch.family, number)
        family = None if batch.family == HUGE else families_of(batch.op, batch.seed)[batch.family]
        case = family(dice) if family else huge_cases(batch.op, batch.seed)[number]
        for verdict in judge(case, backend, is_huge=family is None):
            tally.cases[verdict.variant] += 1
            tally.programs.setdefault(verdict.variant, set()).update(verdict.programs)
            if verdict.fault is None:
                continue
            tally.failed[verdict.variant] += 1
            if not tally.failures:  # the rest of a batch most likely fails for the same reason
                smallest = _shrunk(family, dice.record, verdict.variant, backend) if family else None
                shown, fault = smallest or (case, verdict.fault)
                tally.failures.append(
                    Failure(batch.op, verdict.variant, str(shown.problem), fault, to_replay_string(shown))
                )
    return tally


def _fault_of(check: Callable[[], str | None]) -> str | None:
    try:
        return check()
    except gpu.DeviceError as error:
        return str(error)
    except Exception:
        return traceback.format_exc()


def _shrunk(family: Family, record: Sequence[int], variant: str, backend: gpu.GpuBackend) -> tuple[Case, str] | None:
    found: list[tuple[Case, str]] = []

    def still_fails(script: Sequence[int]) -> bool:
        case = family(Dice(script=script))
        faults = [(case, v.fault) for v in judge(case, backend, variant) if v.variant == variant and v.fault]
        found.extend(faults)
        return bool(faults)

    shrink(record, still_fails, _SHRINK_SECONDS)
    return found[-1] if found else None
