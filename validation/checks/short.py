"""The short campaign. A CPU driver takes a second or two to build a program, so each variant keeps to a few.

They are the programs that its cases need most often, from more than one family and with each of its kernels,
and those of the cases in short.txt.
"""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import gpu
from gpu.runtime.choice import Choice, launches_of, variants_of
from gpu.runtime.launch import Declined, Program, Traits
from validation.cases.case import Case
from validation.checks.variants import FIRST_CASES, Variants, all_launches, first_cases_by_place, judge
from validation.runner.subject import Verdict, Watch

Place = tuple[int, int]  # a case's family, and its number in that

KEPT_FILE = Path(__file__).with_suffix(".txt")
KEPT = [
    (subject, (int(family), int(number)))
    for subject, family, number in re.findall(r"(?m)^(\w+/\w+) (\d+) (\d+)", KEPT_FILE.read_text(encoding="utf-8"))
]

_LEAST_FAMILIES = 2


class ShortVariants(Variants):
    """The reference still meets every family."""

    def __init__(self, op: str, seed: int) -> None:
        self.op, self._seed = op, seed

    def batch_size(self, family: int, usual: int, traits: Traits | None) -> int:
        return FIRST_CASES

    def judge(self, case: Case, device: str | None, only: str | None, is_huge: bool, watch: Watch) -> Iterator[Verdict]:
        backend = gpu.on(device)
        programs = short_programs(self.op, self._seed, backend.device.traits)
        return judge(case, backend, only, is_huge, watch, lambda choice: programs_of(choice) <= programs)


def programs_of(choice: Choice) -> frozenset[Program]:
    return frozenset(launch.program for launch in all_launches(choice))


@cache
def short_programs(op: str, seed: int, traits: Traits) -> frozenset[Program]:
    cases, chosen = first_cases_by_place(op, seed), set[Program]()
    for variant in variants_of(op):
        choices: dict[Place, Choice] = {}
        for place, case in cases.items():
            try:
                choices[place] = Choice(variant.name, launches_of(variant, case.problem, traits), {})
            except Declined:
                continue
        kept = [place for subject, place in KEPT if subject == f"{op}/{variant.name}" and place in choices]
        chosen.update(*(programs_of(choices[place]) for place in kept))
        _add_commonest(chosen, choices)
    return frozenset(chosen)


def _add_commonest(chosen: set[Program], choices: dict[Place, Choice]) -> None:
    needs = {place: programs_of(choice) for place, choice in choices.items()}
    kernels = {place: {each.kernel for each in all_launches(choice)} for place, choice in choices.items()}
    while True:
        running = [place for place in needs if needs[place] <= chosen]
        families, reached = {family for family, _ in running}, set[str]().union(*(kernels[each] for each in running))
        wanted = [place for place in needs if not kernels[place] <= reached]
        if not wanted and len(families) < _LEAST_FAMILIES:
            wanted = [place for place in needs if place[0] not in families]
        if not wanted:
            return
        counts = Counter(needs[place] - chosen for place in wanted)
        chosen.update(max(counts, key=lambda programs: counts[programs] / len(programs)))
