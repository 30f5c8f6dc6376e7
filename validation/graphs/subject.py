"""Random graphs as the subject of a campaign."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import gpu
import refimpl
from gpu.runtime.launch import Traits
from layouts import ArgumentError
from validation.cases.dice import Dice
from validation.graphs import trial
from validation.graphs.draw import draw_recipe
from validation.runner.subject import REFERENCE, STREAMS, Check, Subject, Verdict, Watch, fault_of

GRAPHS = "graph"  # its name among the ops
REPLAY_PREFIX = "graph1-"

_DEVICE = "(device)"
# Each graph needs programs of its own. A CPU driver takes seconds for each, and a GPU's a fraction of that.
_CASES_PER_DEVICE_GRAPH = {False: 40, True: 5}


class GraphCase(NamedTuple):
    script: tuple[int, ...]
    places: tuple[str, ...]


class Graphs(Subject):
    op = GRAPHS

    def families(self, seed: int) -> Sequence[Callable[[Dice], GraphCase]]:
        return [partial(_case, REFERENCE)] * STREAMS + [partial(_case, _DEVICE)] * STREAMS

    def batch_size(self, family: int, usual: int, traits: Traits | None) -> int:
        if family < STREAMS:
            return usual
        return len(range(family - STREAMS, _device_share(usual * STREAMS, traits), STREAMS))

    def sample(self, seed: int, count: int, traits: Traits | None) -> set[tuple[int, int]]:
        return super().sample(seed, count, traits) | {(STREAMS, n) for n in range(_device_share(count, traits))}

    def checks(self, cases: int, traits: Traits | None) -> list[Check]:
        note = "each graph over 4 shapes"
        return [Check(REFERENCE, cases, note), Check(_DEVICE, _device_share(cases, traits), note)]

    def judge(
        self, case: GraphCase, device: str | None, only: str | None, is_huge: bool, watch: Watch
    ) -> Iterator[Verdict]:
        recipe = draw_recipe(Dice(script=case.script))
        for place in case.places:
            watch(place)
            backend = gpu.on(device) if place == _DEVICE else None
            yield Verdict(place, fault_of(partial(trial.fault_of, recipe, backend or refimpl.backend), backend))

    def described(self, case: GraphCase) -> str:
        return str(draw_recipe(Dice(script=case.script)))

    def to_string(self, case: GraphCase) -> str:
        return REPLAY_PREFIX + ".".join(map(str, (len(case.script), *case.script)))

    def from_string(self, string: str) -> GraphCase:
        words = "".join(string.split()).strip("'\"`").removeprefix(REPLAY_PREFIX).split(".")
        if not all(word.isdecimal() for word in words) or int(words[0]) != len(words) - 1:
            raise ArgumentError("the replay string is cut short or damaged; copy all of it again")
        return GraphCase(tuple(map(int, words[1:])), (REFERENCE, _DEVICE))


def _case(place: str, dice: Dice) -> GraphCase:
    draw_recipe(dice)
    return GraphCase(tuple(dice.record), (place,))


def _device_share(cases: int, traits: Traits | None) -> int:
    return -(-cases // _CASES_PER_DEVICE_GRAPH[traits is not None and traits.is_gpu])
