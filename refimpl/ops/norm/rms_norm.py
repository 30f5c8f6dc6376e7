"""RMS norm. The rule is in `opspec.ops.rms_norm`."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from layouts import Tensor
from layouts.dtypes import Array
from opspec.op import Problem
from opspec.ops.rms_norm import RmsNorm
from refimpl.access.memory import Reader, Runs, Writer, load, reader, store, writer
from refimpl.access.staging import staged
from refimpl.arithmetic.scalars import f32
from refimpl.ops.reduce.reduce import groups_of, tree_sum
from refimpl.runtime.cpu import Compute
from refimpl.runtime.jit import jit
from refimpl.runtime.threads import in_parallel


def build(problem: Problem[RmsNorm]) -> Compute:
    return staged(problem, "f32" if problem.post else problem.output.dtype, _dense)


def _dense(problem: Problem[RmsNorm]) -> Compute:
    x, epsilon = problem.inputs[0], f32(problem.op.epsilon)
    (origins, runs), length = groups_of(x, [x.rank - 1]), x.shape[-1]
    dense = runs._replace(step=1)

    def part(source: Array, scale: Array, y: Array, start: int, stop: int) -> None:
        row, squares = np.empty((2, length), f32)
        _rows(start, stop, reader(source), origins, runs, scale, epsilon, row, squares, writer(y), dense)

    def compute(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        scale = np.array(inputs[1], f32)
        in_parallel(partial(part, inputs[0].buffer, scale, outputs[0].buffer), len(origins), 2 * length)

    return compute


@jit
def normalize(row: Array, scale: Array, epsilon: f32, squares: Array) -> None:
    for i in range(len(row)):
        squares[i] = row[i] * row[i]
    factor = f32(1) / np.sqrt(tree_sum(squares) / f32(len(row)) + epsilon)
    for i in range(len(row)):
        row[i] = row[i] * factor * scale[i]


@jit
def _rows(
    start: int,
    stop: int,
    x: Reader,
    origins: Array,
    runs: Runs,
    scale: Array,
    epsilon: f32,
    row: Array,
    squares: Array,
    y: Writer,
    dense: Runs,
) -> None:
    for number in range(start, stop):
        load(x, origins[number], runs, row)
        normalize(row, scale, epsilon, squares)
        store(y, number * len(row), dense, row)
