"""The blocked CPU kernel of attention, whose bits `definition.py` defines.

The queries that share a head of k and v are rows, by position and then head. A panel is LANES rows, one in each lane,
so that keys enter as they lie and all of a query's arithmetic stays in its lane. A tile's panels share a block of keys.
"""

import threading
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from layouts import Layout, Tensor
from layouts.dtypes import Array
from opspec.op import Problem
from opspec.ops.attention import BLOCK, SPAN, Attention
from refimpl.access.memory import Reader, Runs, Writer, fill, load, reader, store, writer
from refimpl.access.staging import staged
from refimpl.arithmetic.dots import HOPPER, ONE_PANEL, ROWS, Arithmetic, add_dots, arithmetic_of, to_words
from refimpl.arithmetic.intrinsics import fma, pointer
from refimpl.arithmetic.scalars import f32
from refimpl.arithmetic.sums import STEP
from refimpl.arithmetic.vectors import LANES
from refimpl.ops.attention.definition import (
    BF16,
    F16,
    F32,
    LEAST_LEVEL,
    UNSEEN,
    drop,
    level_for,
    normalized,
    score,
    seen_keys,
    weight,
    weight_type,
)
from refimpl.runtime.bound import BoundKernel
from refimpl.runtime.cpu import Compute
from refimpl.runtime.jit import jit
from refimpl.runtime.threads import in_parallel

_TILE_ROWS = 8 * LANES
_SCORES = BLOCK * LANES  # of a panel and a block


class Operand(NamedTuple):
    source: Reader
    origins: Array  # [B, heads]: the offset of each matrix
    row_step: int
    column_step: int


class KernelArguments(NamedTuple):
    q: Operand
    k: Operand
    v: Operand
    mask: Operand
    target: Writer
    ranges: Array  # [B, T, 2], from `seen_keys`
    arithmetic: Arithmetic
    rounding: int
    scale: f32
    depth: int
    width: int
    has_mask: bool
    is_boolean: bool


class Operands(NamedTuple):
    """One side of `add_dots`, and the f32 values that its words are made from."""

    values: Array
    words: Array
    rows: Array
    runs: Array
    length: int
    key_step: int  # in both arrays
    column_step: int


class Scratch(NamedTuple):
    keys: Operands
    values: Operands
    queries: Array  # words [panel, depth, LANES]
    sums: Array  # f32 [panel, column, LANES]; the column after the last of v is that of the ones
    totals: Array
    levels: Array  # f32 [2, panel, LANES]: those of the sums, and of the totals
    ranges: Array  # [2, panel, LANES]
    scores: Array  # f32 [key, LANES], with room for whole register tiles
    masks: Array  # f32 [key, LANES]
    spare: Array  # f32 [2, any of the above]
    starts: Array  # i64 [2, BLOCK], for Runs


def build(problem: Problem[Attention]) -> Compute:
    return staged(problem, problem.output.dtype if not problem.post else "f32", _build_dense)


