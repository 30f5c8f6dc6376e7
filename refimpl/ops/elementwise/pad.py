"""Pad. The rule is in `opspec.ops.pad`."""

from opspec.op import Problem
from opspec.ops.pad import Pad, as_elementwise
from refimpl.ops.elementwise import elementwise
from refimpl.runtime.cpu import Compute


def build(problem: Problem[Pad]) -> Compute:
    return elementwise.build(as_elementwise(problem))
