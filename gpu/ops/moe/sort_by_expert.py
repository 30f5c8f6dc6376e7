"""The stable sort by expert."""

import numpy as np

from gpu.include.addressing import Walk, divisor
from gpu.runtime.launch import Input, Launch, Output, Program, Traits, Variant
from opspec.op import Problem
from opspec.ops.sort_by_expert import SortByExpert


def _general(problem: Problem[SortByExpert], _: Traits) -> list[Launch]:
    (indices,) = problem.inputs
    walk = Walk.over(indices, (0, 1)) if indices.count else Walk(0, ())
    numbers = [walk.pack(), np.uint32(indices.count), divisor(max(indices.shape[1], 1))]
    program = Program.of("sort_by_expert.cl", {"SRC": indices.dtype.upper()})
    return [Launch(program, "sort_by_expert", problem.op.experts, [Input(0), *map(Output, range(3)), *numbers])]


VARIANTS = (Variant("general", _general),)
