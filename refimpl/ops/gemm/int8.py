"""The blocked CPU kernel of `accumulate="int8"`, whose bits `definition.py` defines.

Processors multiply unsigned bytes by signed ones. So a signed weight and its zero point both have their sign bits
flipped, which keeps their difference, and the zero point enters a run's sum once, times the sum of the run's codes.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils

from layouts import Layout, Tensor
from layouts.dtypes import Array
from opspec.compressed import codes_per_byte
from opspec.ops.matmul import INT8_RUN
from opspec.ops.product import BATCH_RANK, Product
from refimpl.access.memory import Runs, load
from refimpl.arithmetic.intrinsics import address_of, float_of, intrinsic, pointer
from refimpl.arithmetic.scalars import f32
from refimpl.arithmetic.vectors import F32, I32, I64, LANES, Vector, fold, prefetch, word_at
from refimpl.ops.gemm.blocks import BLOCK_COLUMNS, GemmArgs, Kernel, Scratch, finish_block
from refimpl.ops.gemm.transposing import STEP_WORDS, transpose_words
from refimpl.ops.gemm.weights import load_block, offset_of
from refimpl.runtime.jit import jit
from refimpl.runtime.scratch import Specifications, ThreadScratch, aligned

_TILE_ROWS = 4
_QUADS = INT8_RUN // 4
# A quantized run, in words: its codes, its scale, and minus the sum of its codes.
_SCALE, _OPPOSITE_SUM, _RUN_WORDS = _QUADS, _QUADS + 1, _QUADS + 2


class _Panels(NamedTuple):
    """A panel is LANES columns over the whole depth. Its lines of LANES words hold codes, f32 scales and i32 zeros."""

    code_lines: int
    scale_lines: int
    zero_lines: int  # one for each group, or one for all of them
    mask: int  # of a code
    sign_bit: int  # 0 for unsigned codes
    batch_steps: tuple[int, ...]  # in packed weights, from one matrix's panels to the next one's

    @classmethod
    def of(cls, product: Product, batch: Sequence[int]) -> "_Panels":
        bits, sizes = 8 // codes_per_byte(product.code_type), (*[1] * (BATCH_RANK - len(batch)), *batch)
        lines = -(-product.depth // INT8_RUN) * bits, product.groups, product.groups if product.zero_points else 1
        steps = [math.prod(sizes[axis + 1 :]) * -(-product.columns // LANES) * (n > 1) for axis, n in enumerate(sizes)]
        return cls(*lines, (1 << bits) - 1, product.code_type.startswith("i") << bits - 1, tuple(steps))


class _Workspace(NamedTuple):
    panels: _Panels
    runs: Array  # i32 [row, run, _RUN_WORDS]
    staged: Array  # u8 [LANES, byte]: codes that cannot be read in place
    lines: Array  # of one panel
    shared: Scratch


def kernel(product: Product, codes: Layout, shared: Specifications) -> Kernel:
    panels, runs = _Panels.of(product, codes.shape[:-2]), -(-product.depth // INT8_RUN)

    def workspace(runs: Array, staged: Array, lines: Array, **others: Array) -> _Workspace:
        return _Workspace(panels, runs, staged, lines, Scratch(**others))

    scratch = ThreadScratch(
        workspace,
        runs=((shared["sums"][0][1], runs, _RUN_WORDS), np.int32),
        staged=((LANES, 4 * panels.code_lines), np.uint8),
        lines=((sum(panels[:3]), LANES), np.int32),
        **shared | {"whole_row": ((runs * INT8_RUN,), f32)},
    )
    numbers = [each.number for each in (product.weights, product.scales, product.zero_points) if each]
    own_zeros = np.zeros(1, np.uint8) if product.weight_zero_points is None else product.weight_zero_points
    form = "int8 panels", product.code_type, own_zeros.tobytes()

    def pack(inputs: Sequence[Tensor]) -> int:
        """Only prepared weights. A model may pair the same codes with other scales, so the key tells those apart."""
        kept = [forms for number in numbers if (forms := inputs[number].packed) is not None]
        if len(kept) < len(numbers):
            return 0
        key = form, *[forms.setdefault("identity", object()) for forms in kept[1:]]
        if (words := kept[0].get(key)) is None:
            parts = [*(np.asarray(inputs[number]) for number in numbers), own_zeros[:, None]]
            words = kept[0].setdefault(key, _packed(panels, *parts[:3]))
        return int(words.ctypes.data)

    return Kernel(_blocks, scratch, pack)


def _packed(panels: _Panels, codes: Array, scales: Array, zeros: Array) -> Array:
    """[..., panel, line, LANES], as `_load_panel` gives them."""
    *batch, columns, length = codes.shape
    words = np.zeros((*batch, columns + -columns % LANES, sum(panels[:3])), np.int32)
    own, first_zero = words[..., :columns, :], panels.code_lines + panels.scale_lines
    own.view(np.uint8)[..., :length] = codes.view(np.uint8)
    with np.errstate(invalid="ignore"):  # a signalling NaN
        own.view(f32)[..., panels.code_lines : first_zero] = scales
    own[..., first_zero:] = zeros.view(np.uint8) & panels.mask ^ panels.sign_bit
    transposed = words.reshape(-1, LANES, words.shape[-1]).swapaxes(1, 2)
    packed = aligned(transposed.shape, np.int32)
    packed[:] = transposed
    return packed


@jit
def _blocks(args: GemmArgs, blocks: Array, packed: int, work: _Workspace, start: int, stop: int) -> None:
    column_blocks, scratch = -(-args.columns // BLOCK_COLUMNS), work.shared
    for number in range(start, stop):
        block, column = blocks[number // column_blocks], number % column_blocks * BLOCK_COLUMNS
        batch, row, rows = block[:BATCH_RANK], block[BATCH_RANK], block[BATCH_RANK + 1]
        columns, first_panel = min(args.columns - column, BLOCK_COLUMNS), column // LANES
        for axis in range(BATCH_RANK):
            first_panel += batch[axis] * work.panels.batch_steps[axis]
        for i in range(rows if number == start or column == 0 else 0):
            load_block(args.a, batch, row + i, 1, 0, args.depth, scratch.whole_row, scratch.starts)
            _quantize(scratch.whole_row, args.depth, args.weights.are_nibbles, work.runs[i])
        for i in range(-(-columns // LANES)):
            panel = packed + (first_panel + i) * 4 * LANES * len(work.lines) if packed else address_of(work.lines)
            if not packed:
                _load_panel(args, batch, column + i * LANES, min(columns - i * LANES, LANES), work)
            _multiply_panel(rows, panel, work, address_of(scratch.sums[i]))
        finish_block(args, scratch, batch, row, rows, column, columns)


@jit
def _quantize(row: Array, depth: int, for_nibbles: bool, runs: Array) -> None:
    """For nibbles, each eight codes have the even ones first, as the low halves of a word of weights are."""
    for k in range(depth, len(row)):
        row[k] = 0
    for run in range(len(runs)):
        start, codes = address_of(row) + 4 * INT8_RUN * run, pointer(address_of(runs[run]), np.int8)
        values, bits, largest = pointer(start, np.float32), pointer(start, np.int32), np.int32(0)
        for k in range(INT8_RUN):
            largest = max(largest, np.int32(bits[k] & 0x7FFFFFFF))
        scale, total = float_of(largest) / f32(127) if largest < 0x7F800000 else f32(np.nan), np.int32(0)
        for k in range(INT8_RUN):
            bits[k] = np.int32(min(max(np.rint(values[k] / scale), f32(-127)), f32(127)) if scale > 0 else f32(0))
        for k in range(INT8_RUN):
            total = np.int32(total + bits[k])
        if for_nibbles:
            for k in range(INT8_RUN):
                codes[k // 8 * 8 + k % 2 * 4 + k % 8 // 2] = bits[k]
        else:
            for k in range(INT8_RUN):
                codes[k] = bits[k]
        pointer(address_of(runs[run]), np.float32)[_SCALE], runs[run, _OPPOSITE_SUM] = scale, -total


@jit
def _load_panel(args: GemmArgs, batch: Array, column: int, lanes: int, work: _Workspace) -> None:
    """Spare lanes keep any bits, since their results are dropped. So do spare bytes, since they meet codes of 0."""
    codes, scales, zeros = args.weights.codes, args.weights.scales, args.weights.zero_points
    panels, starts = work.panels, work.shared.starts
    rows, pitch = codes.source.address + offset_of(codes, batch, column, 0), codes.row_step
    if lanes < LANES or args.depth % INT8_RUN or codes.column_step != 1 or pitch % 4:
        for lane in range(lanes):
            source = pointer(rows + lane * pitch, np.uint8)
            for k in range(args.depth // 2 if args.weights.are_nibbles else args.depth):
                work.staged[lane, k] = source[k * codes.column_step]
        rows, pitch = address_of(work.staged), work.staged.shape[1]
    transpose_words(rows, pitch // 4, panels.code_lines // STEP_WORDS, address_of(work.lines))

    first, zero_lines = offset_of(zeros, batch, column, 0), work.lines[panels.code_lines + panels.scale_lines :]
    for lane in range(lanes):
        starts[0, lane], starts[1, lane] = lane * scales.row_step, lane
        source = pointer(zeros.source.address + first + lane * zeros.row_step, np.uint8)
        for group in range(panels.zero_lines):
            zero_lines[group, lane] = source[group * zeros.column_step] & panels.mask ^ panels.sign_bit
    by_lane = Runs(starts[0, :lanes], starts[1, :lanes], panels.scale_lines, scales.column_step, LANES)
    load(scales.source, offset_of(scales, batch, column, 0), by_lane, work.lines[panels.code_lines])


@jit
def _multiply_panel(rows: int, panel: int, work: _Workspace, sums: int) -> None:
    panels, line = work.panels, 4 * LANES
    groups, sign_bits = panels.scale_lines, panels.sign_bit * (0xFFFFFFFF // panels.mask)
    sizes = rows, groups, work.runs.shape[1] // groups, LANES if panels.zero_lines > 1 else 0, sign_bits
    scales = panel + panels.code_lines * line
    addresses = address_of(work.runs), panel, scales, scales + groups * line, panel + len(work.lines) * line, sums
    _tiles(panels.mask == 15, (*sizes, len(work.lines) * LANES // work.runs.shape[1], *addresses))


def _emit_tiles(builder: Any, height: int, first: Any, count: Any, are_nibbles: bool, arguments: Sequence[Any]) -> None:
    """`count` register tiles of `height` rows, from the row `first` on."""
    _, groups, runs_in_group, zero_step, sign_bits, words_per_run = arguments[:6]
    pointers = (builder.inttoptr(each, I32.as_pointer()) for each in arguments[6:])
    runs, weights, weight_scales, zeros, next_panel, sums = pointers
    flips = Vector.broadcast(builder, cgutils.alloca_once_value(builder, builder.trunc(sign_bits, I32)))
    words = _QUADS // 2 if are_nibbles else _QUADS

    def quads(run: Any) -> list[Vector]:
        loaded = [Vector.load(builder, word_at(builder, weights, run, words * LANES, k * LANES)) for k in range(words)]
        for line in range(words + 2 if height == 1 else 0):  # a single row waits for memory
            prefetch(builder, word_at(builder, next_panel, builder.mul(run, words_per_run), 1, line * LANES))
        unsigned = [word ^ flips for word in loaded]
        return [half & 0x0F0F0F0F for word in unsigned for half in (word, word >> 4)] if are_nibbles else unsigned

    def add_tile(tile: Any) -> None:
        rows = [builder.add(first, builder.add(builder.mul(tile, I64(height)), I64(i))) for i in range(height)]
        starts = [
            word_at(builder, runs, builder.mul(row, builder.mul(groups, runs_in_group)), _RUN_WORDS) for row in rows
        ]

        def add_group(group: Any, totals: list[Vector]) -> list[Vector]:
            scale = Vector.load(builder, word_at(builder, weight_scales, group, LANES)).view(F32)
            zero = Vector.load(builder, word_at(builder, zeros, builder.mul(group, zero_step), 1))

            def add_run(within: Any, totals: list[Vector]) -> list[Vector]:
                run = builder.add(builder.mul(group, runs_in_group), within)

                def of_rows(word: int) -> list[Vector]:
                    return [Vector.broadcast(builder, word_at(builder, each, run, _RUN_WORDS, word)) for each in starts]

                exact = [zero.dot_pairs(opposite) for opposite in of_rows(_OPPOSITE_SUM)]
                for k, quad in enumerate(quads(run)):
                    exact = [c.plus_dot_quads(quad, codes) for c, codes in zip(exact, of_rows(k), strict=True)]
                terms = zip(exact, of_rows(_SCALE), totals, strict=True)
                return [each.convert("sitofp", F32).call("fma", own.view(F32) * scale, c) for each, own, c in terms]

            return fold(runs_in_group, totals, add_run)

        for row, total in zip(rows, fold(groups, [flips.view(F32).full(0.0)] * height, add_group), strict=True):
            total.store(word_at(builder, sums, row, LANES))

    with cgutils.for_range(builder, count) as loop:
        add_tile(loop.index)


@intrinsic
def _tiles(_: Any, are_nibbles: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        given = cgutils.unpack_tuple(builder, values[1])
        tiles, rest = builder.udiv(given[0], I64(_TILE_ROWS)), builder.urem(given[0], I64(_TILE_ROWS))
        with builder.if_else(values[0]) as branches:
            for branch, are_nibbles in zip(branches, (True, False), strict=True):
                with branch:
                    _emit_tiles(builder, _TILE_ROWS, I64(0), tiles, are_nibbles, given)
                    _emit_tiles(builder, 1, builder.sub(given[0], rest), rest, are_nibbles, given)
        return context.get_dummy_value()

    return types.none(types.boolean, arguments), generate
