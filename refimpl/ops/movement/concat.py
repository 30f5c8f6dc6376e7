"""Concat. The rule is in `opspec.ops.concat`."""

from collections.abc import Sequence

from layouts import Tensor
from opspec.op import Problem
from opspec.ops.concat import Concat, parts
from refimpl.ops.movement import reorder
from refimpl.runtime.cpu import Compute


def build(problem: Problem[Concat]) -> Compute:
    reorders = [(number, reorder.build(part)) for number, part in parts(problem)]

    def compute(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        for number, move in reorders:
            move([inputs[number]], outputs)

    return compute
