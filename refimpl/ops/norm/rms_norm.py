"""RMS norm. The rule is in `opspec.ops.rms_norm`."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from layouts import Tensor
from layouts.dtypes import Array
from opspec.op import Problem
from opspec.ops.rms_norm import RmsNorm
from refimpl.access.memory import Reader, Runs, Writer, load, reader_at, store, writer_at
from refimpl.access.staging import staged
from refimpl.arithmetic.scalars import f32
from refimpl.ops.reduce.reduce import groups_of, tree_sum
from refimpl.runtime.bound import BoundKernel
from refimpl.runtime.cpu import Compute, Repeat
from refimpl.runtime.jit import jit
from refimpl.runtime.scratch import ThreadScratch
from refimpl.runtime.threads import in_parallel


def build(problem: Problem[RmsNorm]) -> Compute:
    return staged(problem, "f32" if problem.post else problem.output.dtype, _dense)


class _Operand(NamedTuple):
    source: Reader
    origins: Array  # of the rows
    runs: Runs  # of one row


class _Scratch(NamedTuple):
    row: Array
    scale: Array
    squares: Array


def _dense(problem: Problem[RmsNorm]) -> Compute:
    (x, scale), y, epsilon = problem.inputs, problem.output, f32(problem.op.epsilon)
    rows, scales, length = groups_of(x, [x.rank - 1]), groups_of(scale, [0]), x.shape[-1]
    kernel, scratch = BoundKernel(_rows), ThreadScratch(_Scratch, **dict.fromkeys(_Scratch._fields, ((length,), f32)))

    def arguments(x_at: int, scale_at: int, y_at: int) -> tuple[Any, ...]:
        operands = _Operand(reader_at(x_at, x.dtype), *rows), _Operand(reader_at(scale_at, scale.dtype), *scales)
        return *operands, epsilon, writer_at(y_at, y.dtype), scratch.arrays

    def compute(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Repeat:
        addresses = tuple(tensor.buffer.ctypes.data for tensor in (*inputs, *outputs))
        task = partial(kernel.run, addresses, partial(arguments, *addresses))
        (repeat := partial(in_parallel, task, len(rows[0]), 2 * length))()
        return repeat

    return compute


@jit
def normalize(row: Array, scale: Array, epsilon: f32, squares: Array) -> None:
    for i in range(len(row)):
        squares[i] = row[i] * row[i]
    factor = f32(1) / np.sqrt(tree_sum(squares) / f32(len(row)) + epsilon)
    for i in range(len(row)):
        row[i] = row[i] * factor * scale[i]


@jit
def _rows(x: _Operand, scale: _Operand, epsilon: f32, y: Writer, scratch: _Scratch, start: int, stop: int) -> None:
    row = scratch.row
    dense = Runs(x.runs.slots[:1], x.runs.slots[:1], len(row), 1, 1)
    load(scale.source, scale.origins[0], scale.runs, scratch.scale)
    for number in range(start, stop):
        load(x.source, x.origins[number], x.runs, row)
        normalize(row, scratch.scale, epsilon, scratch.squares)
        store(y, number * len(row), dense, row)
