"""Argmax. The rule is in `opspec.ops.argmax`."""

from opspec.op import Problem
from opspec.ops.argmax import Argmax, as_stages
from refimpl.runtime.cpu import Compute, CpuPlan
from refimpl.runtime.stages import StagedPlan


def build(problem: Problem[Argmax]) -> Compute:
    return StagedPlan(problem, as_stages(problem), CpuPlan).run
