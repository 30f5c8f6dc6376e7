"""The loops of a convolution. A box of outputs is staged, summed and finished while its operands are in cache."""

from typing import NamedTuple

import numpy as np

from layouts.dtypes import Array
from refimpl.access.grids import STRIP, Source, Target, gather, scatter
from refimpl.arithmetic.dots import INTEGER, ROWS, Arithmetic, add_dots, to_words
from refimpl.arithmetic.post import Chain, apply_chain
from refimpl.arithmetic.scalars import f32
from refimpl.arithmetic.vectors import LANES
from refimpl.runtime.jit import jit

_WORDS_IN_CACHE = 432  # of k: so many rows of a panel stay in L1 while every position passes them


class Side(NamedTuple):
    """Where a tensor keeps its elements. A feature's offset is -1 in a lane that holds none."""

    batches: Array
    features: Array  # x: [set, block, slot]. Output and residual: [set, panel, lane].
    strides: Array  # along z, y and x


class ConvArgs(NamedTuple):
    """Output features come in panels of LANES. The panels of one set read the same staged input."""

    arithmetic: Arithmetic
    input_size: Array
    x: Side
    y: Side
    residual: Side
    features: Array  # [set, panel, lane], with 0 in the lanes that hold none
    before_residual: Chain
    after_residual: Chain
    adds_residual: bool
    stays_integer: bool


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
    integer_bias: Array
    float_bias: Array


class Scratch(NamedTuple):
    positions: Array  # of the patch's slots in x
    patch: Array  # words [block, position, word]
    rows: Array  # three rows: where each output of the box starts in the patch, in y and in the residual
    sums: Array
    strip: Array  # f32
    integer_bias: Array  # this and the next three repeat a panel's values for each position of a strip
    float_bias: Array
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
    patch, sums, runs_at_once = scratch.patch.ctypes.data, scratch.sums, max(1, _WORDS_IN_CACHE // run_length)
    spread_for = -1
    for item in range(start, stop):
        rest, x = _take_box(item, axes[2])
        rest, y = _take_box(rest, axes[1])
        rest, z = _take_box(rest, axes[0])
        batch, own_set = divmod(rest, sets)
        _stage(args, axes, (z, y, x), batch, own_set, operands.x, scratch)
        count = _list_rows(args, axes, (z, y, x), batch, scratch.patch.shape[2], scratch.rows)
        rows = scratch.rows[0, : (count + ROWS - 1) // ROWS * ROWS]
        for panel in range(panels):
            for i in range(len(rows) * LANES):
                sums[i] = 0
            for run in range(0, len(runs), runs_at_once):
                weights = operands.weights[own_set, panel, run].ctypes.data
                some = runs[run : run + runs_at_once]
                add_dots(args.arithmetic, patch, rows, some, run_length, weights, sums.ctypes.data)
            if spread_for != own_set * panels + panel:
                spread_for = own_set * panels + panel
                _spread_panel(args, args.features[own_set, panel], operands, scratch)
            for first in range(0, count, STRIP):
                _finish(args, own_set, panel, first, min(first + STRIP, count), operands, scratch)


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
    for dz in axes[0].coordinates:
        at_z = axes[0].origin + firsts[0] * axes[0].stride + dz
        for dy in axes[1].coordinates:
            at_y = axes[1].origin + firsts[1] * axes[1].stride + dy
            has_line = 0 <= at_z < sizes[0] and 0 <= at_y < sizes[1]
            line = args.x.batches[batch] + at_z * strides[0] + at_y * strides[1]
            for dx in axes[2].coordinates:
                at_x = axes[2].origin + firsts[2] * axes[2].stride + dx
                positions[slot] = line + at_x * strides[2] if has_line and 0 <= at_x < sizes[2] else -1
                slot += 1
    strip = scratch.strip.ctypes.data
    for block in range(len(scratch.patch)):
        lanes = args.x.features[own_set, block]
        for first in range(0, slot, STRIP):
            some = positions[first : first + STRIP]
            gather(x, some, lanes, strip)
            to_words(args.arithmetic, strip, len(some) * len(lanes), scratch.patch[block, first].ctypes.data)


@jit
def _list_rows(
    args: ConvArgs, axes: tuple[BoxAxis, ...], firsts: tuple[int, ...], batch: int, words: int, rows: Array
) -> int:
    """Rows past the count that it returns keep offsets from an earlier box, or 0, which are safe to read."""
    depth, height, width = axes
    count = 0
    for z in range(min(depth.box, depth.outputs - firsts[0])):
        at_z = depth.first_output + (firsts[0] + z) * depth.output_step
        for y in range(min(height.box, height.outputs - firsts[1])):
            at_y = height.first_output + (firsts[1] + y) * height.output_step
            line = (z * depth.slot_step * len(height.coordinates) + y * height.slot_step) * len(width.coordinates)
            for x in range(min(width.box, width.outputs - firsts[2])):
                at_x = width.first_output + (firsts[2] + x) * width.output_step
                rows[0, count] = (line + x * width.slot_step) * words
                rows[1, count] = _offset(args.y, batch, at_z, at_y, at_x)
                rows[2, count] = _offset(args.residual, batch, at_z, at_y, at_x)
                count += 1
    return count


@jit
def _offset(side: Side, batch: int, z: int, y: int, x: int) -> int:
    return side.batches[batch] + z * side.strides[0] + y * side.strides[1] + x * side.strides[2]  # type: ignore[no-any-return]


@jit
def _spread_panel(args: ConvArgs, features: Array, operands: Operands, scratch: Scratch) -> None:
    _spread(operands.integer_bias, features, scratch.integer_bias)
    _spread(operands.float_bias.view(np.int32), features, scratch.float_bias.view(np.int32))
    for chain, parameters in (
        (args.before_residual, scratch.before_residual),
        (args.after_residual, scratch.after_residual),
    ):
        for row in range(len(parameters)):
            _spread(chain.table[row].view(np.int32), features, parameters[row].view(np.int32))


@jit
def _spread(per_feature: Array, features: Array, strip: Array) -> None:
    for lane in range(LANES):
        value = per_feature[features[lane]]
        for position in range(len(strip) // LANES):
            strip[position * LANES + lane] = value


@jit
def _finish(
    args: ConvArgs, own_set: int, panel: int, first: int, stop: int, operands: Operands, scratch: Scratch
) -> None:
    sums = scratch.sums[first * LANES : stop * LANES]
    values, count = sums.view(np.float32), len(sums)
    if args.stays_integer:
        for i in range(count):
            sums[i] += scratch.integer_bias[i]
    else:
        if args.arithmetic.kind == INTEGER:
            values = scratch.strip
            for i in range(count):
                values[i] = f32(np.int32(sums[i] + scratch.integer_bias[i]))
        for i in range(count):
            values[i] = (values[i] + f32(0)) + scratch.float_bias[i]
        apply_chain(args.before_residual, scratch.before_residual, values, count)
    if args.adds_residual:
        addends = scratch.strip[STRIP * LANES :]
        lanes = args.residual.features[own_set, panel]
        gather(operands.residual, scratch.rows[2, first:stop], lanes, addends.ctypes.data)
        for i in range(count):
            values[i] += addends[i]
        apply_chain(args.after_residual, scratch.after_residual, values, count)
    scatter(operands.y, scratch.rows[1, first:stop], args.y.features[own_set, panel], values.ctypes.data)
