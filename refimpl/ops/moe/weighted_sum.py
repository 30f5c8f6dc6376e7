"""The weighted sum, spelled out as an elementwise expression."""

from opspec.op import Problem
from opspec.ops.elementwise import Elementwise
from opspec.ops.weighted_sum import WeightedSum
from refimpl.ops.elementwise import elementwise
from refimpl.runtime.cpu import Compute


def build(problem: Problem[WeightedSum]) -> Compute:
    slots = range(problem.inputs[1].shape[1])
    steps = "s = 0.0; " + "".join(f"s = fma(x2[i0, {j}], x0[x1[i0, {j}], i1], s); " for j in slots)
    last = f"s / ({' + '.join(f'x2[i0, {j}]' for j in slots)})" if problem.op.normalize else "s"
    op = Elementwise(steps + last + " + x3" * (len(problem.inputs) > 3), problem.output.shape)
    return elementwise.build(Problem(op, problem.inputs, problem.outputs, problem.post))
