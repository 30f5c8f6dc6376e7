"""Convolution on tensor cores by im2col tiles. This file turns all geometry into the arguments of conv_im2col.cl."""

import math
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from gpu.arch import Feature
from gpu.include.addressing import INDEX_LIMIT, divisor
from gpu.ops.conv import conv_mma
from gpu.ops.conv.conv_im2col_tiling import MOST_STEPS, STEP_COUNTS, Tiling, Work, ranked_tilings
from gpu.ops.conv.conv_mma_operands import MmaConv, grid, has_packs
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
    groups_for,
    require,
)
from gpu.runtime.structs import Struct, table_bytes
from layouts.dtypes import Array
from opspec.op import Problem
from opspec.ops.conv import Conv

_WARPGROUP = 128
_FEW_FEATURES = 4
_MOST_PARTS = 32
_MANY_ROWS = 1 << 17
_LONGEST_K = 1 << 14  # in steps; Python checks the offset of each
_EMULATED_MEMORY = 128 * 1024

_ARGS = Struct("conv_im2col.h", "Im2colArgs")
_LINE = Struct("conv_im2col.h", "Line")
_RUN = Struct("conv_im2col.h", "Run")


class _Planner(MmaConv):
    def __init__(self, problem: Problem[Conv], traits: Traits) -> None:
        super().__init__(problem, traits)
        g = self.g
        require(g.groups == 1, "has groups")
        (self.taps, phases), *others = self.phases.items()
        is_uniform = all(sweep.outputs == line.sweeps[0].outputs for line in self.lines for sweep in line.sweeps)
        require(not others and is_uniform and all(self.taps), "its stride phases differ in their taps or their outputs")
        require(all(t.axes[0].block == 1 for t in self.tensors), "the batch is blocked")
        require(all(t.size < INDEX_LIMIT // 2 for t in self.tensors), "an offset needs more than 30 bits")
        require(self.slices * self.tap_count(self.taps) <= _LONGEST_K, "there are too many features")
        # Whatever lies behind the last feature meets weights of zero, which is not enough for a NaN.
        is_packed = has_packs(g.x, self.chunk, 1) and (g.is_integer or g.group_inputs % self.chunk == 0)
        self.has_few_features = not is_packed and g.group_inputs <= _FEW_FEATURES
        require(is_packed or self.has_few_features, "the input's features do not lie in aligned packs of 16 bytes")
        for tensor in filter(None, (g.y, g.residual)):
            is_in_runs = has_packs(tensor, 8, 1) and tensor.written[1] % 8 == 0
            require(is_in_runs or tensor.axes[1].block == 1, "the output's blocks of features are not whole packs of 8")
        self.fields = self._fields()
        self.pads_with_codes = bool(g.op.zero_point and any(self.fields))
        outputs = [line.sweeps[0].outputs for line in self.lines]
        self.rows = g.batch * math.prod(outputs)
        self.is_flat = outputs[:2] == [1, 1] and not any(self.fields) and self.tap_count(self.taps) == 1
        self.stage_forms = {}
        for count in STEP_COUNTS:
            with suppress(Declined):
                self.stage_forms[count] = self._stage_form(count)
        require(self.stage_forms, "its taps and slices form no regular stages")
        work = Work(
            self.rows,
            self.phase_columns * len(phases),
            self.slices * self.tap_count(self.taps),
            tuple(self.stage_forms),
            self.lines[2].sweeps[0].stride > 1,
            self.has_few_features,
            self.pads_with_codes,
            self.output_instructions,
            self.parameter_bytes,
        )
        self.tilings = ranked_tilings(work, traits)

    def launch(self, tiling: Tiling) -> Launch:
        g, traits, kernel, form = self.g, self.traits, tiling.kernel, self.stage_forms[tiling.steps]
        self.cut_columns(kernel.columns)
        self.slices = form["stages"] * tiling.steps // self.tap_count(self.taps)  # zeros fill the last stage
        defines = self.defines() | {
            "WARPGROUPS": kernel.warpgroups,
            "RESIDENT": kernel.resident,
            "STEPS": tiling.steps,
            "STAGES": tiling.slots,
            "LAG": tiling.lag,
            "IS_FLAT": self.is_flat and not traits.is_emulated,
            "HAS_FEW_FEATURES": self.has_few_features,
            "PADS_WITH_CODES": g.is_integer if traits.is_emulated else self.pads_with_codes,
        }
        tables = Constant(np.full(16, g.op.zero_point % 256, np.uint8)), Constant(table_bytes(self._run_table()))
        workers, weights = tiling.workers(traits.compute_units), self.packed_weights(self.set_table(0))
        arguments = [Input(0), weights, Output(0), *tables, self._args(form, tiling.tiles, workers)]
        program, groups = Program.of("conv_im2col.cl", defines), workers * len(self.column_sets)
        items = _WARPGROUP * kernel.warpgroups
        return Launch(program, "conv_im2col", groups, [*arguments, *self.epilogue.arguments], items, reads_early=(1, 4))

    def _stage_form(self, count: int) -> dict[str, Any]:
        """The arguments for stages of `count` steps. Raises Declined unless offsets and masks are sums of parts."""
        x, taps, inputs = self.g.x, self.tap_count(self.taps), self.g.group_inputs
        parts, slices = groups_for(taps, count), groups_for(self.slices * taps, count) * count // taps
        is_even = count % taps == 0 or taps % count == 0
        require(is_even and parts <= _MOST_PARTS and sum(self.fields) + count <= 32, "it does not suit the taps")
        places = np.repeat(grid([np.array(each) for each in self.taps]), self.pieces, 0)
        bits = (places - [min(each) for each in self.taps] + self._shifts).clip(0, 31)
        masks = np.resize((np.array(self.fields, bool) << bits).sum(1), (parts, count))
        part_taps = np.bitwise_and.reduce(masks, 1)
        step_taps, own_bits = masks[0] & ~part_taps[0], 1 << 31 - np.arange(count)

        features = self.chunk * np.arange(2 * slices).reshape(-1, 1, 2)
        tap_offsets = self._origin(0) + places @ [line.strides[0] for line in self.lines]
        offsets = x.axes[1].offset(features) + tap_offsets[:, None]
        exists = np.broadcast_to(features < inputs, offsets.shape).reshape(-1, parts, count, 2)
        offsets = offsets.reshape(exists.shape)
        moves = (offsets - offsets.flat[0]) * exists
        span_step, half_step = int(moves[:2, 0, 0, 0].sum()), int(moves[0, 0, 0, 1])
        part_offsets, step_offsets = offsets[0, :, 0, 0], moves[0, 0, :, 0]
        span, part, step, half = np.indices(offsets.shape, sparse=True)
        summed = span * span_step + part_offsets[part] + step_offsets[step] + half * half_step
        is_regular = ((offsets == summed) | ~exists).all() and (masks == part_taps[:, None] | step_taps).all()
        require(is_regular and abs(summed).max() < INDEX_LIMIT // 2, "they are not regular")
        few = x.axes[1].offset(np.arange(min(inputs, _FEW_FEATURES)))
        return {
            "stages": len(offsets) * parts,
            "spans": len(offsets),
            "parts": parts,
            "inputs": inputs,
            "span_step": span_step,
            "half_step": half_step,
            "part_offsets": _filled(part_offsets, _MOST_PARTS),
            "feature_offsets": _filled(few - few[0], _FEW_FEATURES),
            "step_bytes": _filled(step_offsets * x.itemsize, MOST_STEPS),
            "part_taps": _filled(part_taps, _MOST_PARTS),
            "step_masks": _filled(step_taps | own_bits, MOST_STEPS),
            "last_skipped": (own_bits @ ~exists[-1, 0]).tolist(),
        }

    def _fields(self) -> list[int]:
        """For each axis, its bits in a row's mask: none if no tap falls outside x."""
        fields = []
        for line, taps in zip(self.lines, self.taps, strict=True):
            last = (line.sweeps[0].outputs - 1) * line.sweeps[0].stride + max(taps)
            require((last - min(taps)) * line.strides[0] < INDEX_LIMIT // 8, "an offset needs more than 28 bits")
            fields.append(max(taps) - min(taps) + 1 if min(taps) < 0 or last >= line.size else 0)
        return fields

    @property
    def _shifts(self) -> list[int]:
        return [sum(self.fields[:axis]) for axis in range(3)]

    def _origin(self, tensor: int) -> int:
        batch, _, *spatial = self.tensors[tensor].axes
        return sum(axis.offset(0) for axis in (batch, *spatial))

    def _run_table(self) -> Array:
        table = _RUN.table(len(self.runs))
        table["feature"], table["real"], table["written"] = np.array([run[1:] for run in self.runs]).T
        firsts = np.array([[sweep.first_output for sweep in run.phase] for run in self.runs])
        features = table["feature"].astype(np.int64)
        for t, field, own in (1, "y_offset", features), (2, "residual_offset", features * (table["real"] > 0)):
            starts = firsts @ [line.strides[t] for line in self.lines]
            table[field] = self._origin(t) + starts + self.tensors[t].axes[1].offset(own)
        return table

    def _args(self, form: dict[str, Any], tiles: int, workers: int) -> bytes:
        lines = [
            _LINE(
                outputs=divisor(line.sweeps[0].outputs),
                x_step=line.sweeps[0].stride * line.strides[0] * (line.sweeps[0].outputs > 1),
                y_step=self.row_steps(1)[axis] * (line.sweeps[0].outputs > 1),
                residual_step=self.row_steps(2)[axis] * (line.sweeps[0].outputs > 1),
                origin=min(self.taps[axis]),
                stride=line.sweeps[0].stride,
                size=line.size,
                field=(1 << self.fields[axis]) - 1,
                shift=self._shifts[axis],
            )
            for axis, line in enumerate(self.lines)
        ]
        x, y, residual = self.tensors
        return _ARGS(
            lines=lines,
            column_sets=divisor(len(self.column_sets)),
            x_batch=x.axes[0].stride,
            y_batch=y.axes[0].stride,
            residual_batch=residual.axes[0].stride,
            y_feature=y.axes[1].stride,
            residual_feature=residual.axes[1].stride,
            rows=self.rows,
            tiles=tiles,
            workers=workers,
            zero_points=self.g.op.zero_point % 256 * 0x01010101,
            packed_sides=self.output_is_packed + 2 * self.residual_is_packed,
            **form,
        )


def _filled(values: Array, length: int) -> list[int]:
    return [*values.tolist(), *[0] * (length - len(values))]


def _launches(problem: Problem[Conv], traits: Traits, rank: int = 0) -> list[Launch]:
    planner = _Planner(problem, traits)
    return [planner.launch(planner.tilings[rank])]


def _other_tiles(problem: Problem[Conv], traits: Traits) -> dict[str, Launcher]:
    ranked = enumerate(_Planner(problem, traits).tilings)
    return {tiling.name: partial(_launches, rank=rank) for rank, tiling in ranked if rank}


def _slow_when(problem: Problem[Conv], traits: Traits) -> str | None:
    planner = _Planner(problem, traits)
    if planner.tap_count(planner.taps) > 1:
        cycles = planner.tilings[0].cycles(traits.compute_units)
        return "a halo would be faster" if conv_mma.estimated_cycles(problem, traits) < cycles else None
    # Finding a row's place costs as much as its few outputs or its short k, and conv_mma.cl has tables for that.
    is_light = planner.phase_columns <= 8 or (planner.g.is_transposed and planner.slices <= 4)
    if is_light and planner.rows >= _MANY_ROWS and conv_mma.estimated_cycles(problem, traits) < math.inf:
        return "has many rows with little work for each"
    return None


def _unsupported(traits: Traits) -> str | None:
    return "needs 128 KB of local memory" if traits.is_emulated and traits.local_memory < _EMULATED_MEMORY else None


TENSOR_IM2COL = Variant("tensor_im2col", _launches, _slow_when, Feature.MMA, _unsupported, tiles=_other_tiles)
