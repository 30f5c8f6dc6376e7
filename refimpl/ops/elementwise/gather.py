"""Gather. The rule is in `opspec.ops.gather`."""

from opspec.op import Problem
from opspec.ops.gather import Gather, as_elementwise
from refimpl.ops.elementwise import elementwise
from refimpl.runtime.cpu import Compute


def build(problem: Problem[Gather]) -> Compute:
    return elementwise.build(as_elementwise(problem))
