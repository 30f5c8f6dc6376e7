"""Softmax. The rule is in `opspec.ops.softmax`."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from layouts import Tensor
from layouts.dtypes import Array
from opspec.op import Problem
from opspec.ops.softmax import Softmax
from refimpl.access.memory import Reader, Runs, load, reader
from refimpl.access.staging import staged
from refimpl.arithmetic.scalars import canonical, exp
from refimpl.ops.reduce.reduce import greatest_of, groups_of, tree_sum
from refimpl.runtime.cpu import Compute
from refimpl.runtime.jit import jit
from refimpl.runtime.threads import in_parallel


def build(problem: Problem[Softmax]) -> Compute:
    return staged(problem, "f32", _dense)


def _dense(problem: Problem[Softmax]) -> Compute:
    (x,) = problem.inputs
    axis = problem.op.axis % x.rank
    origins, runs = groups_of(x, [axis])
    length, after = x.shape[axis], math.prod(x.shape[axis + 1 :])

    def part(source: Array, y: Array, start: int, stop: int) -> None:
        row, sums = np.empty((2, length), np.float32)
        _softmax(start, stop, reader(source), origins, runs, row, sums, y)

    def compute(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        y = outputs[0].buffer.reshape(-1, length, after)
        in_parallel(partial(part, inputs[0].buffer, y), len(origins), 4 * length)

    return compute


@jit
def _softmax(start: int, stop: int, x: Reader, origins: Array, runs: Runs, row: Array, sums: Array, y: Array) -> None:
    for group in range(start, stop):
        load(x, origins[group], runs, row)
        greatest = greatest_of(row)
        for i in range(len(row)):
            row[i] = sums[i] = exp(row[i] - greatest)
        total, before, after = tree_sum(sums), group // y.shape[2], group % y.shape[2]
        for i in range(len(row)):
            y[before, i, after] = canonical(row[i] / total)
