"""Judges one of our ops: the reference against the oracle, and every variant against the reference."""

import traceback
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import product
from typing import Any

import gpu
from gpu.runtime.choice import Choice, launches_of, tiles_of, traits_for, variants_of, why_unsupported
from gpu.runtime.launch import Declined, Launch, Packed, Traits, Variant
from gpu.runtime.plan import GpuPlan
from opspec.op import Problem
from validation.cases.case import Case, Family
from validation.cases.dice import Dice
from validation.checks.trial import Trial
from validation.ops import cases_module
from validation.runner.subject import REFERENCE, Check, Subject, Verdict, Watch, fault_of

FRESH = "(automatic)"
FIRST_CASES = 40  # of each family: what a default campaign starts with

_CASES_FOR_A_TILE = 16  # each other tile may cost a build


class Variants(Subject):
    def __init__(self, op: str) -> None:
        self.op = op

    def families(self, seed: int) -> Sequence[Family]:
        return families_of(self.op, seed)

    def sample(self, seed: int, count: int, traits: Traits | None) -> set[tuple[int, int]]:
        """Cases are drawn without running them. They come from few families, since each family costs builds."""
        assert traits is not None
        wanted = {variant: count for variant in variants_of(self.op) if not why_unsupported(variant, traits)}
        chosen = set()
        for (family, draw), number in product(enumerate(self.families(seed)), range(FIRST_CASES)):
            if not wanted:
                break
            problem = draw(Dice(seed, self.op, family, number)).problem
            for variant in [each for each in wanted if _accepts(each, problem, traits)]:
                chosen.add((family, number))
                wanted[variant] -= 1
                if not wanted[variant]:
                    del wanted[variant]
        return chosen

    def huge(self, seed: int) -> Sequence[Case]:
        return getattr(cases_module(self.op), "huge", lambda _: ())(Dice(seed, self.op))

    def checks(self, cases: int, traits: Traits | None) -> list[Check]:
        assert traits is not None
        variants = [_check(variant, cases, traits) for variant in variants_of(self.op)]
        reference = Check(REFERENCE, 0, "against the oracle" if cases else "")  # huge cases skip it
        return [reference, *variants, Check(FRESH, 0, "into recycled buffers")]

    def judge(self, case: Case, device: str | None, only: str | None, is_huge: bool, watch: Watch) -> Iterator[Verdict]:
        return judge(case, gpu.on(device), only, is_huge, watch)


@cache
def families_of(op: str, seed: int) -> Sequence[Family]:
    return [partial(Dice.draw, make=family) for family in cases_module(op).families(Dice(seed, op))]


def first_cases_by_place(op: str, seed: int) -> dict[tuple[int, int], Case]:
    """By family and number. Those that launch nothing are left out."""
    places = product(enumerate(families_of(op, seed)), range(FIRST_CASES))
    cases = {(family, number): draw(Dice(seed, op, family, number)) for (family, draw), number in places}
    return {place: case for place, case in cases.items() if any(y.count for y in case.problem.outputs)}


def all_launches(choice: Choice) -> list[Launch]:
    """With those that repack an input."""
    packed = (argument for launch in choice.launches for argument in launch.arguments if isinstance(argument, Packed))
    return [*(launch for each in packed for launch in each.launches), *choice.launches]


def judge(
    case: Case,
    backend: gpu.GpuBackend,
    only: str | None = None,
    is_huge: bool = False,
    watch: Watch = lambda _: None,
    may_build: Callable[[Choice], bool] | None = None,
) -> Iterator[Verdict]:
    """Checks the reference, every variant that accepts the case, its tiles, and the automatic choice."""
    watch(REFERENCE)
    try:
        trial = Trial(case)
    except Exception:
        yield Verdict(REFERENCE, traceback.format_exc())
        return
    problem, device = case.problem, backend.device

    past_limits: set[str] = set()

    def check_choice(choice: Choice) -> str | None:
        try:
            plan = GpuPlan(device, problem, choice)
        except Declined:
            past_limits.add(choice.variant + choice.tile)
            return None
        return trial.check_plan(plan)

    if only in (None, REFERENCE):
        yield Verdict(REFERENCE, fault_of(lambda: trial.check_reference(with_oracle=not is_huge)))
    for variant in variants_of(problem.op.name) if any(y.count for y in problem.outputs) else ():
        if only not in (None, variant.name):
            continue
        try:
            choices = [Choice(variant.name, launches_of(variant, problem, device.traits), {})]
            choices += [] if is_huge else other_tile(variant, problem, device.traits)
        except Declined:
            continue
        except Exception:
            yield Verdict(variant.name, traceback.format_exc())
            continue
        if may_build and not (choices := list(filter(may_build, choices))):
            continue
        watch(variant.name)
        fault = None
        for choice in choices:
            if fault := fault_of(partial(check_choice, choice), backend):
                fault = f"with the tile {choice.tile}, {fault}" if choice.tile else fault
                break
        if variant.name not in past_limits:
            yield Verdict(variant.name, fault, [each.program for choice in choices for each in choice.launches])
    if only in (None, FRESH) and not is_huge and not _chooses_other_programs(backend, problem, may_build):
        watch(FRESH)
        yield Verdict(FRESH, fault_of(lambda: trial.check_fresh(backend, backend.plan(problem)), backend))


def other_tile(variant: Variant, problem: Problem[Any], traits: Traits) -> list[Choice]:
    """For some problems, any one of the tiles that tuning could pick. The problem decides, so a replay meets it too."""
    number, rest = divmod(zlib.crc32(str(problem).encode()), _CASES_FOR_A_TILE)
    if rest or not (tiles := list(tiles_of(variant, problem, traits).items())):
        return []
    name, tiled = tiles[number % len(tiles)]
    try:
        return [Choice(variant.name, launches_of(tiled, problem, traits), {}, name)]
    except Declined:
        return []


def _chooses_other_programs(
    backend: gpu.GpuBackend, problem: Problem[Any], may_build: Callable[[Choice], bool] | None
) -> bool:
    try:
        return may_build is not None and not may_build(backend.choose(problem))
    except Exception:
        return False  # the check will report it


def _accepts(variant: Variant, problem: Problem[Any], traits: Traits) -> bool:
    try:
        return any(y.count for y in problem.outputs) and bool(launches_of(variant, problem, traits))
    except Declined:
        return False


def _check(variant: Variant, cases: int, traits: Traits) -> Check:
    if reason := why_unsupported(variant, traits):
        return Check(variant.name, 0, f"the device cannot run it: {reason}")
    lacks_ptx = variant.needs is not None and traits_for(variant, traits).is_emulated
    return Check(variant.name, cases, "the device cannot run its PTX: portable bodies ran" if lacks_ptx else "")
