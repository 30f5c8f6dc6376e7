"""What the convolutions on tensor cores share: their rows, their columns, and the packed weights."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpu.include.addressing import INDEX_LIMIT, axis_struct
from gpu.include.epilogue import epilogue_of
from gpu.include.post_shortcuts import tabled_steps
from gpu.ops.conv.conv_mma_tiling import MOST_STEPS, Reach
from gpu.runtime.launch import (
    Constant,
    Input,
    Launch,
    Output,
    Packed,
    Program,
    Traits,
    groups_for,
    lacks_hopper_rule,
    require,
)
from gpu.runtime.structs import Struct, table_bytes
from layouts import Layout
from layouts.dtypes import Array, integer_range
from opspec.op import Problem
from opspec.ops.conv import Conv, Sweep
from opspec.ops.conv_geometry import Geometry, Phase, five_axes

_MOST_PHASES = 512
_MOST_COLUMNS = 1 << 17  # their tables are made in Python
_LONGEST_AXIS = 1 << 29
_ONE_ROW = Sweep(outputs=1, taps=1)

# Roughly, of a post-op on one output.
_INSTRUCTIONS = {
    "affine": 1,
    "fake_quantize": 2,
    "clamp": 2,
    "dequantize": 2,
    "leaky_relu": 2,
    "relu": 1,
    "round_to": 2,
    "quantize": 9,
}
_LONG_FUNCTION = 20
_TABLE_BYTES = 1024

_PACKING_ARGS = Struct("conv_mma_weights.cl", "PackingArgs")
_COLUMN = Struct("conv_mma_weights.cl", "Column")
_COLUMN_SET = Struct("conv_mma_weights.cl", "ColumnSet")

Taps = tuple[tuple[int, ...], ...]  # the input offsets along z, y and x


class _Line(NamedTuple):
    """A spatial axis."""

    size: int  # of x
    sweeps: Sequence[Sweep]
    strides: tuple[int, ...]  # in x, y and the residual

    @property
    def is_pointwise(self) -> bool:
        return list(self.sweeps) == [Sweep(outputs=self.size, taps=1)]

    def runs_on_into(self, inner: "_Line") -> bool:
        is_nested = self.strides == tuple(inner.size * stride for stride in inner.strides)
        return is_nested and self.is_pointwise and inner.is_pointwise and self.size * inner.size < _LONGEST_AXIS

    @property
    def reach(self) -> Reach:
        offsets = {offset for sweep in self.sweeps for offset in tap_offsets_of(sweep)}
        return Reach(self.sweeps[0].outputs, self.sweeps[0].stride, tuple(sorted(offsets)) or (0,))


class _Run(NamedTuple):
    """Neighbouring columns that one item stores. The first `real` are features, and the rest tail lanes."""

    phase: Phase
    feature: int = 0
    real: int = 0
    written: int = 0


class _ColumnSet(NamedTuple):
    group: int
    taps: Taps
    runs: list[_Run]


class MmaConv:
    def __init__(self, problem: Problem[Conv], traits: Traits, folds_batch: bool = False) -> None:
        g = self.g = Geometry(problem)
        self.traits = traits
        require(g.arithmetic != "fma", "tensor cores do not round as accumulate='fma' does")
        follows_the_rule = not lacks_hopper_rule(traits)
        require(g.is_integer or follows_the_rule, "its tensor cores do not follow the hopper rule")
        require(g.x.count, "the input is empty")
        require(
            not traits.is_emulated or g.groups == 1 or g.group_inputs > 1,
            "emulating a tile for each feature would be slow",
        )
        require(g.y.itemsize <= 4, "the output is 64 bits wide")
        require(g.phase_count <= _MOST_PHASES, "there are too many stride phases")
        require(g.phase_count * (g.y.written[1] + 32 * g.groups) <= _MOST_COLUMNS, "there are too many features")
        require(math.prod(g.kernel) <= 8 * MOST_STEPS, "there are too many taps")
        self.tensors = (g.x, g.y, g.residual or g.y)
        require(all(axis.block == 1 for t in self.tensors for axis in t.axes[2:]), "a spatial axis is blocked")
        steps = (number for w in g.windows for number in (w.size + w.lower + w.upper + w.reach, 4096 * w.stride))
        require(max(*steps, *g.output_size) < _LONGEST_AXIS, "an index needs more than 31 bits")
        self.lines, self.batches = self._lines(), g.y.written[0]
        is_foldable = all(t.axes[0].block == 1 and t.size < INDEX_LIMIT // 2 for t in self.tensors)
        if folds_batch and is_foldable and self.lines[0].size == 1 and self.lines[0].is_pointwise:
            strides = tuple(t.axes[0].stride for t in self.tensors)  # as z, so that a tile may span images
            self.lines[0], self.batches = _Line(g.batch, [Sweep(outputs=g.batch, taps=1)], strides), 1
        self.pieces, self.weight_dtype = self._weight_form()
        self.phases: dict[Taps, list[Phase]] = {}
        for phase in itertools.product(*(line.sweeps for line in self.lines)):
            self.phases.setdefault(tuple(map(tap_offsets_of, phase)), []).append(phase)
        require(max(map(self.tap_count, self.phases)) <= MOST_STEPS, "there are too many taps")
        self.chunk = 16 // g.x.itemsize
        self.slices = groups_for(g.group_inputs, 2 * self.chunk)
        self.phase_columns = groups_for(g.group_outputs + g.y.written[1] - g.y.shape[1], 8) * 8
        self.epilogue = epilogue_of(problem, has_table=True)
        own, shared = (self.epilogue.defines[name] for name in ("POST_OWN", "POST_SHARED"))
        has_table = "POST_TABLE_ENTRY(x, p)" in self.epilogue.defines
        # Rounded up, so that problems which differ in little but their post-ops share a cached tiling.
        self.parameter_bytes = (4 * (own | 1), 4 * (shared | 31) + 4 + _TABLE_BYTES * has_table)
        tabled = tabled_steps(problem.post, g.op.residual_at)
        steps_left = (step for number, step in enumerate(problem.post) if number not in tabled)
        costs = (_INSTRUCTIONS.get(step.name, _LONG_FUNCTION) for step in steps_left)
        self.output_instructions = 3 + sum(costs) + 3 * has_table + 3 * (g.residual is not None)

    def cut_columns(self, width: int) -> None:
        """Into sets of this width, of which a work-group takes one."""
        self.width, self.run = width, min(width // 4, 8)
        self.column_sets = list(self._column_sets())
        self.runs = [run for columns in self.column_sets for run in columns.runs]
        g = self.g
        self.output_is_packed = has_packs(g.y, self.run, g.groups) and g.y.written[1] % self.run == 0
        self.residual_is_packed = g.residual is not None and has_packs(g.residual, self.run, g.groups)

    def defines(self) -> dict[str, Any]:
        """The macros of conv_mma_columns.h and of the stores."""
        g, is_emulated = self.g, self.traits.is_emulated
        packed = {"OUTPUT_IS_PACKED": self.output_is_packed, "RESIDUAL_IS_PACKED": self.residual_is_packed}
        own = {
            "MMA_A": g.x.dtype.upper(),
            "MMA_B": self.weight_dtype.upper(),
            "COLUMNS": self.width,
            "RUN": self.run,
            "IS_GPU": not is_emulated,  # an emulation gains nothing from unrolling
            "HAS_TAILS": g.y.written != g.y.shape or is_emulated,
        }
        return own | self.epilogue.defines | ({} if is_emulated else packed)

    def set_table(self, stage_slices: int) -> Array:
        ends = stage_slices * np.cumsum([0, *map(self.tap_count, self.phases)])
        first_steps, rows, steps = dict(zip(self.phases, ends, strict=False)), [], 0
        for group, taps, _ in self.column_sets:
            rows.append((group * self.g.group_inputs, first_steps[taps], self.tap_count(taps), steps))
            steps += self.slices * self.tap_count(taps)
        first_input, first_step, tap_count, weights = np.array(rows).T
        return narrow_table(
            _COLUMN_SET, first_input=first_input, first_step=first_step, taps=tap_count, weights=weights
        )

    def row_steps(self, tensor: int) -> list[int]:
        return [line.sweeps[0].output_step * line.strides[tensor] for line in self.lines]

    def _lines(self) -> list[_Line]:
        """Pointwise axes that lie in one piece are merged, so that tiles need not stop at their ends."""
        lines: list[_Line] = []
        for axis, (size, sweeps) in enumerate(zip(self.g.input_size, self.g.sweeps, strict=True), 2):
            line = _Line(size, sweeps, tuple(five_axes(tensor)[axis].stride for tensor in self.tensors))
            if lines and lines[-1].runs_on_into(line):
                size *= lines[-1].size
                lines[-1] = _Line(1, [_ONE_ROW], (0, 0, 0))
                line = _Line(size, [Sweep(outputs=size, taps=1)], line.strides)
            lines.append(line)
        return lines

    def _weight_form(self) -> tuple[int, str]:
        """Into how many pieces of which dtype a weight less its zero point is cut."""
        if not self.g.is_integer:
            return 1, self.g.weights.dtype
        (low, high), zeros = integer_range(self.g.weights.dtype), self.g.weight_zero_points
        low, high = low - int(zeros.max()), high - int(zeros.min())
        return (1, "u8") if low == 0 else (max(groups_for(-low, 128), groups_for(high, 127)), "i8")

    def tap_count(self, taps: Taps) -> int:
        return self.pieces * math.prod(map(len, taps))

    def _column_sets(self) -> Iterator[_ColumnSet]:
        g, length = self.g, self.width // self.run
        for group, (taps, phases) in itertools.product(range(g.groups), self.phases.items()):
            end = (group + 1) * g.group_outputs
            written_end = g.y.written[1] if group == g.groups - 1 else end
            runs = [
                _Run(phase, first, min(max(end - first, 0), self.run), min(written_end - first, self.run))
                for phase in phases
                for first in range(group * g.group_outputs, written_end, self.run)
            ]
            runs.sort(key=self._place_in_y)  # so that the stores of a warp fill whole lines
            runs += [_Run(phases[0])] * (-len(runs) % length)
            yield from (_ColumnSet(group, taps, runs[at : at + length]) for at in range(0, len(runs), length))

    def _place_in_y(self, run: _Run) -> int:
        firsts = (sweep.first_output * line.strides[1] for sweep, line in zip(run.phase, self.lines, strict=True))
        return int(self.g.y.axes[1].offset(run.feature)) + sum(firsts)

    def packed_weights(self, set_table: Array) -> Packed:
        g, width = self.g, self.width
        axes = five_axes(g.weights)
        inputs, outputs = axes[:2] if g.is_transposed else axes[1::-1]
        first_taps, tap_offsets = {}, [0]
        for phase in dict.fromkeys(run.phase for run in self.runs):
            first_taps[phase] = len(tap_offsets)
            taps = [s.first_tap + s.tap_step * np.arange(s.taps) for s in phase]
            tap_offsets += grid([axis.offset(t) for axis, t in zip(axes[2:], taps, strict=True)]).sum(1).tolist()
        first, real, first_tap = np.array([(r.feature, r.real, first_taps[r.phase]) for r in self.runs]).T[..., None]
        is_real = np.arange(self.run) < real
        features = np.where(is_real, first + np.arange(self.run), 0)
        columns = _COLUMN.table(features.shape)
        columns["offset"] = outputs.offset(features % g.group_outputs if g.is_transposed else features)
        columns["first_tap"], columns["zero_point"] = np.where(is_real, first_tap, -1), g.weight_zero_points[features]
        tables = (table_bytes(columns), table_bytes(set_table), np.array(tap_offsets, np.int64))
        args = _PACKING_ARGS(
            input=axis_struct(inputs),
            all_columns=columns.size,
            columns=width,
            inputs=g.group_inputs,
            slices=self.slices,
            pieces=self.pieces,
            counts_all_inputs=g.is_transposed,
            is_unsigned=self.weight_dtype == "u8",
            run=self.run,
            zero_point=g.op.zero_point,
        )
        items = 2 * columns.size * self.slices * max(int(set_table["taps"].max()), 1)
        require(items < INDEX_LIMIT, "an index needs more than 31 bits")
        program = Program.of("conv_mma_weights.cl", {"SRC": "F16" if g.x.itemsize == 2 else g.weights.dtype.upper()})
        constants = [Constant(table) for table in tables]
        launches = [Launch(program, "conv_mma_weights", groups_for(items), [Input(1), Output(0), *constants, args])]
        if g.op.zero_point:
            arguments = [Output(0), constants[1], args]
            launches.append(Launch(program, "conv_mma_corrections", groups_for(columns.size), arguments))
        key = ("conv_mma", g.weights.dtype, args, *(table.tobytes() for table in tables))
        nbytes = 4 * columns.size + 32 * width * self.slices * int(set_table["taps"].sum())
        return Packed(1, key, nbytes, launches)


def tap_offsets_of(sweep: Sweep) -> tuple[int, ...]:
    return tuple(sweep.origin + tap * sweep.dilation for tap in range(sweep.taps))


def grid(axes: Sequence[Any]) -> Array:
    """Every (z, y, x), in row-major order."""
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, 3).astype(np.int64)


def narrow_table(entry: Struct, **columns: Array) -> Array:
    """A table whose fields are 32 bits wide."""
    table = entry.table(len(next(iter(columns.values()))))
    for field, column in columns.items():
        require(column.max() < INDEX_LIMIT, "an offset needs more than 31 bits")
        table[field] = column
    return table


def has_packs(layout: Layout, length: int, groups: int) -> bool:
    """Whether each group's features lie in aligned packs of this length."""
    feature = layout.axes[1]
    others = [layout.axes[0], *layout.axes[2:]]
    steps = [step for axis in others for step in (axis.stride, axis.inner_stride if axis.block > 1 else 0)]
    steps += [feature.lower, layout.shape[1] // groups if groups > 1 else 0]
    steps += [feature.block, feature.stride] if feature.block > 1 else [layout.extents[1]]
    is_innermost = (feature.inner_stride if feature.block > 1 else feature.stride) == 1
    return is_innermost and all(step % length == 0 for step in steps)
