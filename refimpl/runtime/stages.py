"""Runs several plans as one."""

from collections.abc import Callable, Sequence
from typing import Any

from layouts import Tensor
from opspec.backend import Plan
from opspec.op import Problem
from opspec.stages import Stage, Written


class StagedPlan(Plan):
    def __init__(self, problem: Problem[Any], stages: Sequence[Stage], plan: Callable[[Problem[Any]], Plan]) -> None:
        self.problem, self.variant, self.declined = problem, "reference", {}
        self._stages = [(plan(stage.problem), stage.sources) for stage in stages]

    def run(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        results: dict[Problem[Any], Sequence[Tensor]] = {}

        def tensor(source: Any) -> Tensor:
            if isinstance(source, Written):
                return results[source.problem][source.number]
            return inputs[source] if isinstance(source, int) else Tensor.from_array(source)

        for plan, sources in self._stages:
            is_last = plan is self._stages[-1][0]
            results[plan.problem] = outputs if is_last else list(map(Tensor.allocate, plan.problem.outputs))
            plan.run(list(map(tensor, sources)), results[plan.problem])
