"""Convolution and deconvolution on tensor cores. This file turns all geometry into the tables of conv_mma.cl."""

import math
from contextlib import suppress
from functools import partial

import numpy as np

from gpu.arch import Feature
from gpu.include.addressing import INDEX_LIMIT, axis_struct, divisor
from gpu.ops.conv.conv_mma_operands import MmaConv, grid, has_packs, narrow_table
from gpu.ops.conv.conv_mma_tiling import (
    COORD_LIMITS,
    MOST_STAGES,
    MOST_STEPS,
    MOST_TILES,
    Tiling,
    Work,
    limits_of,
    ranked_tilings,
)
from gpu.runtime.launch import (
    Constant,
    Declined,
    Input,
    Launch,
    Launcher,
    Output,
    Program,
    Traits,
    Variant,
    require,
)
from gpu.runtime.structs import Struct, table_bytes
from layouts.dtypes import Array
from layouts.layout import Axis
from opspec.op import Problem
from opspec.ops.conv import Conv
from opspec.ops.conv_geometry import Geometry

_WARPGROUP = 128
_LONGEST_TABLE = 1 << 22
_EMULATED_MEMORY = 228 * 1024

_ARGS = Struct("conv_mma.h", "MmaConvArgs")
_TILE = Struct("conv_mma.h", "Tile")
_SLOT = Struct("conv_mma.h", "Slot")
_ROW = Struct("conv_mma.h", "Row")


class _Planner(MmaConv):
    def __init__(self, problem: Problem[Conv], traits: Traits, rank: int = 0) -> None:
        super().__init__(problem, traits, folds_batch=True)
        g = self.g
        sets = tuple((self.phase_columns * len(phases), self.tap_count(taps)) for taps, phases in self.phases.items())
        reaches = tuple(line.reach for line in self.lines)
        epilogue = self.output_instructions, self.parameter_bytes
        work = Work(reaches, self.batches, self.slices, sets, g.groups, *epilogue, *limits_of(traits))
        self.tilings = ranked_tilings(work, traits)
        self.tiling: Tiling = self.tilings[rank]
        require(self.tiling.tiles <= _LONGEST_TABLE, "there are too many tiles")
        self.cut_columns(self.tiling.kernel.columns)
        self.loads_chunks = has_packs(g.x, self.chunk, g.groups)
        self.x_unit = self.chunk if self.loads_chunks else 1

    def launch(self) -> Launch:
        g, kernel, epilogue = self.g, self.tiling.kernel, self.epilogue
        defines = self.defines() | {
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
            "MOST_TILES": MOST_TILES,
        }
        set_table = self.set_table(self.tiling.stage_slices)
        tables = [self._tile_table(), self._slot_table(), self._row_table(), self._step_table(), set_table]
        constants = [Constant(table_bytes(table)) for table in (*tables, self._run_table())]
        workers = self.tiling.workers(self.traits.compute_units)
        arguments = [Input(0), self.packed_weights(set_table), Output(0), *constants, self._args(workers)]
        groups = workers * len(self.column_sets)
        program = Program.of("conv_mma.cl", defines)
        items, early = _WARPGROUP * kernel.warpgroups, (1, *range(3, 3 + len(constants)))
        return Launch(program, "conv_mma", groups, [*arguments, *epilogue.arguments], items, reads_early=early)

    def _slot_table(self) -> Array:
        places = grid([np.array(halo.inputs) - min(halo.inputs) for halo in self.tiling.halos])
        offsets = places @ [line.strides[0] for line in self.lines] // self.x_unit
        return narrow_table(_SLOT, coords=_coords(places), offset=offsets)

    def _row_table(self) -> Array:
        tiling = self.tiling
        corners = grid([np.arange(count) for count in tiling.blocks]) * tiling.block
        rows = (corners[:, None] + grid([np.arange(size) for size in tiling.block])).reshape(-1, 3)
        in_y, in_residual = (rows @ self.row_steps(tensor) for tensor in (1, 2))
        slots = rows @ tiling.slot_steps
        return narrow_table(_ROW, coords=_coords(rows), y_offset=in_y, residual_offset=in_residual, slot=slots)

    def _tile_table(self) -> Array:
        g, tiling = self.g, self.tiling
        rows = grid([np.arange(count) for count in tiling.counts]) * tiling.size
        reaches = tiling.work.reaches
        corners = rows * [reach.stride for reach in reaches] + [min(halo.inputs) for halo in tiling.halos]
        batches = np.arange(self.batches)[:, None]
        origins = [t.axes[0].offset(batches) + sum(axis.offset(0) for axis in t.axes[2:]) for t in self.tensors]
        table = _TILE.table((len(batches), len(rows)))
        table["y_offset"], table["residual_offset"] = (origins[t] + rows @ self.row_steps(t) for t in (1, 2))
        table["halo"]["offset"] = (origins[0] + corners @ [line.strides[0] for line in self.lines]) // self.x_unit
        table["is_real"] = batches < g.batch
        table["halo"]["least"] = _coords(-corners)
        table["halo"]["end"] = table["is_real"] * _coords([line.size for line in self.lines] - corners)
        table["end"] = _coords([reach.rows for reach in reaches] - rows)
        return table

    def _step_table(self) -> Array:
        tiling, table = self.tiling, list[Array]()
        for taps in self.phases:
            places = grid([[halo.slots[at] for at in each] for halo, each in zip(tiling.halos, taps, strict=True)])
            starts = np.arange(tiling.stage_slices)[:, None] * tiling.slice_bytes // 16
            table.append((starts + 2 * np.repeat(places @ tiling.slot_steps, self.pieces)).reshape(-1))
        return np.concatenate([*table, [0]]).astype(np.uint16)  # never empty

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
        group_step = 32 * (tiling.slot_steps[1] if tiling.block[1] > 1 else 8)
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
            slice_bytes=tiling.slice_bytes,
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


def _coords(places: Array) -> Array:
    return np.clip(places, 0, COORD_LIMITS) @ [1 << 24, 1 << 14, 1]


def _launches(problem: Problem[Conv], traits: Traits, rank: int = 0) -> list[Launch]:
    return [_Planner(problem, traits, rank).launch()]


def estimated_cycles(problem: Problem[Conv], traits: Traits) -> float:
    """Infinite for a problem that it declines, or is slow for."""
    with suppress(Declined):
        if not _slow_when(problem, traits):
            return _Planner(problem, traits).tiling.cycles(traits.compute_units)
    return math.inf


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
