"""The stable sort by expert."""

import numpy as np

from gpu.include.addressing import Walk, divisor
from gpu.runtime.launch import GROUP, Input, Launch, Output, Program, Traits, Variant, groups_for, require
from opspec.op import Problem
from opspec.ops.sort_by_expert import SortByExpert


def _launch(problem: Problem[SortByExpert], kernel: str, groups: int, *more: np.generic) -> Launch:
    (indices,) = problem.inputs
    walk = Walk.over(indices, (0, 1)) if indices.count else Walk(0, ())
    numbers = [walk.pack(), np.uint32(indices.count), divisor(max(indices.shape[1], 1)), *more]
    program = Program.of(f"{kernel}.cl", {"SRC": indices.dtype.upper()})
    return Launch(program, kernel, groups, [Input(0), *map(Output, range(3)), *numbers])


def _few(problem: Problem[SortByExpert], _: Traits) -> list[Launch]:
    experts = problem.op.experts
    require(problem.inputs[0].count <= GROUP, f"has more than {GROUP} entries")
    require(experts * GROUP < 1 << 32, "an expert and an entry need more than 32 bits")
    return [_launch(problem, "sort_by_rank", groups_for(experts), np.uint32(experts))]


def _general(problem: Problem[SortByExpert], _: Traits) -> list[Launch]:
    return [_launch(problem, "sort_by_expert", problem.op.experts)]


VARIANTS = (Variant("few", _few), Variant("general", _general))