def _build_dense(problem: Problem[Attention]) -> Compute:
    op, (q, k, v) = problem.op, problem.inputs[:3]
    (batch, heads, queries, depth), (_, key_heads, keys, width) = q.shape, v.shape
    arithmetic, rows = arithmetic_of(op.accumulate, q.dtype), queries * heads // key_heads
    mask = op.roles.index("mask") if "mask" in op.given else 0
    places = [_place(x, batch, count) for x, count in ((q, heads), (k, key_heads), (v, key_heads))]
    places.append(_place(problem.inputs[mask], batch, heads))
    numbers = weight_type(op, q.dtype), op.base_2_scale(depth), depth, width
    flags = mask > 0, problem.inputs[mask].dtype == "u8"
    counted = [(name, number) for number, name in enumerate(op.roles) if name.endswith("lengths")]
    tile_rows, tiles = min(rows + -rows % LANES, _TILE_ROWS), batch * key_heads * -(-rows // _TILE_ROWS)
    kernel, own = BoundKernel(_tiles), _OwnScratch(arithmetic.kind == HOPPER, depth, width, tile_rows // LANES)

    def compute(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        ranges = seen_keys(op, q.shape, keys, {name: np.asarray(inputs[number]) for name, number in counted})
        buffers = inputs[0].buffer, inputs[1].buffer, inputs[2].buffer, inputs[mask].buffer, outputs[0].buffer, ranges

        def arguments() -> tuple[KernelArguments, Scratch]:
            operands = [Operand(reader(buffer), *place) for buffer, place in zip(buffers, places, strict=False)]
            job = KernelArguments._make((*operands, writer(outputs[0].buffer), ranges, arithmetic, *numbers, *flags))
            return job, own.scratch

        cost = tile_rows * (int(ranges.max()) + BLOCK) * (depth + width) // 4
        in_parallel(partial(kernel.run, tuple(each.ctypes.data for each in buffers), arguments), tiles, cost)

    return compute


def _place(x: Layout, batch: int, heads: int) -> tuple[Array, int, int]:
    """An Operand's numbers. Only the first two of four axes can be blocked. Axes of size 1 broadcast."""
    offsets = [np.zeros(1, np.int64)] * (4 - x.rank) + [x.offsets(axis) for axis in range(x.rank)]
    origins = offsets[0][:, None] + offsets[1] + offsets[2][:1].sum() + offsets[3][:1].sum()
    row_step, column_step = (int(np.diff(each[:2]).sum()) for each in offsets[2:])
    return np.array(np.broadcast_to(origins, (batch, heads)), order="C"), row_step, column_step


class _OwnScratch(threading.local):
    def __init__(self, is_hopper: bool, depth: int, width: int, panels: int) -> None:
        self.scratch = _scratch(threading.get_ident(), is_hopper, depth, width, panels)


@lru_cache(maxsize=64)
def _scratch(thread: int, is_hopper: bool, depth: int, width: int, panels: int) -> Scratch:
    """The plans of a model's layers share it, so that it stays in cache."""

    def side(rows: Array, runs: Array, length: int, key_step: int, column_step: int) -> Operands:
        values = np.zeros(rows[-1] + runs[-1] + length, f32)
        return Operands(values, np.zeros(len(values), np.int32), rows, runs, length, key_step, column_step)

    key_rows, columns = np.arange(BLOCK + -BLOCK % ROWS), np.arange(width + 1 + -(width + 1) % ROWS)
    pitch = depth + -depth % STEP
    if is_hopper:  # a step's factors must be neighbours, so v is transposed
        keys = side(key_rows * pitch, np.arange(0, pitch, STEP), STEP, pitch, 1)
        values = side(columns * BLOCK, np.arange(0, BLOCK, STEP), STEP, 1, BLOCK)
    else:
        keys = side(key_rows * pitch, np.arange(1), depth, pitch, 1)
        values = side(columns, np.arange(BLOCK) * len(columns), 1, len(columns), 1)
    values.values[width * values.column_step + np.arange(BLOCK) * values.key_step] = 1
    return Scratch(
        keys,
        values,
        queries=np.empty((panels, pitch * LANES), np.int32),
        sums=np.empty((panels, len(columns) * LANES), f32),
        totals=np.empty((panels, len(columns) * LANES), f32),
        levels=np.empty((2, panels, LANES), f32),
        ranges=np.empty((2, panels, LANES), np.int64),
        scores=np.empty(len(key_rows) * LANES, f32),
        masks=np.empty(_SCORES, f32),
        spare=np.zeros((2, max(BLOCK, pitch, width) * LANES), f32),
        starts=np.empty((2, BLOCK), np.int64),
    )


@jit
def _tiles(job: KernelArguments, scratch: Scratch, start: int, stop: int) -> None:
    key_heads, queries = job.k.origins.shape[1], job.ranges.shape[1]
    group = job.q.origins.shape[1] // key_heads
    tiles = -(-queries * group // _TILE_ROWS)
    for number in range(start, stop):
        b, g, row = number // tiles // key_heads, number // tiles % key_heads, number % tiles * _TILE_ROWS
        rows = min(queries * group - row, _TILE_ROWS)
        panels = -(-rows // LANES)
        first, end = _start_tile(job, scratch, b, g * group, group, row, rows)
        for key in range(first // BLOCK * BLOCK, end, BLOCK):
            count = min(end - key, BLOCK)
            is_finite = _load_block(job, scratch, b, g, key, count)
            for panel in range(panels):
                if _find_masks(job, scratch, b, g * group, group, row + panel * LANES, panel, key):
                    _add_block(job, scratch, panel, is_finite)
                if (key + BLOCK) % SPAN == 0 or key + BLOCK >= end:
                    _fold_span(scratch, panel)
        for i in range(rows):
            totals, results = scratch.totals[i // LANES], scratch.spare[0]
            for column in range(job.width):
                results[column] = normalized(totals[column * LANES + i % LANES], totals[job.width * LANES + i % LANES])
            at = (((b * key_heads + g) * group + (row + i) % group) * queries + (row + i) // group) * job.width
            store(job.target, at, _runs(scratch, 1, 0, 0, job.width, 1, 1), results)


@jit
def _runs(scratch: Scratch, count: int, gap: int, slot_gap: int, length: int, step: int, slot_step: int) -> Runs:
    for run in range(count):
        scratch.starts[0, run], scratch.starts[1, run] = run * gap, run * slot_gap
    return Runs(scratch.starts[0][:count], scratch.starts[1][:count], length, step, slot_step)


@jit
def _start_tile(
    job: KernelArguments, scratch: Scratch, b: int, head: int, group: int, row: int, rows: int
) -> tuple[int, int]:
    """Loads the queries and clears the sums. Returns the range of keys that any of them may see."""
    first, end, values = 1 << 62, 0, scratch.spare[0]
    for panel in range(-(-rows // LANES)):
        fill(values, f32(0))
        for lane in range(LANES):
            t, h = divmod(row + panel * LANES + lane, group)
            low = high = 0
            if panel * LANES + lane < rows:
                runs = _runs(scratch, 1, 0, 0, job.depth, job.q.column_step, LANES)
                load(job.q.source, job.q.origins[b, head + h] + t * job.q.row_step, runs, values[lane:])
                low, high = job.ranges[b, t, 0], job.ranges[b, t, 1]
            scratch.ranges[0, panel, lane], scratch.ranges[1, panel, lane] = low, high
            scratch.levels[0, panel, lane] = scratch.levels[1, panel, lane] = LEAST_LEVEL
            if low < high:
                first, end = min(first, low), max(end, high)
        to_words(job.arithmetic, values.ctypes.data, scratch.queries.shape[1], scratch.queries[panel].ctypes.data)
        fill(scratch.sums[panel], f32(0))
        fill(scratch.totals[panel], f32(0))
    return first, end


@jit
def _load_block(job: KernelArguments, scratch: Scratch, b: int, g: int, key: int, count: int) -> bool:
    """Returns whether all values are finite. In the words, the others are 0. Keys past `count` keep what they held."""
    for operand, side, length in ((job.k, scratch.keys, job.depth), (job.v, scratch.values, job.width)):
        runs = _runs(scratch, count, operand.row_step, side.key_step, length, operand.column_step, side.column_step)
        load(operand.source, operand.origins[b, g] + key * operand.row_step, runs, side.values)
        to_words(job.arithmetic, side.values.ctypes.data, len(side.values), side.words.ctypes.data)
    words, is_finite = scratch.values.words, True
    for i in range(len(words)):
        is_finite &= words[i] & 0x7F800000 != 0x7F800000
    if not is_finite:
        for i in range(len(words)):
            words[i] = words[i] if words[i] & 0x7F800000 != 0x7F800000 else 0
    return is_finite


@jit
def _find_masks(
    job: KernelArguments, scratch: Scratch, b: int, head: int, group: int, row: int, panel: int, key: int
) -> bool:
    """Fills in what `score` takes as the mask. Returns whether any query may see any key."""
    masks, sees_any = pointer(scratch.masks.ctypes.data, np.float32), False
    fill(scratch.masks, f32(0))
    for lane in range(min(LANES, job.ranges.shape[1] * group - row)):  # the results of any other lanes are dropped
        low = min(max(scratch.ranges[0, panel, lane] - key, 0), BLOCK)
        high = min(max(scratch.ranges[1, panel, lane] - key, 0), BLOCK)
        sees_any |= low < high
        if job.has_mask and low < high:
            t, h = divmod(row + lane, group)
            at = job.mask.origins[b, head + h] + t * job.mask.row_step + key * job.mask.column_step
            load(job.mask.source, at, _runs(scratch, 1, 0, 0, high, job.mask.column_step, LANES), scratch.masks[lane:])
            for j in range(high if job.is_boolean else 0):
                masks[j * LANES + lane] = f32(0) if masks[j * LANES + lane] else UNSEEN
        for j in range(low):
            masks[j * LANES + lane] = UNSEEN
        for j in range(high, BLOCK):
            masks[j * LANES + lane] = UNSEEN
    return sees_any


@jit
def _add_dots(job: KernelArguments, side: Operands, panel: int, sums: Array) -> None:
    add_dots(
        job.arithmetic, side.words.ctypes.data, side.rows, side.runs, side.length, panel, sums.ctypes.data, ONE_PANEL
    )


@jit
def _add_block(job: KernelArguments, scratch: Scratch, panel: int, is_finite: bool) -> None:
    keys, values, sums, levels = scratch.keys, scratch.values, scratch.sums[panel], scratch.levels[0, panel]
    scores, masks = pointer(scratch.scores.ctypes.data, np.float32), pointer(scratch.masks.ctypes.data, np.float32)
    spread, words = pointer(scratch.spare[0].ctypes.data, np.float32), scratch.spare[1].ctypes.data
    fill(scratch.scores, f32(0))
    _add_dots(job, keys, scratch.queries[panel].ctypes.data, scratch.scores)
    for i in range(_SCORES):
        scores[i] = score(scores[i], job.scale, masks[i])
        spread[i] = scores[i] if scores[i] == scores[i] else f32(np.inf)

    # Loops over 16 lanes do not vectorise, so the keys fold in halves, and the levels spread out likewise.
    count = _SCORES
    while count > LANES:
        count //= 2
        upper = pointer(scratch.spare[0][count:].ctypes.data, np.float32)
        for i in range(count):
            spread[i] = spread[i] if spread[i] > upper[i] else upper[i]
    for lane in range(LANES):
        level = level_for(spread[lane], levels[lane])
        if level != levels[lane]:
            factor = drop(level - levels[lane]) if level < np.inf else f32(np.nan)
            for i in range(lane, len(sums), LANES):
                sums[i] *= factor
        spread[lane] = levels[lane] = level
    while count < _SCORES:
        upper = pointer(scratch.spare[0][count:].ctypes.data, np.float32)
        for i in range(count):
            upper[i] = spread[i]
        count *= 2

    if job.rounding == F32:
        for i in range(_SCORES):
            scores[i] = weight(F32, spread[i], scores[i])
    else:
        for i in range(_SCORES):
            scores[i] = weight(F16 if job.rounding == F16 else BF16, spread[i], scores[i])
    to_words(job.arithmetic, scratch.scores.ctypes.data, _SCORES, words)
    _add_dots(job, values, words, sums)
    for j in range(0 if is_finite else BLOCK):
        for column in range(job.width):
            if not np.isfinite(values.values[j * values.key_step + column * values.column_step]):
                for lane in range(LANES):
                    if masks[j * LANES + lane] != UNSEEN:
                        sums[column * LANES + lane] = np.nan


@jit
def _fold_span(scratch: Scratch, panel: int) -> None:
    sums, totals, levels = scratch.sums[panel], scratch.totals[panel], scratch.levels
    for lane in range(LANES):
        level = max(levels[0, panel, lane], levels[1, panel, lane])
        own, earlier = drop(level - levels[0, panel, lane]), drop(level - levels[1, panel, lane])
        for i in range(lane, len(sums), LANES):
            totals[i], sums[i] = fma(sums[i], own, totals[i] * earlier), 0
        levels[0, panel, lane], levels[1, panel, lane] = LEAST_LEVEL, level
