"""The loops of a convolution. A box of outputs is staged, summed and finished while its operands are in cache."""

from typing import NamedTuple

import numpy as np

from layouts.dtypes import Array
from refimpl.access.grids import STRIP, Source, Target, gather, scatter
from refimpl.access.sides import Side, position_of, ramp
from refimpl.arithmetic.dots import FMA, INTEGER, PANELS, ROWS, Arithmetic, Panels, add_dots, to_words
from refimpl.arithmetic.intrinsics import address_of, pointer
from refimpl.arithmetic.post import Chain, apply_chain
from refimpl.arithmetic.scalars import f32
from refimpl.arithmetic.vectors import LANES, repeat_vector
from refimpl.runtime.jit import jit

_WORDS_IN_CACHE = 432 // PANELS  # of k: so many rows of the panels stay in L1 while every position passes them
_STRIP_ROWS = STRIP // ROWS * ROWS


class ConvArgs(NamedTuple):
    """Output features come in panels of LANES. The panels of one set read the same staged input."""

    arithmetic: Arithmetic
    input_size: Array
    x: Side  # its features are [set, block, slot]
    y: Side  # these two have [set, panel, lane]
    residual: Side
    before_residual: Chain  # their tables are [parameter, lane of all panels]
    after_residual: Chain
    adds_residual: bool
    residual_scale: f32
    stays_integer: bool
    reads_in_place: bool  # x is its own patch, so nothing is staged


class BoxAxis(NamedTuple):
    """A `Sweep`, cut into boxes. Its input is staged as a patch, in which output j of a box starts at j * slot_step."""

    outputs: int
    box: int
    origin: int
    stride: int
    first_output: int
    output_step: int
    slot_step: int
    coordinates: Array  # of each slot, from the input position of the box's first output and tap


class Operands(NamedTuple):
    x: Source
    residual: Source
    y: Target
    weights: Array  # words [set, panel, run, k, lane]
    bias: Array  # words [2, lane of all panels]: the i32 bias, and the f32 one


class Scratch(NamedTuple):
    positions: Array  # of the patch's slots in x
    patch: Array  # words [block, position, word]
    rows: Array  # three rows: where each output of the box starts in the patch, in y and in the residual
    sums: Array  # words [PANELS, row and lane], as f32
    strip: Array  # f32
    bias: Array  # this and the next two repeat the values of each of PANELS panels for each position of a strip
    before_residual: Array
    after_residual: Array


