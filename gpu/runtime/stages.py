"""Joins the launches of several problems into those of one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gpu.runtime.launch import Constant, Input, Launch, Output, Scratch
from opspec.stages import Stage, Written


def joined(stages: Sequence[Stage], launches: Sequence[Sequence[Launch]]) -> list[Launch]:
    """Only the first stage, which reads the call's own inputs in their order, may have packed operands."""
    between = {
        Written(stage.problem, number): Scratch(output.nbytes)
        for stage in stages[:-1]
        for number, output in enumerate(stage.problem.outputs)
    }

    def buffer(source: Any) -> Any:
        if isinstance(source, Written):
            return between[source]
        return Input(source) if isinstance(source, int) else Constant(source.reshape(-1))

    def rebound(argument: Any, stage: Stage) -> Any:
        if isinstance(argument, Input):
            return buffer(stage.sources[argument.number])
        is_scratch = isinstance(argument, Output) and stage is not stages[-1]
        return between[Written(stage.problem, argument.number)] if is_scratch else argument

    return [
        replace(launch, arguments=[rebound(argument, stage) for argument in launch.arguments])
        for stage, own in zip(stages, launches, strict=True)
        for launch in own
    ]
