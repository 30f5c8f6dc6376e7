"""The reference's `Replay`: plans in order, each of which is set up again only when one of its buffers moves."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from layouts import Tensor
from layouts.ieee import ieee_arithmetic
from opspec.backend import Plan
from refimpl.runtime.cpu import CpuPlan, Repeat


class CpuReplay:
    predecessors: Sequence[Sequence[int]] | None = None
    is_streamed = False

    def __init__(self) -> None:
        self._calls: list[tuple[Plan, Sequence[Any], Sequence[Any]]] = []
        self._repeats: list[Repeat | None] = []
        self._users = defaultdict[Any, list[int]](list)  # the calls, by a buffer's key

    def add(self, plan: Plan, inputs: Sequence[Any], outputs: Sequence[Any], scratch: Callable[[int], Any]) -> int:
        for _, key in (each for each in (*inputs, *outputs) if not isinstance(each, Tensor)):
            self._users[key].append(len(self._calls))
        self._calls.append((plan, inputs, outputs))
        self._repeats.append(None)
        return 1

    def run(self, buffers: Mapping[Any, Any], changed: Iterable[Any], plan: int | None = None) -> None:
        for key in changed:
            for number in self._users.get(key, ()):
                self._repeats[number] = None
        with ieee_arithmetic():
            for number in range(len(self._calls)) if plan is None else [plan]:
                if repeat := self._repeats[number]:
                    repeat()
                else:
                    self._repeats[number] = self._run_call(number, buffers)

    def _run_call(self, number: int, buffers: Mapping[Any, Any]) -> Repeat | None:
        plan, *sides = self._calls[number]
        inputs, outputs = (
            [each if isinstance(each, Tensor) else Tensor.over(each[0], buffers[each[1]]) for each in side]
            for side in sides
        )
        if isinstance(plan, CpuPlan):
            return plan.run_to_repeat(inputs, outputs)
        plan.run(inputs, outputs)
        return None
