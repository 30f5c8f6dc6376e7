"""Joins the launches of several problems into those of one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gpu.runtime.launch import Constant, Input, Launch, Output, Scratch
from opspec.integer_clamps import Stage
from opspec.op import Problem


def joined(stages: Sequence[Stage], launches: Sequence[Sequence[Launch]]) -> list[Launch]:
    """Only the first stage, which reads the call's own inputs in their order, may have packed operands."""
    between = {stage.problem: Scratch(stage.problem.output.nbytes) for stage in stages[:-1]}

    def buffer(source: Any) -> Any:
        if isinstance(source, Problem):
            return between[source]
        return Input(source) if isinstance(source, int) else Constant(source.reshape(-1))

    def rebound(argument: Any, stage: Stage) -> Any:
        if isinstance(argument, Input):
            return buffer(stage.sources[argument.number])
        return between.get(stage.problem, argument) if isinstance(argument, Output) else argument

    return [
        replace(launch, arguments=[rebound(argument, stage) for argument in launch.arguments])
        for stage, own in zip(stages, launches, strict=True)
        for launch in own
    ]
