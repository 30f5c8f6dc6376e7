"""The routing of one token."""

from collections.abc import Sequence

import numpy as np

from layouts import Tensor
from opspec.op import Problem, describe
from opspec.ops.route_token import RouteToken
from opspec.ops.softmax import Softmax
from refimpl.ops.reduce import softmax
from refimpl.runtime.cpu import Compute


def build(problem: Problem[RouteToken]) -> Compute:
    experts = problem.inputs[0].shape[1]
    compute_softmax = softmax.build(describe(Softmax(), problem.inputs[:1]))

    def compute(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        weights, offsets, rows, copies = (output.buffer for output in outputs)
        scores = Tensor.zeros((1, experts), "f32")
        compute_softmax(inputs[:1], [scores])
        chosen = np.argsort(-scores.buffer, kind="stable")[: problem.op.top_k]  # all are NaN, or none
        weights[:] = scores.buffer[chosen]
        offsets[:] = np.bincount(chosen, minlength=experts).cumsum()
        rows[:] = offsets[chosen] - 1
        copies[:] = np.tile(np.asarray(inputs[1])[0], len(chosen))

    return compute
