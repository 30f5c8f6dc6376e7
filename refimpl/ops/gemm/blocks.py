"""What the CPU's kernels of matrix products share: they sum a block of the output, and `finish_block` stores it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from layouts import Tensor
from layouts.dtypes import Array
from refimpl.access.grids import Source
from refimpl.access.memory import Runs, Writer, store
from refimpl.arithmetic.dots import INTEGER, ROWS, Arithmetic
from refimpl.arithmetic.intrinsics import address_of, pointer
from refimpl.arithmetic.post import Chain, apply_chain
from refimpl.arithmetic.scalars import f32
from refimpl.arithmetic.vectors import LANES, repeat_vector
from refimpl.ops.gemm.weights import Operand, Weights, load_block, offset_of
from refimpl.runtime.jit import jit
from refimpl.runtime.scratch import ThreadScratch

BLOCK_ROWS = 64 * ROWS
BLOCK_COLUMNS = 16 * LANES


class GemmArgs(NamedTuple):
    a: Operand
    weights: Weights
    weight_source: Source
    per_word: int  # 1 for f32 and 2 for bf16, where the weights can be read in place as words; otherwise 0
    bias: Operand
    residual: Operand
    y: Operand
    target: Writer
    arithmetic: Arithmetic
    before_residual: Chain
    after_residual: Chain
    row_starts: Array  # in a block
    step_starts: Array  # of hopper steps in a slab
    columns: int
    depth: int
    zero_point: f32
    is_scaled: bool
    has_integer_bias: bool
    adds_residual: bool
    stays_integer: bool
    post_follows_rows: bool


class Scratch(NamedTuple):
    values: Array  # f32 [row, PITCH]
    a_words: Array  # [row, PITCH], as f32
    row_words: Array  # [LANES, PITCH], as f32
    panels: Array  # [PANELS, k, LANES]
    sums: Array  # i32 [panel, row, LANES]
    totals: Array  # f32, like the sums
    spare: Array  # f32 [3, LANES * PITCH]
    before_residual: Array  # f32 [post-op parameter, column]
    after_residual: Array
    starts: Array  # i64, for Runs
    whole_row: Array  # f32: one row of a


class Kernel(NamedTuple):
    """`function(args, blocks, packed, scratch, start, stop)` computes a range of the output's blocks.

    Each row of `blocks` is (*batch index, first row, rows).
    """

    function: Callable[..., None]
    scratch: ThreadScratch[Any]
    pack: Callable[[Sequence[Tensor]], int] = lambda inputs: 0  # the address of the inputs' packed weights, if any


@jit
def finish_block(
    args: GemmArgs, scratch: Scratch, batch: Array, row: int, rows: int, column: int, columns: int
) -> None:
    """Takes the block's sums through the bias, the post-ops and the residual, and stores them."""
    results, loaded, bias, y = scratch.spare[0], scratch.spare[1], scratch.spare[2], args.y
    integers = pointer(results.ctypes.data, np.int32)
    sums, pitch = address_of(scratch.totals) if args.is_scaled else address_of(scratch.sums), scratch.sums.strides[0]
    for i in range(rows):
        for panel in range(-(-columns // LANES)):
            repeat_vector(address_of(results[panel * LANES :]), sums + panel * pitch + 4 * LANES * i, 1)
        if args.has_integer_bias:
            addends, at = pointer(args.bias.source.address, np.int32), offset_of(args.bias, batch, row + i, column)
            for j in range(columns):
                integers[j] = np.int32(integers[j] + addends[at + j * args.bias.column_step])
        at = offset_of(y, batch, row + i, column)
        if args.stays_integer:
            for j in range(columns):
                pointer(args.target.address, np.int32)[at + j * y.column_step] = integers[j]
            continue
        if args.arithmetic.kind == INTEGER and not args.is_scaled:
            for j in range(columns):
                results[j] = f32(integers[j])
        if not args.has_integer_bias:
            if i == 0 or args.bias.row_step:
                load_block(args.bias, batch, row + i, 1, column, columns, bias, scratch.starts)
            for j in range(columns):
                results[j] = (results[j] + f32(0)) + bias[j]
        if i == 0 or args.post_follows_rows:
            _gather_parameters(args, args.before_residual, row + i, column, columns, scratch.before_residual)
            _gather_parameters(args, args.after_residual, row + i, column, columns, scratch.after_residual)
        apply_chain(args.before_residual, scratch.before_residual, results, columns)
        if args.adds_residual:
            load_block(args.residual, batch, row + i, 1, column, columns, loaded, scratch.starts)
            for j in range(columns):
                results[j] += loaded[j]
            apply_chain(args.after_residual, scratch.after_residual, results, columns)
        first = args.step_starts[:1]
        store(args.target, at, Runs(first, first, columns, y.column_step, 1), results)


@jit
def _gather_parameters(args: GemmArgs, chain: Chain, row: int, column: int, columns: int, parameters: Array) -> None:
    for parameter in range(len(parameters)):
        for j in range(columns):
            parameters[parameter, j] = chain.table[parameter, row if args.post_follows_rows else column + j]
