"""Lets an op write a dense array, and leaves the output's layout, post-ops and rounding to reorder."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from layouts import Layout, Tensor
from opspec.op import Problem
from opspec.ops.reorder import Reorder
from refimpl.ops.movement import reorder
from refimpl.runtime.cpu import Compute, allocate


def staged(problem: Problem[Any], dtype: str, build: Callable[[Problem[Any]], Compute]) -> Compute:
    """`build` gets the problem with a dense output of that dtype and no post-ops. It must store canonical NaNs."""
    dense = Layout(problem.output.shape, dtype)
    compute = build(replace(problem, outputs=(dense,), post=()))
    if dense == problem.output and not problem.post:
        return compute
    finish = reorder.build(Problem(Reorder(), (dense,), problem.outputs, problem.post))

    def both(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        between = [allocate(dense)]
        compute(inputs, between)
        finish(between, outputs)

    return both
