"""The definition of TopK: a stable sort of each row. `topk.py` selects the same elements faster."""

from collections.abc import Sequence

import numpy as np

from layouts.dtypes import FLOATS, NUMPY, Array
from opspec.op import Problem
from opspec.ops.topk import Topk


def evaluate(problem: Problem[Topk], inputs: Sequence[Array]) -> list[Array]:
    """Takes and gives logical values."""
    op, (x,) = problem.op, inputs
    numbers = x.astype(np.float32) if problem.inputs[0].dtype in FLOATS else x
    ranks = np.unique(numbers, return_inverse=True)[1].reshape(x.shape)  # -0 equals +0, and all NaNs share the top rank
    indices = np.argsort(-ranks if op.largest else ranks, op.axis, kind="stable").take(range(op.k), op.axis)
    if op.sort != "value":
        indices = np.sort(indices, op.axis)
    return [np.take_along_axis(x, indices, op.axis), indices.astype(NUMPY[op.index_dtype])]


def work(problem: Problem[Topk]) -> int:
    """About how many scalar steps `evaluate` takes."""
    return 100 * problem.inputs[0].count
