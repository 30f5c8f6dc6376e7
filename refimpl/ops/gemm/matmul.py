"""The blocked CPU kernel of matmul and grouped GEMM, whose bits `definition.py` defines.

A block's sums take one slab of k after another, so each stays one chain.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from layouts import Layout, Tensor
from layouts.dtypes import BYTES, NUMPY, Array, dtype_name, integer_range
from layouts.placement import write_logical
from opspec.op import Problem
from opspec.ops.matmul import Gemm
from opspec.ops.product import BATCH_RANK, Matrix, Product
from refimpl.access.grids import Source, gather, source
from refimpl.access.memory import writer_at
from refimpl.arithmetic.dots import (
    FMA,
    HOPPER,
    INTEGER,
    PANELS,
    ROWS,
    Arithmetic,
    Panels,
    add_dots,
    arithmetic_of,
    to_words,
)
from refimpl.arithmetic.intrinsics import address_of, fma, pointer
from refimpl.arithmetic.post import Chain, chain_of
from refimpl.arithmetic.scalars import f32
from refimpl.arithmetic.vectors import LANES
from refimpl.ops.gemm import int8
from refimpl.ops.gemm.blocks import BLOCK_COLUMNS, BLOCK_ROWS, GemmArgs, Kernel, Scratch, finish_block
from refimpl.ops.gemm.transposing import STEP_WORDS, add_vector_dots, transpose_words
from refimpl.ops.gemm.weights import PITCH, SLAB, Operand, Weights, load_block, load_weights, offset_of, operand
from refimpl.runtime.bound import BoundKernel
from refimpl.runtime.cpu import Compute, Repeat
from refimpl.runtime.jit import jit
from refimpl.runtime.scratch import Specifications, ThreadScratch
from refimpl.runtime.threads import in_parallel

_ROW_STARTS, _STEP_STARTS = np.arange(BLOCK_ROWS) * PITCH, np.arange(0, SLAB, 16)


def build(problem: Problem[Gemm]) -> Compute:
    product, y = Product(problem), problem.output
    if any(max(x.order.blocks, default=1) > 1 for x in (*problem.inputs, y)) or (
        product.stays_integer and y.dtype != "i32"
    ):
        return _through_plain_tensors(problem, "i32" if product.stays_integer else y.dtype)
    kind_of_sums = {"scaled": "integer", "int8": "fma"}.get(product.arithmetic, product.arithmetic)
    arithmetic = arithmetic_of(kind_of_sums, product.a.dtype)
    per_word = _per_word(product) if arithmetic.kind == FMA else 0
    position = product.epilogue.residual_at if product.residual else len(problem.post)
    chains = chain_of(problem.post[:position], problem.features), chain_of(problem.post[position:], problem.features)
    nothing = Matrix(0, "f32", 0, tuple(axis._replace(stride=0) for axis in product.a.axes))
    zero, own_zeros = np.zeros(1, f32), product.weight_zero_points
    every_batch = None if product.offsets else _row_blocks(product, np.zeros(product.batches, int), product.rows)
    scratch = _scratch(min(product.rows + -product.rows % ROWS, BLOCK_ROWS), product.depth if per_word else 0, chains)
    if product.arithmetic == "int8":
        kernel = int8.kernel(product, problem.inputs[product.weights.number], scratch)
    else:
        kernel = Kernel(_blocks, ThreadScratch(Scratch, **scratch))
    bound = BoundKernel(kernel.function)

    def args_for(addresses: Sequence[int]) -> GemmArgs:
        def given(matrix: Matrix | None) -> Operand:
            return operand(matrix, addresses[matrix.number]) if matrix else operand(nothing, zero.ctypes.data)

        zeros = given(product.zero_points)
        if own_zeros is not None:
            zeros = operand(nothing._replace(dtype=dtype_name(own_zeros.dtype)), own_zeros.ctypes.data)
            zeros = zeros._replace(row_step=1)
        is_scaled = product.arithmetic == "scaled"
        rounding = product.a.dtype if product.scales and not is_scaled else None
        return GemmArgs(
            a=given(product.a),
            weights=Weights.of(product, given(product.weights), given(product.scales), zeros, rounding),
            weight_source=source(addresses[product.weights.number], product.weights.dtype),
            per_word=per_word,
            bias=given(product.bias),
            residual=given(product.residual),
            y=operand(product.y, addresses[-1]),
            target=writer_at(addresses[-1], y.dtype),
            arithmetic=arithmetic,
            before_residual=chains[0],
            after_residual=chains[1],
            row_starts=_ROW_STARTS,
            step_starts=_STEP_STARTS,
            columns=product.columns,
            depth=product.depth,
            zero_point=f32(problem.op.zero_point),
            is_scaled=is_scaled,
            has_integer_bias=product.bias is not None and product.bias.dtype == "i32",
            adds_residual=product.residual is not None,
            stays_integer=product.stays_integer,
            post_follows_rows=product.post_follows_rows,
        )

    def compute(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Repeat | None:
        addresses, packed = [tensor.buffer.ctypes.data for tensor in (*inputs, *outputs)], kernel.pack(inputs)
        blocks = _expert_blocks(product, inputs[2], outputs[0]) if every_batch is None else every_batch
        rows = min(product.rows, BLOCK_ROWS) if every_batch is not None else int(blocks[:, -1].max(initial=0))
        count = len(blocks) * -(-product.columns // BLOCK_COLUMNS)
        cost = (rows + -rows % ROWS) * min(product.columns, BLOCK_COLUMNS) * max(product.depth, 1) // 4
        key = *addresses, packed, every_batch is None and (blocks.ctypes.data, len(blocks))
        task = partial(bound.run, key, lambda: (args_for(addresses), blocks, packed, kernel.scratch.arrays))
        (repeat := partial(in_parallel, task, count, cost))()
        return None if every_batch is None else repeat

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


def _expert_blocks(product: Product, offsets: Tensor, y: Tensor) -> Array:
    """Also zeroes the rows that no expert has."""
    ends = np.maximum.accumulate(np.append(0, np.asarray(offsets))).clip(0, y.shape[0])
    spare = y.layout.view(0, ends[-1], y.shape[0])
    write_logical(spare, y.buffer, np.zeros(spare.shape, y.buffer.dtype))
    return _row_blocks(product, ends[:-1], ends[1:])


def _row_blocks(product: Product, starts: Array, ends: Array | int) -> Array:
    """(*batch index, first row, rows) for blocks that cover each batch's rows."""
    counts = -(-(ends - starts) // BLOCK_ROWS)
    batches = np.repeat(np.arange(len(starts)), counts)
    firsts = starts[batches] + (np.arange(len(batches)) - (np.cumsum(counts) - counts)[batches]) * BLOCK_ROWS
    rows = np.minimum(np.broadcast_to(ends, len(starts))[batches] - firsts, BLOCK_ROWS)
    return np.stack([*np.unravel_index(batches, product.batch), firsts, rows], 1)


def _per_word(product: Product) -> int:
    weights, count = product.weights, {"f32": 1, "bf16": 2}.get(product.weights.dtype, 0)
    is_whole = count and weights.rows.stride % count == 0 and product.depth % (STEP_WORDS * count) == 0
    return count if is_whole and weights.columns.stride == 1 else 0


def _scratch(rows: int, whole_row: int, chains: Sequence[Chain]) -> Specifications:
    sums = (BLOCK_COLUMNS // LANES, rows, LANES)
    return {
        "values": ((max(rows, LANES), PITCH), f32),
        "a_words": ((rows, PITCH), f32),
        "row_words": ((LANES, PITCH), f32),
        "panels": ((PANELS, SLAB, LANES), np.int32),
        "sums": (sums, np.int32),
        "totals": (sums, f32),
        "spare": ((3, LANES * PITCH), f32),
        "before_residual": ((len(chains[0].table), BLOCK_COLUMNS), f32),
        "after_residual": ((len(chains[1].table), BLOCK_COLUMNS), f32),
        "starts": ((2, max(BLOCK_ROWS, SLAB)), np.int64),
        "whole_row": ((whole_row,), f32),
    }


@jit
def _blocks(args: GemmArgs, blocks: Array, packed: int, scratch: Scratch, start: int, stop: int) -> None:
    column_blocks = -(-args.columns // BLOCK_COLUMNS)
    run = args.weights.group_size if args.is_scaled else max(args.depth, 1)
    for number in range(start, stop):
        block, column = blocks[number // column_blocks], number % column_blocks * BLOCK_COLUMNS
        batch, row, rows = block[:BATCH_RANK], block[BATCH_RANK], block[BATCH_RANK + 1]
        columns = min(args.columns - column, BLOCK_COLUMNS)
        for first in range(0, max(args.depth, 1), run):
            _clear(scratch.sums, rows, columns)
            end = min(first + run, args.depth)
            if rows == 1 and args.per_word and columns % LANES == 0:
                _add_row(args, scratch, batch, row, column, columns)
            else:
                for k in range(first, end, SLAB):
                    _add_slab(args, scratch, batch, row, rows, column, columns, k, min(end - k, SLAB))
            if args.is_scaled:
                _add_group(args.weights.scales, scratch, batch, rows, column, columns, first // run)
        finish_block(args, scratch, batch, row, rows, column, columns)


@jit
def _clear(sums: Array, rows: int, columns: int) -> None:
    for panel in range(-(-columns // LANES)):
        words = pointer(sums[panel].ctypes.data, np.int32)
        for i in range((rows + -rows % ROWS) * LANES):
            words[i] = 0


@jit
def _add_row(args: GemmArgs, scratch: Scratch, batch: Array, row: int, column: int, columns: int) -> None:
    """One row of `a` uses each weight once, so the weights go from memory straight into the sums."""
    codes, per_word, a = args.weights.codes, args.per_word, scratch.whole_row
    load_block(args.a, batch, row, 1, 0, args.depth, a, scratch.starts)
    for panel in range(columns // LANES):
        weights = codes.source.address + offset_of(codes, batch, column + panel * LANES, 0) * 4 // per_word
        steps, sums = args.depth // (STEP_WORDS * per_word), address_of(scratch.sums[panel])
        add_vector_dots(weights, codes.row_step // per_word, steps, per_word == 2, address_of(a), sums)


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
    kind, codes = args.arithmetic.kind, args.weights.codes
    unit = 16 if kind == HOPPER else 2 if kind == INTEGER else 1
    padded = -(-depth // unit) * unit
    words = padded // 2 if kind == INTEGER else padded
    runs, length = (args.step_starts[: words // 16], 16) if kind == HOPPER else (args.step_starts[:1], words)
    row_starts = args.row_starts[: -(-rows // ROWS) * ROWS]

    values = scratch.a_words if kind == FMA else scratch.values
    load_block(args.a, batch, row, rows, k, depth, values[0], scratch.starts)
    if kind == INTEGER:
        for i in range(rows):
            for j in range(depth):
                values[i, j] -= args.zero_point
    _rows_to_words(args.arithmetic, values, rows, len(row_starts), depth, padded, scratch.a_words)
    a, panels = address_of(scratch.a_words), -(-columns // LANES)
    for panel in range(panels):
        first, before = column + panel * LANES, panel % PANELS
        b = address_of(scratch.panels[before])
        lanes, at = min(columns - panel * LANES, LANES), offset_of(codes, batch, first, k)
        if args.per_word == 1 and lanes == LANES:
            transpose_words(codes.source.address + at * 4, codes.row_step, depth // STEP_WORDS, b)
        elif kind == FMA and codes.row_step == 1 and not args.weights.are_codes:
            _gather_panel(args.weight_source, at, codes.column_step, lanes, depth, scratch.starts, b)
        else:
            values = scratch.row_words if kind == FMA else scratch.values
            load_weights(args.weights, batch, first, lanes, k, depth, values, scratch.spare, scratch.starts)
            _rows_to_words(args.arithmetic, values, lanes, LANES, depth, padded, scratch.row_words)
            transpose_words(address_of(scratch.row_words), PITCH, -(-words // STEP_WORDS), b)
        if before == PANELS - 1 or panel == panels - 1:
            together = Panels(before + 1, scratch.panels.strides[0], scratch.sums.strides[0])
            sums = address_of(scratch.sums[panel - before])
            add_dots(args.arithmetic, a, row_starts, runs, length, address_of(scratch.panels), sums, together)


@jit
def _gather_panel(weights: Source, at: int, step: int, lanes: int, depth: int, spare: Array, panel: int) -> None:
    """For weights whose columns of the product lie side by side."""
    for k in range(depth):
        spare[0, k] = at + k * step
    for lane in range(LANES):
        spare[1, lane] = lane if lane < lanes else -1
    gather(weights, spare[0, :depth], spare[1, :LANES], panel)


@jit
def _rows_to_words(
    arithmetic: Arithmetic, values: Array, rows: int, all_rows: int, depth: int, padded: int, words: Array
) -> None:
    """For "fma" the values are the words already. Spare rows get zeros, since other bits could be slow to multiply."""
    for i in range(0 if arithmetic.kind == FMA else rows):
        for j in range(depth, padded):
            values[i, j] = 0
        to_words(arithmetic, address_of(values[i]), padded, address_of(words[i]))
    for i in range(rows, all_rows):
        for j in range(padded):
            words[i, j] = 0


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