@jit
def convolve_boxes(
    args: ConvArgs,
    axes: tuple[BoxAxis, ...],
    runs: Array,
    operands: Operands,
    scratch: Scratch,
    start: int,
    stop: int,
) -> None:
    """`runs` holds the offset in the patch of each run of k. Items count boxes, then sets, then the batch."""
    sets, panels, _, run_length, _ = operands.weights.shape
    sums, runs_at_once = scratch.sums, max(1, _WORDS_IN_CACHE // run_length)
    patch = operands.x.address if args.reads_in_place else address_of(scratch.patch)
    spread_for = -1
    for item in range(start, stop):
        rest, x = _take_box(item, axes[2])
        rest, y = _take_box(rest, axes[1])
        rest, z = _take_box(rest, axes[0])
        batch, own_set = divmod(rest, sets)
        if not args.reads_in_place:
            _stage(args, axes, (z, y, x), batch, own_set, operands.x, scratch)
        count = _list_rows(args, axes, (z, y, x), batch, scratch.patch.shape[2], scratch.rows)
        # With few runs, a strip is summed and finished while it is in L1. With many, each must serve the whole box.
        at_once, all_rows = _STRIP_ROWS if len(runs) <= runs_at_once else count, count + -count % ROWS
        for panel in range(0, panels, PANELS):
            together = Panels(min(panels - panel, PANELS), operands.weights.strides[1], sums.strides[0])
            if spread_for != own_set * panels + panel:
                spread_for = own_set * panels + panel
                for n in range(together.number):
                    _spread(operands.bias, spread_for + n, scratch.bias[n])
                    _spread(args.before_residual.table, spread_for + n, scratch.before_residual[n])
                    _spread(args.after_residual.table, spread_for + n, scratch.after_residual[n])
            for row in range(0, count, at_once):
                end = min(row + at_once, count)
                rows = scratch.rows[0, row : all_rows if end == count else end]
                for n in range(together.number):
                    for i in range(len(rows) * LANES):
                        sums[n, i] = 0
                for run in range(0, len(runs), runs_at_once):
                    weights, some = address_of(operands.weights[own_set, panel, run]), runs[run : run + runs_at_once]
                    add_dots(args.arithmetic, patch, rows, some, run_length, weights, address_of(sums), together)
                for n in range(together.number):
                    for first in range(row, end, STRIP):
                        values = sums[n, (first - row) * LANES :]
                        _finish(args, own_set, panel + n, first, min(first + STRIP, end), values, operands, scratch)


@jit
def _take_box(item: int, axis: BoxAxis) -> tuple[int, int]:
    rest, box = divmod(item, (axis.outputs + axis.box - 1) // axis.box)
    return rest, box * axis.box


@jit
def _stage(
    args: ConvArgs,
    axes: tuple[BoxAxis, ...],
    firsts: tuple[int, ...],
    batch: int,
    own_set: int,
    x: Source,
    scratch: Scratch,
) -> None:
    positions, sizes, strides, slot = scratch.positions, args.input_size, args.x.strides, 0
    along, first_x, width, step = axes[2].coordinates, axes[2].origin + firsts[2] * axes[2].stride, sizes[2], strides[2]
    for dz in axes[0].coordinates:
        at_z = axes[0].origin + firsts[0] * axes[0].stride + dz
        for dy in axes[1].coordinates:
            at_y = axes[1].origin + firsts[1] * axes[1].stride + dy
            has_line = 0 <= at_z < sizes[0] and 0 <= at_y < sizes[1]
            line = args.x.batches[batch] + at_z * strides[0] + at_y * strides[1]
            own = pointer(address_of(positions[slot:]), np.int64)
            for i in range(len(along)):
                at_x = first_x + along[i]
                own[i] = line + at_x * step if has_line & (at_x >= 0) & (at_x < width) else -1
            slot += len(along)
    strip = address_of(scratch.strip)
    for block in range(len(scratch.patch)):
        lanes = args.x.features[own_set, block]
        if args.arithmetic.kind == FMA:  # its words are the values themselves
            gather(x, positions, lanes, address_of(scratch.patch[block]))
            continue
        for first in range(0, slot, STRIP):
            some = positions[first : first + STRIP]
            gather(x, some, lanes, strip)
            to_words(args.arithmetic, strip, len(some) * len(lanes), address_of(scratch.patch[block, first]))


@jit
def _list_rows(
    args: ConvArgs, axes: tuple[BoxAxis, ...], firsts: tuple[int, ...], batch: int, words: int, rows: Array
) -> int:
    """The rest of the last register tile reads what the first row does."""
    depth, height, width = axes
    count, length = 0, min(width.box, width.outputs - firsts[2])
    at_x = width.first_output + firsts[2] * width.output_step
    for z in range(min(depth.box, depth.outputs - firsts[0])):
        at_z = depth.first_output + (firsts[0] + z) * depth.output_step
        for y in range(min(height.box, height.outputs - firsts[1])):
            at_y = height.first_output + (firsts[1] + y) * height.output_step
            if args.reads_in_place:
                ramp(rows[0, count:], length, position_of(args.x, batch, at_z, at_y, at_x), args.x.strides[2])
            else:
                line = (z * depth.slot_step * len(height.coordinates) + y * height.slot_step) * len(width.coordinates)
                ramp(rows[0, count:], length, line * words, width.slot_step * words)
            for row, side in ((1, args.y), (2, args.residual)):
                ramp(
                    rows[row, count:],
                    length,
                    position_of(side, batch, at_z, at_y, at_x),
                    width.output_step * side.strides[2],
                )
            count += length
    ramp(rows[0, count:], ROWS, rows[0, 0], 0)
    return count


@jit
def _spread(table: Array, panel: int, strips: Array) -> None:
    for row in range(len(strips)):
        repeat_vector(address_of(strips[row]), address_of(table[row, panel * LANES :]), strips.shape[1] // LANES)


@jit
def _finish(
    args: ConvArgs, own_set: int, panel: int, first: int, stop: int, values: Array, operands: Operands, scratch: Scratch
) -> None:
    count, own = (stop - first) * LANES, panel % PANELS
    sums, integer_bias = pointer(address_of(values), np.int32), pointer(address_of(scratch.bias[own]), np.int32)
    if args.stays_integer:
        for i in range(count):
            sums[i] += integer_bias[i]
    else:
        if args.arithmetic.kind == INTEGER:
            values = scratch.strip
            for i in range(count):
                values[i] = f32(np.int32(sums[i] + integer_bias[i]))
        for i in range(count):
            values[i] = (values[i] + f32(0)) + scratch.bias[own, 1, i]
        apply_chain(args.before_residual, scratch.before_residual[own], values, count)
    if args.adds_residual:
        addends = scratch.strip[STRIP * LANES :]
        lanes = args.residual.features[own_set, panel]
        gather(operands.residual, scratch.rows[2, first:stop], lanes, address_of(addends))
        for i in range(count):
            values[i] += addends[i] * args.residual_scale
        apply_chain(args.after_residual, scratch.after_residual[own], values, count)
    scatter(operands.y, scratch.rows[1, first:stop], args.y.features[own_set, panel], address_of(values))
