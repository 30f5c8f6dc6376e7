"""The cases that `make validate` starts with, one variant at a time."""

from collections.abc import Iterator, Sequence
from functools import cache

from gpu.runtime.choice import Choice, launches_of, variants_of
from gpu.runtime.launch import Declined, Launch, Packed, Traits
from validation.cases.case import Case
from validation.cases.dice import Dice
from validation.checks.variants import families_of

_SEED, _CASES_PER_FAMILY = 0, 40


@cache
def first_cases(op: str) -> list[Case]:
    families = enumerate(families_of(op, _SEED))
    cases = (draw(Dice(_SEED, op, family, number)) for family, draw in families for number in range(_CASES_PER_FAMILY))
    return [case for case in cases if any(y.count for y in case.problem.outputs)]


def accepted(cases: Sequence[Case], variant: str, traits: Traits) -> Iterator[tuple[Case, Choice]]:
    for case in cases:
        (chosen,) = (each for each in variants_of(case.problem.op.name) if each.name == variant)
        try:
            yield case, Choice(variant, launches_of(chosen, case.problem, traits), {})
        except Declined:
            continue


def all_launches(choice: Choice) -> list[Launch]:
    """With those that repack an input."""
    packed = (argument for launch in choice.launches for argument in launch.arguments if isinstance(argument, Packed))
    return [*(launch for each in packed for launch in each.launches), *choice.launches]
