"""The blocked CPU kernel of matmul and grouped GEMM, whose bits `definition.py` defines.

A block's sums take one slab of k after another, so each stays one chain.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from layouts import Layout, Tensor
from layouts.dtypes import BYTES, NUMPY, Array, integer_range
from layouts.placement import write_logical
from opspec.op import Problem
from opspec.ops.matmul import Gemm
from opspec.ops.product import BATCH_RANK, Matrix, Product
from refimpl.access.memory import Runs, Writer, store, writer
from refimpl.arithmetic.dots import HOPPER, INTEGER, ROWS, Arithmetic, add_dots, arithmetic_of, to_words
from refimpl.arithmetic.intrinsics import fma, pointer
from refimpl.arithmetic.post import Chain, apply_chain, chain_of
from refimpl.arithmetic.scalars import f32
from refimpl.arithmetic.vectors import LANES
from refimpl.ops.gemm import int8
from refimpl.ops.gemm.weights import PITCH, SLAB, Operand, Weights, load_block, load_weights, offset_of, operand
from refimpl.runtime.cpu import Compute
from refimpl.runtime.jit import jit
from refimpl.runtime.threads import in_parallel

_BLOCK_ROWS = 64 * ROWS
_BLOCK_COLUMNS = 16 * LANES


class GemmArgs(NamedTuple):
    a: Operand
    weights: Weights
    bias: Operand
    residual: Operand
    y: Operand
    target: Writer
    arithmetic: Arithmetic
    before_residual: Chain
    after_residual: Chain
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
    a_words: Array  # [row, PITCH]
    row_words: Array  # [LANES, PITCH]
    panel: Array  # [k, LANES]
    sums: Array  # i32 [panel, row, LANES]
    totals: Array  # f32, like the sums
    spare: Array  # f32 [3, LANES * PITCH]
    before_residual: Array  # f32 [post-op parameter, column]
    after_residual: Array
    starts: Array  # i64, for Runs
    row_starts: Array
    step_starts: Array


def build(problem: Problem[Gemm]) -> Compute:
    product, y = Product(problem), problem.output
    if product.arithmetic == "int8":
        return int8.build(problem)
    if any(max(x.order.blocks, default=1) > 1 for x in (*problem.inputs, y)) or (
        product.stays_integer and y.dtype != "i32"
    ):
        return _through_plain_tensors(problem, "i32" if product.stays_integer else y.dtype)
    arithmetic = arithmetic_of("integer" if product.arithmetic == "scaled" else product.arithmetic, product.a.dtype)
    position = product.epilogue.residual_at if product.residual else len(problem.post)
    chains = chain_of(problem.post[:position], problem.features), chain_of(problem.post[position:], problem.features)
    nothing = Matrix(0, "f32", 0, tuple(axis._replace(stride=0) for axis in product.a.axes))
    zero, own_zeros = np.zeros(1, f32), product.weight_zero_points
    every_batch = None if product.offsets else _row_blocks(np.zeros(product.batches, int), product.rows)

    def compute(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        def given(matrix: Matrix | None) -> Operand:
            return operand(matrix, inputs[matrix.number].buffer) if matrix else operand(nothing, zero)

        zeros = given(product.zero_points)
        if own_zeros is not None:
            zeros = operand(nothing, own_zeros)._replace(row_step=1)
        is_scaled = product.arithmetic == "scaled"
        rounding = product.a.dtype if product.scales and not is_scaled else None
        weights = Weights.of(product, given(product.weights), given(product.scales), zeros, rounding)
        target = outputs[0].buffer
        args = GemmArgs(
            a=given(product.a),
            weights=weights,
            bias=given(product.bias),
            residual=given(product.residual),
            y=operand(product.y, target),
            target=writer(target),
            arithmetic=arithmetic,
            before_residual=chains[0],
            after_residual=chains[1],
            columns=product.columns,
            depth=product.depth,
            zero_point=f32(problem.op.zero_point),
            is_scaled=is_scaled,
            has_integer_bias=product.bias is not None and product.bias.dtype == "i32",
            adds_residual=product.residual is not None,
            stays_integer=product.stays_integer,
            post_follows_rows=product.post_follows_rows,
        )
        blocks = _expert_blocks(inputs[2], outputs[0]) if every_batch is None else every_batch
        rows = -(-int(blocks[:, 2].max(initial=0)) // ROWS) * ROWS
        indices = np.stack(np.unravel_index(blocks[:, 0], product.batch), 1)
        count = len(blocks) * -(-product.columns // _BLOCK_COLUMNS)
        cost = rows * min(product.columns, _BLOCK_COLUMNS) * max(product.depth, 1) // 4
        in_parallel(partial(_run_blocks, args, np.hstack([indices, blocks[:, 1:]]), rows), count, cost)

    return compute


def _through_plain_tensors(problem: Problem[Gemm], dtype: str) -> Compute:
    y, plain = problem.output, Layout(problem.output.shape, dtype)
    compute = build(replace(problem, inputs=tuple(Layout(x.shape, x.dtype) for x in problem.inputs), outputs=(plain,)))

    def convert(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        result = Tensor.zeros(plain.shape, dtype)
        compute([x if x.layout.is_dense else Tensor.from_array(np.asarray(x)) for x in inputs], [result])
        values = result.buffer.clip(*integer_range(y.dtype)) if dtype == "i32" and y.dtype in BYTES else result.buffer
        write_logical(y, outputs[0].buffer, values.astype(NUMPY[y.dtype], copy=False).reshape(y.shape))

    return convert


def _expert_blocks(offsets: Tensor, y: Tensor) -> Array:
    """Also zeroes the rows that no expert has."""
    ends = np.maximum.accumulate(np.append(0, np.asarray(offsets))).clip(0, y.shape[0])
    spare = y.layout.view(0, ends[-1], y.shape[0])
    write_logical(spare, y.buffer, np.zeros(spare.shape, y.buffer.dtype))
    return _row_blocks(ends[:-1], ends[1:])


def _row_blocks(starts: Array, ends: Array | int) -> Array:
    """(batch, first row, rows) for blocks that cover each batch's rows."""
    counts = -(-(ends - starts) // _BLOCK_ROWS)
    batches = np.repeat(np.arange(len(starts)), counts)
    firsts = starts[batches] + (np.arange(len(batches)) - (np.cumsum(counts) - counts)[batches]) * _BLOCK_ROWS
    return np.stack([batches, firsts, np.minimum(np.broadcast_to(ends, len(starts))[batches] - firsts, _BLOCK_ROWS)], 1)


def _run_blocks(args: GemmArgs, blocks: Array, rows: int, start: int, stop: int) -> None:
    sums = (_BLOCK_COLUMNS // LANES, rows, LANES)
    scratch = Scratch(
        np.empty((max(rows, LANES), PITCH), f32),
        np.zeros((rows, PITCH), np.int32),
        np.zeros((LANES, PITCH), np.int32),
        np.empty((SLAB, LANES), np.int32),
        np.empty(sums, np.int32),
        np.empty(sums, f32),
        np.empty((3, LANES * PITCH), f32),
        np.empty((len(args.before_residual.table), _BLOCK_COLUMNS), f32),
        np.empty((len(args.after_residual.table), _BLOCK_COLUMNS), f32),
        np.empty((2, max(_BLOCK_ROWS, SLAB)), np.int64),
        np.arange(rows) * PITCH,
        np.arange(0, SLAB, 16),
    )
    _blocks(args, blocks, scratch, start, stop)


@jit
def _blocks(args: GemmArgs, blocks: Array, scratch: Scratch, start: int, stop: int) -> None:
    column_blocks = -(-args.columns // _BLOCK_COLUMNS)
    run = args.weights.group_size if args.is_scaled else max(args.depth, 1)
    for number in range(start, stop):
        block, column = blocks[number // column_blocks], number % column_blocks * _BLOCK_COLUMNS
        batch, row, rows = block[:BATCH_RANK], block[BATCH_RANK], block[BATCH_RANK + 1]
        columns = min(args.columns - column, _BLOCK_COLUMNS)
        for first in range(0, max(args.depth, 1), run):
            _clear(scratch.sums, rows, columns)
            end = min(first + run, args.depth)
            for k in range(first, end, SLAB):
                _add_slab(args, scratch, batch, row, rows, column, columns, k, min(end - k, SLAB))
            if args.is_scaled:
                _add_group(args.weights.scales, scratch, batch, rows, column, columns, first // run)
        _finish(args, scratch, batch, row, rows, column, columns)


@jit
def _clear(sums: Array, rows: int, columns: int) -> None:
    for panel in range(-(-columns // LANES)):
        words = pointer(sums[panel].ctypes.data, np.int32)
        for i in range(rows * LANES):
            words[i] = 0


@jit
def _add_slab(
    args: GemmArgs,
    scratch: Scratch,
    batch: Array,
    row: int,
    rows: int,
    column: int,
    columns: int,
    k: int,
    depth: int,
) -> None:
    kind, values = args.arithmetic.kind, scratch.values
    unit = 16 if kind == HOPPER else 2 if kind == INTEGER else 1
    padded = -(-depth // unit) * unit
    words = padded // 2 if kind == INTEGER else padded
    runs, length = (scratch.step_starts[: words // 16], 16) if kind == HOPPER else (scratch.step_starts[:1], words)
    row_starts = scratch.row_starts[: -(-rows // ROWS) * ROWS]

    load_block(args.a, batch, row, rows, k, depth, values[0], scratch.starts)
    if kind == INTEGER:
        for i in range(rows):
            for j in range(depth):
                values[i, j] -= args.zero_point
    _rows_to_words(args.arithmetic, values, rows, depth, padded, scratch.a_words)
    for panel in range(-(-columns // LANES)):
        lanes = min(columns - panel * LANES, LANES)
        load_weights(
            args.weights, batch, column + panel * LANES, lanes, k, depth, values, scratch.spare, scratch.starts
        )
        _rows_to_words(args.arithmetic, values, lanes, depth, padded, scratch.row_words)
        source, target = pointer(scratch.row_words.ctypes.data, np.int32), pointer(scratch.panel.ctypes.data, np.int32)
        for j in range(words):
            for lane in range(LANES):
                target[j * LANES + lane] = source[lane * PITCH + j]
        a, b, sums = scratch.a_words.ctypes.data, scratch.panel.ctypes.data, scratch.sums[panel].ctypes.data
        add_dots(args.arithmetic, a, row_starts, runs, length, b, sums)


@jit
def _rows_to_words(arithmetic: Arithmetic, values: Array, rows: int, depth: int, padded: int, words: Array) -> None:
    for i in range(rows):
        for j in range(depth, padded):
            values[i, j] = 0
        to_words(arithmetic, values[i].ctypes.data, padded, words[i].ctypes.data)


@jit
def _add_group(
    scales: Operand, scratch: Scratch, batch: Array, rows: int, column: int, columns: int, group: int
) -> None:
    own = scratch.spare[0]
    for panel in range(-(-columns // LANES)):
        lanes = min(columns - panel * LANES, LANES)
        load_block(scales, batch, column + panel * LANES, lanes, group, 1, own, scratch.starts)
        for i in range(rows):
            for lane in range(lanes):
                total = scratch.totals[panel, i, lane] if group else f32(0)
                scratch.totals[panel, i, lane] = fma(f32(scratch.sums[panel, i, lane]), own[lane * PITCH], total)


@jit
def _finish(args: GemmArgs, scratch: Scratch, batch: Array, row: int, rows: int, column: int, columns: int) -> None:
    results, loaded, y = scratch.spare[0], scratch.spare[1], args.y
    integers = pointer(results.ctypes.data, np.int32)
    sums = pointer(scratch.totals.ctypes.data if args.is_scaled else scratch.sums.ctypes.data, np.int32)
    for i in range(rows):
        for panel in range(-(-columns // LANES)):
            for lane in range(LANES):
                integers[panel * LANES + lane] = sums[(panel * scratch.sums.shape[1] + i) * LANES + lane]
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
            load_block(args.bias, batch, row + i, 1, column, columns, loaded, scratch.starts)
            for j in range(columns):
                results[j] = (results[j] + f32(0)) + loaded[j]
        if i == 0 or args.post_follows_rows:
            _gather_parameters(args, args.before_residual, row + i, column, columns, scratch.before_residual)
            _gather_parameters(args, args.after_residual, row + i, column, columns, scratch.after_residual)
        apply_chain(args.before_residual, scratch.before_residual, results, columns)
        if args.adds_residual:
            load_block(args.residual, batch, row + i, 1, column, columns, loaded, scratch.starts)
            for j in range(columns):
                results[j] += loaded[j]
            apply_chain(args.after_residual, scratch.after_residual, results, columns)
        first = scratch.step_starts[:1]
        store(args.target, at, Runs(first, first, columns, y.column_step, 1), results)


@jit
def _gather_parameters(args: GemmArgs, chain: Chain, row: int, column: int, columns: int, parameters: Array) -> None:
    for parameter in range(len(parameters)):
        for j in range(columns):
            parameters[parameter, j] = chain.table[parameter, row if args.post_follows_rows else column + j]
