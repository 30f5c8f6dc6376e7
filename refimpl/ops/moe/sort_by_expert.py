"""The stable sort by expert."""

from collections.abc import Sequence

import numpy as np

from layouts import Tensor
from opspec.op import Problem
from opspec.ops.sort_by_expert import SortByExpert
from refimpl.runtime.cpu import Compute


def build(problem: Problem[SortByExpert]) -> Compute:
    experts, slots = problem.op.experts, problem.inputs[0].shape[1]

    def compute(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        offsets, tokens, rows = (output.buffer for output in outputs)
        chosen = np.asarray(inputs[0]).reshape(-1).clip(0, experts - 1).astype(np.uint16)
        entries = np.argsort(chosen, kind="stable")
        offsets[:] = np.bincount(chosen, minlength=experts).cumsum()
        tokens[:] = entries // max(slots, 1)
        rows[entries] = np.arange(len(entries))

    return compute
