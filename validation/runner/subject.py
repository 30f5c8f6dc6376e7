"""What a campaign can fuzz: one of our ops, random graphs, or a user's own kernel."""

import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import gpu
from gpu.runtime.launch import Traits
from validation.cases.case import from_replay_string, to_replay_string
from validation.cases.dice import Dice

REFERENCE = "(reference)"
STREAMS = 5  # a subject with one kind of case lists it as this many families, so that several workers can share it

# Told the name of each check before it starts, so that a crash or a hang can be put down to it.
Watch = Callable[[str], None]


class Check(NamedTuple):
    """One row of the report: a variant, the reference, a user's kernel."""

    name: str
    share: int  # the least number of cases that it must get
    note: str = ""


class Verdict(NamedTuple):
    variant: str
    fault: str | None
    programs: Sequence[Any] = ()


class DeviceLost(Exception):
    """A kernel has left the device unusable for this process, as an illegal address does on a GPU."""


class Subject(ABC):
    """By default its cases are `Case`s."""

    op: str
    needs_device = True

    @abstractmethod
    def families(self, seed: int) -> Sequence[Callable[[Dice], Any]]:
        """The kinds of case to draw."""

    @abstractmethod
    def checks(self, cases: int, traits: Traits | None) -> list[Check]:
        """What `judge` reports on, in a campaign of `cases` cases for each variant."""

    @abstractmethod
    def judge(self, case: Any, device: str | None, only: str | None, is_huge: bool, watch: Watch) -> Iterator[Verdict]:
        """Makes every check that applies to the case, or only the one named."""

    def batch_size(self, family: int, usual: int, traits: Traits | None) -> int:
        """How many cases a family gets in a round."""
        return usual

    def sample(self, seed: int, count: int, traits: Traits | None) -> set[tuple[int, int]]:
        """Few cases, by family and number, that give each check its share of `count`."""
        return {(0, number) for number in range(count)}

    def huge(self, seed: int) -> Sequence[Any]:
        return ()

    def described(self, case: Any) -> str:
        return str(case.problem)

    def to_string(self, case: Any) -> str:
        return to_replay_string(case)

    def from_string(self, string: str) -> Any:
        return from_replay_string(string)


def fault_of(check: Callable[[], str | None], backend: gpu.GpuBackend | None = None) -> str | None:
    """An exception is a fault too. A fault that the device does not survive is raised as `DeviceLost`."""
    try:
        fault = check()
    except Exception as error:
        fault = str(error) if isinstance(error, gpu.DeviceError) else traceback.format_exc()
    if fault and backend is not None and not _still_works(backend):
        raise DeviceLost(f"the device stopped working, most likely after an illegal address: {fault.splitlines()[-1]}")
    return fault


def _still_works(backend: gpu.GpuBackend) -> bool:
    try:
        backend.zeros((1,)).raw()
    except gpu.DeviceError:
        return False
    return True
