"""The blocked CPU kernel of conv and deconv, whose bits `definition.py` defines.

This half makes the tables that `conv_boxes` walks, and puts the weights in the order of k.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from layouts import Tensor
from layouts.dtypes import Array
from opspec.op import Problem
from opspec.ops.conv import FEATURE_BLOCK, Conv, Sweep
from opspec.ops.conv_geometry import Geometry, Phase
from refimpl.access import grids
from refimpl.access.grids import STRIP
from refimpl.access.sides import Side, side_of
from refimpl.access.tiling import outer_sum
from refimpl.arithmetic.dots import PANELS, ROWS, arithmetic_of, to_words
from refimpl.arithmetic.post import chain_of
from refimpl.arithmetic.vectors import LANES
from refimpl.ops.conv.conv_boxes import BoxAxis, ConvArgs, Operands, Scratch, convolve_boxes
from refimpl.runtime.bound import BoundKernel
from refimpl.runtime.cpu import Compute, Repeat, in_turn
from refimpl.runtime.scratch import ThreadScratch, aligned
from refimpl.runtime.threads import in_parallel, thread_count

_BOX_OUTPUTS = 1536  # their sums, and one block of their patch, fit in L2
_PATCH_WORDS = 1 << 19
_WIDE = 8  # how much longer a box may be along x, where memory is contiguous
_LEAST_SHARED_BOX = 64  # outputs; a smaller box would wait for its weights
_LANEWISE_UP_TO = 4  # outputs per group; with so few, a panel spans several groups


class _Boxes(NamedTuple):
    phase: Phase
    axes: tuple[BoxAxis, ...]
    runs: Array
    run_length: int
    items: int
    cost: int  # of an item
    scratch: ThreadScratch[Scratch]
    kernel: BoundKernel


def build(problem: Problem[Conv]) -> Compute:
    return _Convolution(problem).run


class _Convolution:
    def __init__(self, problem: Problem[Conv]) -> None:
        geometry = self._geometry = Geometry(problem)
        self._lanewise = geometry.groups > 1 and geometry.group_outputs <= _LANEWISE_UP_TO
        self._per_word = 2 if geometry.is_integer else 1
        self._run_length = -(-min(max(geometry.group_inputs, 1), FEATURE_BLOCK) // self._per_word)
        self._words = self._run_length * (LANES if self._lanewise else 1)  # of one position and block of a patch
        self._blocks = -(-geometry.group_inputs // FEATURE_BLOCK)
        outputs, features = self._output_features(), problem.features
        position = len(problem.post) if problem.op.residual_at is None else problem.op.residual_at
        self._sets, self._panels, self._lanes = len(outputs), outputs.shape[1], np.maximum(outputs, 0).reshape(-1)
        chains = chain_of(problem.post[:position], features), chain_of(problem.post[position:], features)
        before_residual, after_residual = (chain._replace(table=chain.table.take(self._lanes, 1)) for chain in chains)
        self._bias_key = "bias by lane", self._lanes.tobytes()
        self._no_bias = np.zeros((2, len(self._lanes)), np.int32)
        x = side_of(geometry.x, self._input_features(outputs))
        self._args = ConvArgs(
            arithmetic_of(geometry.arithmetic, geometry.x.dtype, self._lanewise),
            np.array(geometry.input_size),
            x,
            side_of(geometry.y, outputs),
            side_of(geometry.residual or geometry.y, outputs),
            before_residual,
            after_residual,
            geometry.residual is not None,
            np.float32(problem.op.residual_scale),
            geometry.stays_integer,
            self._is_own_patch(x),
        )
        self._phases = [self._boxes(phase) for phase in geometry.phases()]
        taps = tuple(tuple((s.first_tap, s.tap_step, s.taps) for s in sweeps) for sweeps in geometry.sweeps)
        zero_points = geometry.weight_zero_points.tobytes()
        self._weights_key = (problem.op.name, geometry.arithmetic, geometry.groups, taps, zero_points)

    def run(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Repeat | None:
        geometry, weights = self._geometry, inputs[1]
        kept = {} if weights.packed is None else weights.packed
        if (packed := kept.get(self._weights_key)) is None:
            packed = kept[self._weights_key] = self._pack(weights)
        bias = self._no_bias if geometry.bias is None else self._bias(inputs[2])
        buffers = inputs[0].buffer.ctypes.data, inputs[-1].buffer.ctypes.data, outputs[0].buffer.ctypes.data
        launches = []
        for boxes, words in zip(self._phases, packed, strict=True):
            key, arguments = (buffers, words.ctypes.data, bias.ctypes.data), (boxes, words, bias, *buffers)
            task = partial(boxes.kernel.run, key, partial(self._arguments, *arguments))
            launches.append(partial(in_parallel, task, boxes.items, boxes.cost))
        (repeat := in_turn(launches))()
        copied = inputs[1 : 2 if geometry.bias is None else 3]
        return repeat if all(tensor.packed is not None for tensor in copied) else None

    def _arguments(self, boxes: _Boxes, words: Array, bias: Array, x: int, last: int, y: int) -> tuple[Any, ...]:
        geometry = self._geometry
        source = grids.source(x, geometry.x.dtype, geometry.op.zero_point)
        residual = grids.source(last, (geometry.residual or geometry.x).dtype, geometry.op.residual_zero_point)
        target = grids.target(y, geometry.y.dtype, geometry.stays_integer)
        panels = words.reshape(self._sets, self._panels, len(boxes.runs), boxes.run_length, LANES)
        return (
            self._args,
            boxes.axes,
            boxes.runs,
            Operands(source, residual, target, panels, bias),
            boxes.scratch.arrays,
        )

    def _bias(self, bias: Tensor) -> Array:
        kept = {} if bias.packed is None else bias.packed
        if self._bias_key not in kept:
            words = self._no_bias.copy()
            (words[0] if bias.dtype == "i32" else words[1].view(np.float32))[:] = np.asarray(bias)[self._lanes]
            kept[self._bias_key] = words
        return kept[self._bias_key]

    def _is_own_patch(self, x: Side) -> bool:
        """It is in a 1x1 convolution of f32, if the features of each block lie side by side."""
        geometry = self._geometry
        is_pointwise = geometry.sweeps == tuple([Sweep(size, 1)] for size in geometry.input_size)
        has_words = geometry.arithmetic == "fma" and geometry.x.dtype == "f32" and geometry.groups == 1
        return is_pointwise and has_words and bool(np.all(x.features >= 0) and np.all(np.diff(x.features) == 1))

    def _output_features(self) -> Array:
        """[set, panel, lane], with -1 in spare lanes."""
        geometry = self._geometry
        per_set = LANES if self._lanewise else geometry.group_outputs
        within = np.arange(-(-per_set // LANES) * LANES)
        features = np.arange(0, geometry.y.shape[1], per_set)[:, None] + within
        features[(within >= per_set) | (features >= geometry.y.shape[1])] = -1
        return features.reshape(len(features), -1, LANES)

    def _input_features(self, outputs: Array) -> Array:
        """[set, block, slot], where slots run over a block's words, lanes if lanewise, and the halves of a word."""
        geometry = self._geometry
        readers = outputs[:, 0, : LANES if self._lanewise else 1][:, None, None, :, None]
        shape = (self._blocks, self._run_length, 1, self._per_word)
        within = np.arange(math.prod(shape)).reshape(shape)
        features = readers // geometry.group_outputs * geometry.group_inputs + within
        features[(readers < 0) | (within >= geometry.group_inputs)] = -1
        return features.reshape(len(outputs), self._blocks, self._words * self._per_word)

    def _pack(self, weights: Tensor) -> list[Array]:
        """Each phase's words, as [set, panel, block and tap, k, lane]."""
        geometry, features = self._geometry, self._lanes
        with np.errstate(invalid="ignore"):  # a signalling NaN
            values = np.asarray(weights).astype(np.float32)
        if geometry.is_transposed:
            grouped = values.reshape(geometry.groups, geometry.group_inputs, geometry.group_outputs, *geometry.kernel)
            values = grouped.swapaxes(1, 2)
        values = values.reshape(geometry.y.shape[1], geometry.group_inputs, *geometry.kernel)
        if geometry.is_integer:
            values -= geometry.weight_zero_points.astype(np.float32).reshape(-1, 1, 1, 1, 1)
        packed, width = [], self._run_length * self._per_word
        for phase, *_ in self._phases:
            own = values[:, :, *(slice(s.first_tap, s.first_tap + s.taps * s.tap_step, s.tap_step) for s in phase)]
            taps = math.prod(sweep.taps for sweep in phase)
            filled = np.zeros((features.size, self._blocks * width, *own.shape[2:]), np.float32)
            filled[:, : geometry.group_inputs] = own[features]
            split = filled.reshape(features.size // LANES, LANES, self._blocks, self._run_length, self._per_word, taps)
            ordered = np.ascontiguousarray(split.transpose(0, 2, 5, 3, 1, 4))
            words = aligned((self._sets, self._panels, self._blocks * taps, self._run_length, LANES), np.int32)
            to_words(self._args.arithmetic, ordered.ctypes.data, ordered.size, words.ctypes.data)
            packed.append(words)
        return packed

    def _boxes(self, phase: Phase) -> _Boxes:
        """Halves the longest side of the box until it fits in cache, and every thread has some."""
        box = [sweep.outputs for sweep in phase]

        def items() -> int:
            counts = (-(-sweep.outputs // side) for sweep, side in zip(phase, box, strict=True))
            return self._geometry.batch * self._sets * math.prod(counts)

        while (outputs := math.prod(box)) > 1:
            words = math.prod(map(_slot_count, phase, box)) * self._blocks * self._words
            starves = items() < 2 * thread_count() - 1 and outputs >= 2 * _LEAST_SHARED_BOX
            if outputs <= _BOX_OUTPUTS and words <= _PATCH_WORDS and not starves:
                break
            longest = max(range(3), key=lambda axis: (box[axis] > 1, box[axis] / (_WIDE if axis == 2 else 1)))
            box[longest] = -(-box[longest] // 2)
        axes, tap_slots = zip(*map(_box_axis, phase, box), strict=True)
        depth, height, width = (len(axis.coordinates) for axis in axes)
        blocks = np.arange(self._blocks) * depth * height * width
        runs = outer_sum([blocks, tap_slots[0] * height * width, tap_slots[1] * width, tap_slots[2]]) * self._words
        if self._args.reads_in_place:
            runs = self._args.x.features[0, :, 0]
        # Taps that lie side by side make one run, unless each is a step of its own.
        is_joined = self._geometry.arithmetic != "hopper" and np.all(np.diff(tap_slots[2]) == 1)
        joined = max(phase[2].taps, 1) if is_joined else 1
        cost = math.prod(box) * (self._panels * len(runs) * self._run_length + LANES)
        scratch = self._scratch(0 if self._args.reads_in_place else depth * height * width, math.prod(box) + ROWS)
        runs, run_length = runs[::joined].copy(), joined * self._run_length
        return _Boxes(phase, axes, runs, run_length, items(), cost, scratch, BoundKernel(convolve_boxes))

    def _scratch(self, slots: int, rows: int) -> ThreadScratch[Scratch]:
        args, strip = self._args, min(STRIP, rows) * LANES
        return ThreadScratch(
            Scratch,
            positions=((slots,), np.int64),
            patch=((self._blocks, slots, self._words), np.int32),
            rows=((3, rows), np.int64),
            sums=((PANELS, rows * LANES), np.float32),
            strip=((STRIP * max(2 * LANES, self._words * self._per_word),), np.float32),
            bias=((PANELS, 2, strip), np.float32),
            before_residual=((PANELS, len(args.before_residual.table), strip), np.float32),
            after_residual=((PANELS, len(args.after_residual.table), strip), np.float32),
        )


def _slot_count(sweep: Sweep, box: int) -> int:
    """The inputs from the first that the box reads to the last, or one for each output and tap if that is fewer."""
    return min((box - 1) * sweep.stride + max(sweep.taps - 1, 0) * abs(sweep.dilation) + 1, box * sweep.taps)


def _box_axis(sweep: Sweep, box: int) -> tuple[BoxAxis, Array]:
    """The axis, and the slot that each tap reads for the box's first output."""
    slots, taps = _slot_count(sweep, box), np.arange(sweep.taps)
    if slots == box * sweep.taps:
        coordinates = outer_sum([taps * sweep.dilation, np.arange(box) * sweep.stride])
        slot_step, tap_slots = 1, taps * box
    else:
        least = min(0, (sweep.taps - 1) * sweep.dilation)
        coordinates, slot_step, tap_slots = least + np.arange(slots), sweep.stride, taps * sweep.dilation - least
    placed = (sweep.origin, sweep.stride, sweep.first_output, sweep.output_step)
    return BoxAxis(sweep.outputs, box, *placed, slot_step, coordinates), tap_slots
