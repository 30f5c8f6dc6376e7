"""Convolution and deconvolution on tensor cores. This file turns all geometry into the tables of conv_mma.cl."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpu.arch import Feature
from gpu.include.addressing import INDEX_LIMIT, axis_struct, divisor
from gpu.include.epilogue import epilogue_of
from gpu.ops.conv.conv_mma_tiling import (
    COORD_LIMITS,
    MOST_STAGES,
    MOST_STEPS,
    MOST_TILES,
    Reach,
    Tiling,
    Work,
    limits_of,
    ranked_tilings,
)
from gpu.runtime.launch import (
    Constant,
    Input,
    Launch,
    Launcher,
    Output,
    Packed,
    Program,
    Traits,
    Variant,
    groups_for,
    require,
)
from gpu.runtime.structs import Struct, table_bytes
from layouts import Layout
from layouts.dtypes import Array, integer_range
from layouts.layout import Axis
from opspec.op import Problem
from opspec.ops.conv import Conv, Sweep
from opspec.ops.conv_geometry import Geometry, Phase, five_axes

_WARPGROUP = 128
_MOST_PHASES = 512
_MOST_COLUMNS = 1 << 17  # their tables are made in Python
_LONGEST_TABLE = 1 << 22
_LONGEST_AXIS = 1 << 29
_EMULATED_MEMORY = 228 * 1024
_ONE_ROW = Sweep(outputs=1, taps=1)

_ARGS = Struct("conv_mma.h", "MmaConvArgs")
_TILE = Struct("conv_mma.h", "Tile")
_SLOT = Struct("conv_mma.h", "Slot")
_ROW = Struct("conv_mma.h", "Row")
_COLUMN_SET = Struct("conv_mma.h", "ColumnSet")
_PACKING_ARGS = Struct("conv_mma_weights.cl", "PackingArgs")
_COLUMN = Struct("conv_mma_weights.cl", "Column")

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
        offsets = {offset for sweep in self.sweeps for offset in _offsets(sweep)}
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


class _Planner:
    def __init__(self, problem: Problem[Conv], traits: Traits, rank: int = 0) -> None:
        g = self.g = Geometry(problem)
        self.traits = traits
        require(g.arithmetic != "fma", "tensor cores do not round as accumulate='fma' does")
        follows_the_rule = traits.is_emulated or traits.arch.accumulate == "hopper"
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
        self.lines = self._lines()
        self.pieces, self.weight_dtype = self._weight_form()
        self.phases: dict[Taps, list[Phase]] = {}
        for phase in itertools.product(*(line.sweeps for line in self.lines)):
            self.phases.setdefault(tuple(map(_offsets, phase)), []).append(phase)
        require(max(map(self._tap_count, self.phases)) <= MOST_STEPS, "there are too many taps")
        self.chunk = 16 // g.x.itemsize
        self.slices = groups_for(g.group_inputs, 2 * self.chunk)
        width = groups_for(g.group_outputs + g.y.written[1] - g.y.shape[1], 8) * 8
        sets = tuple((width * len(phases), self._tap_count(taps)) for taps, phases in self.phases.items())
        reaches = tuple(line.reach for line in self.lines)
        self.epilogue = epilogue_of(problem)
        own, shared = (self.epilogue.defines[name] for name in ("POST_OWN", "POST_SHARED"))
        # Rounded up, so that problems which differ in little but their post-ops share a cached tiling.
        work = Work(reaches, g.y.written[0], self.slices, sets, g.groups, own | 1, shared | 31, *limits_of(traits))
        self.tilings = ranked_tilings(work, traits)
        self.tiling: Tiling = self.tilings[rank]
        require(self.tiling.tiles <= _LONGEST_TABLE, "there are too many tiles")
        self.run = min(self.tiling.kernel.columns // 4, 8)
        self.column_sets = list(self._column_sets())
        self.runs = [run for columns in self.column_sets for run in columns.runs]
        self.loads_chunks = _has_packs(g.x, self.chunk, g.groups)
        self.x_unit = self.chunk if self.loads_chunks else 1
        self.output_is_packed = _has_packs(g.y, self.run, g.groups) and g.y.written[1] % self.run == 0
        self.residual_is_packed = g.residual is not None and _has_packs(g.residual, self.run, g.groups)

    def launch(self) -> Launch:
        g, kernel, epilogue = self.g, self.tiling.kernel, self.epilogue
        defines = {
            "MMA_A": g.x.dtype.upper(),
            "MMA_B": self.weight_dtype.upper(),
            "COLUMNS": kernel.columns,
            "WARPGROUPS": kernel.warpgroups,
            "BLOCKS": kernel.blocks,
            "RESIDENT": kernel.resident,
            "STAGE_MEMORY": self.tiling.stage_memory,
            "MOST_STEPS": MOST_STEPS,
            "MOST_STAGES": MOST_STAGES,
            "LOADS_CHUNKS": self.loads_chunks,
            "GATHERED": 4
            if g.group_inputs <= 4 and not self.loads_chunks and not self.traits.is_emulated
            else self.chunk,
            "IS_STAGGERED": self.tiling.is_staggered,
            "RUN": self.run,
            "IS_GPU": not self.traits.is_emulated,  # an emulation gains nothing from unrolling
            "MOST_TILES": MOST_TILES,
            "HAS_TAILS": g.y.written != g.y.shape or self.traits.is_emulated,
        }
        if not self.traits.is_emulated:
            defines |= {"OUTPUT_IS_PACKED": self.output_is_packed, "RESIDUAL_IS_PACKED": self.residual_is_packed}
        set_table = self._set_table()
        tables = [self._tile_table(), self._slot_table(), self._row_table(), self._step_table(), set_table]
        constants = [Constant(table_bytes(table)) for table in (*tables, self._run_table())]
        workers = self.tiling.workers(self.traits.compute_units)
        arguments = [Input(0), self._weights(set_table), Output(0), *constants, self._args(workers)]
        groups = workers * len(self.column_sets)
        program = Program.of("conv_mma.cl", defines | epilogue.defines)
        return Launch(program, "conv_mma", groups, [*arguments, *epilogue.arguments], _WARPGROUP * kernel.warpgroups)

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

    def _tap_count(self, taps: Taps) -> int:
        return self.pieces * math.prod(map(len, taps))

    def _column_sets(self) -> Iterator[_ColumnSet]:
        g, length = self.g, self.tiling.kernel.columns // self.run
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

    def _slot_table(self) -> Array:
        places = _grid([np.array(halo.inputs) - min(halo.inputs) for halo in self.tiling.halos])
        offsets = places @ [line.strides[0] for line in self.lines] // self.x_unit
        return _narrow_table(_SLOT, coords=_coords(places), offset=offsets)

    def _row_table(self) -> Array:
        tiling = self.tiling
        corners = _grid([np.arange(count) for count in tiling.blocks]) * tiling.block
        rows = (corners[:, None] + _grid([np.arange(size) for size in tiling.block])).reshape(-1, 3)
        in_y, in_residual = (rows @ self._row_steps(tensor) for tensor in (1, 2))
        slots = rows @ tiling.slot_steps
        return _narrow_table(_ROW, coords=_coords(rows), y_offset=in_y, residual_offset=in_residual, slot=slots)

    def _row_steps(self, tensor: int) -> list[int]:
        return [line.sweeps[0].output_step * line.strides[tensor] for line in self.lines]

    def _tile_table(self) -> Array:
        g, tiling = self.g, self.tiling
        rows = _grid([np.arange(count) for count in tiling.counts]) * tiling.size
        reaches = tiling.work.reaches
        corners = rows * [reach.stride for reach in reaches] + [min(halo.inputs) for halo in tiling.halos]
        batches = np.arange(g.y.written[0])[:, None]
        origins = [t.axes[0].offset(batches) + sum(axis.offset(0) for axis in t.axes[2:]) for t in self.tensors]
        table = _TILE.table((len(batches), len(rows)))
        table["y_offset"], table["residual_offset"] = (origins[t] + rows @ self._row_steps(t) for t in (1, 2))
        table["halo"]["offset"] = (origins[0] + corners @ [line.strides[0] for line in self.lines]) // self.x_unit
        table["is_real"] = batches < g.batch
        table["halo"]["least"] = _coords(-corners)
        table["halo"]["end"] = table["is_real"] * _coords([line.size for line in self.lines] - corners)
        table["end"] = _coords([reach.rows for reach in reaches] - rows)
        return table

    def _step_table(self) -> Array:
        tiling, table = self.tiling, list[Array]()
        for taps in self.phases:
            places = _grid([[halo.slots[at] for at in each] for halo, each in zip(tiling.halos, taps, strict=True)])
            starts = np.arange(tiling.stage_slices)[:, None] * tiling.half_step // 8
            table.append((starts + np.repeat(places @ tiling.slot_steps, self.pieces)).reshape(-1))
        return np.concatenate([*table, [0]]).astype(np.uint16)  # never empty

    def _set_table(self) -> Array:
        ends = self.tiling.stage_slices * np.cumsum([0, *map(self._tap_count, self.phases)])
        first_steps, rows, steps = dict(zip(self.phases, ends, strict=False)), [], 0
        for group, taps, _ in self.column_sets:
            rows.append((group * self.g.group_inputs, first_steps[taps], self._tap_count(taps), steps))
            steps += self.slices * self._tap_count(taps)
        first_input, first_step, tap_count, weights = np.array(rows).T
        return _narrow_table(
            _COLUMN_SET, first_input=first_input, first_step=first_step, taps=tap_count, weights=weights
        )

    def _run_table(self) -> Array:
        table = Struct("conv_mma.h", "Run", RUN=self.run).table(len(self.runs))
        phases = np.array([[(sweep.first_output, sweep.outputs) for sweep in run.phase] for run in self.runs])
        table["shortfall"] = _coords([reach.rows for reach in self.tiling.work.reaches] - phases[..., 1])
        table["feature"], table["real"], table["written"] = np.array(
            [(r.feature, r.real, r.written) for r in self.runs]
        ).T
        features = table["feature"][:, None].astype(np.int64) + np.arange(self.run)
        for t, field in ((1, "y_offsets"), (2, "residual_offsets")):
            starts = phases[..., 0] @ [line.strides[t] for line in self.lines]
            table[field] = starts[:, None] + self.tensors[t].axes[1].offset(features)
        return table

    def _args(self, workers: int) -> bytes:
        g, tiling, feature, unit = self.g, self.tiling, self.g.x.axes[1], self.x_unit
        require(feature.offset(g.x.shape[1] - 1) // unit < 2 * INDEX_LIMIT, "an offset needs more than 32 bits")
        if self.loads_chunks:
            feature = Axis(feature.lower // unit, max(feature.block // unit, 1), max(feature.stride // unit, 1), 1)
        group_step = 16 * (tiling.slot_steps[1] if tiling.block[1] > 1 else 8)
        rows = _ROW.table(8)
        rows[: 2 * tiling.kernel.blocks] = (
            self._row_table().reshape(-1, 8, 8)[: tiling.kernel.blocks, :2, 0].reshape(-1)
        )
        return _ARGS(
            feature=axis_struct(feature),
            column_sets=divisor(len(self.column_sets)),
            tiles=tiling.tiles,
            workers=workers,
            inputs=g.group_inputs,
            slices=self.slices,
            stage_slices=tiling.stage_slices,
            depth=tiling.depth,
            slots=tiling.slots,
            half_step=tiling.half_step,
            group_step=group_step,
            stage_bytes=tiling.stage_bytes,
            zero_points=g.op.zero_point % 256 * 0x01010101,
            keeps_weights=tiling.keeps_weights,
            weights_at=tiling.depth * tiling.stage_bytes,
            stage_weight_bytes=tiling.stage_weight_bytes,
            slots_at=tiling.slots_at,
            packed_sides=self.output_is_packed + 2 * self.residual_is_packed,
            rows=[row.tobytes() for row in rows],
        )

    def _weights(self, set_table: Array) -> Packed:
        g, width = self.g, self.tiling.kernel.columns
        axes = five_axes(g.weights)
        inputs, outputs = axes[:2] if g.is_transposed else axes[1::-1]
        first_taps, tap_offsets = {}, [0]
        for phase in dict.fromkeys(run.phase for run in self.runs):
            first_taps[phase] = len(tap_offsets)
            taps = [s.first_tap + s.tap_step * np.arange(s.taps) for s in phase]
            tap_offsets += _grid([axis.offset(t) for axis, t in zip(axes[2:], taps, strict=True)]).sum(1).tolist()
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


def _offsets(sweep: Sweep) -> tuple[int, ...]:
    return tuple(sweep.origin + tap * sweep.dilation for tap in range(sweep.taps))


def _grid(axes: Sequence[Any]) -> Array:
    """Every (z, y, x), in row-major order."""
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, 3).astype(np.int64)


def _coords(places: Array) -> Array:
    return np.clip(places, 0, COORD_LIMITS) @ [1 << 24, 1 << 14, 1]


def _narrow_table(entry: Struct, **columns: Array) -> Array:
    """A table whose fields are 32 bits wide."""
    table = entry.table(len(next(iter(columns.values()))))
    for field, column in columns.items():
        require(column.max() < INDEX_LIMIT, "an offset needs more than 31 bits")
        table[field] = column
    return table


def _has_packs(layout: Layout, length: int, groups: int) -> bool:
    """Whether each group's features lie in aligned packs of this length."""
    feature = layout.axes[1]
    others = [layout.axes[0], *layout.axes[2:]]
    steps = [step for axis in others for step in (axis.stride, axis.inner_stride if axis.block > 1 else 0)]
    steps += [feature.lower, layout.shape[1] // groups if groups > 1 else 0]
    steps += [feature.block, feature.stride] if feature.block > 1 else [layout.extents[1]]
    is_innermost = (feature.inner_stride if feature.block > 1 else feature.stride) == 1
    return is_innermost and all(step % length == 0 for step in steps)


def _launches(problem: Problem[Conv], traits: Traits, rank: int = 0) -> list[Launch]:
    return [_Planner(problem, traits, rank).launch()]


def _other_tiles(problem: Problem[Conv], traits: Traits) -> dict[str, Launcher]:
    ranked = enumerate(_Planner(problem, traits).tilings)
    return {tiling.name: partial(_launches, rank=rank) for rank, tiling in ranked if rank}


def _slow_when(problem: Problem[Conv], _: Traits) -> str | None:
    g = Geometry(problem)
    if g.batch * _TILE.dtype.itemsize > max(1 << 20, (g.x.nbytes + g.y.nbytes) // 20):
        return "no tile spans two batch entries, and these are many and tiny"
    least = 32 if g.is_integer else 16  # "hopper" has only emulation to fall back on
    return "each group has too few features" if g.groups > 1 and g.group_inputs * g.group_outputs < least else None


def _unsupported(traits: Traits) -> str | None:
    return "needs 228 KB of local memory" if traits.is_emulated and traits.local_memory < _EMULATED_MEMORY else None


TENSOR_CORES = Variant(
    "tensor_cores",
    _launches,
    slow_when=_slow_when,
    needs=Feature.MMA,
    unsupported=_unsupported,
    tiles=_other_tiles,
)
