"""What a sweep is made of."""

from collections.abc import Callable, Sequence
from random import Random
from typing import NamedTuple, Protocol

from benchmarks.workload import Contest, Machine


class Problem(Protocol):
    @property
    def title(self) -> str: ...

    @property
    def work(self) -> tuple[int, int]:
        """Roughly, its operations and the bytes that it moves."""

    def contest(self, machine: Machine) -> Contest: ...


Family = Callable[[Random], Problem]


class Sweep(NamedTuple):
    id: str
    title: str
    families: Sequence[Family]  # which take turns
    size: int  # in problems
    mean: float  # the targets, as the peer's time over ours
    worst: float
    seconds: float = 4  # roughly, to prepare a problem

    def problems(self, seed: int) -> list[Problem]:
        """All different."""
        random, drawn = Random(f"{self.id} {seed}"), dict[str, Problem]()
        while len(drawn) < self.size:
            problem = self.families[len(drawn) % len(self.families)](random)
            drawn.setdefault(problem.title, problem)
        return list(drawn.values())
