"""The cases that `make validate` starts with, one variant at a time."""

from collections.abc import Iterator, Sequence
from functools import cache

from gpu.runtime.choice import Choice, launches_of, variants_of
from gpu.runtime.launch import Declined, Traits
from validation.cases.case import Case
from validation.checks.variants import first_cases_by_place

SEED = 0


@cache
def first_cases(op: str) -> list[Case]:
    return list(first_cases_by_place(op, SEED).values())


def accepted(cases: Sequence[Case], variant: str, traits: Traits) -> Iterator[tuple[Case, Choice]]:
    for case in cases:
        (chosen,) = (each for each in variants_of(case.problem.op.name) if each.name == variant)
        try:
            yield case, Choice(variant, launches_of(chosen, case.problem, traits), {})
        except Declined:
            continue
