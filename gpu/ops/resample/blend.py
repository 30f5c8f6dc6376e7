"""The passes of resample's linear and cubic modes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpu.include.addressing import (
    INDEX_LIMIT,
    UNUSED_AXIS,
    Walk,
    axis_struct,
    divisor,
    index_of,
    placement_struct,
    shape_struct,
)
from gpu.include.post import post_code
from gpu.ops.movement.offset_table import Vectors
from gpu.ops.resample.resample_taps import Taps
from gpu.runtime.launch import GROUP, Constant, Declined, Launch, Program, Traits, groups_for, looping_groups, require
from gpu.runtime.structs import Struct
from layouts import Layout
from layouts.dtypes import Array
from opspec.op import Problem

_ITEMS = 128  # in a work-group of `lines` or `march`. With `lines`, each stages 8 columns of 16 bytes
_STEPS = Struct("blend_march.cl", "Steps")


@dataclass(frozen=True)
class Blend:
    """The passes along the axes of `taps`, in that order. Each method describes one kernel, or raises Declined."""

    problem: Problem[Any]
    taps: Mapping[int, Taps]
    source: Any
    target: Any
    rounds: bool

    @property
    def x(self) -> Layout:
        return self.problem.inputs[0]

    @property
    def y(self) -> Layout:
        return self.problem.output

    def fastest(self, traits: Traits) -> Launch:
        for method in (self.lines, self.vectors):
            try:
                return method(traits)
            except Declined:
                continue
        return self.general(traits)

    def general(self, traits: Traits) -> Launch:
        ((resampled, taps),), x, y = self.taps.items(), self.x, self.y
        order = y.memory_order
        count = math.prod(y.written)
        arguments = [
            *_tables(taps),
            axis_struct(x.axes[resampled]),
            placement_struct([UNUSED_AXIS if axis == resampled else x.axes[axis] for axis in order]),
            placement_struct([y.axes[axis] for axis in order]),
            *(placement_struct(index_of(wanted, order)) for wanted in (resampled, self.problem.feature_axis)),
            *(shape_struct([shape[axis] for axis in order]) for shape in (y.shape, y.written)),
            np.int64(count),
        ]
        return self._launch("general", {}, looping_groups(count, traits), arguments)

    def lines(self, traits: Traits) -> Launch:
        ((resampled, taps),), x, y = self.taps.items(), self.x, self.y
        require(self._tap_step(resampled) == 1, "the taps lie apart")
        require(y.written == y.shape and not self.problem.post_varies, "the output has tail lanes or varying post-ops")
        others = [axis for axis in range(y.rank) if axis != resampled]
        source, target = Walk.over(x, others), Walk.over(y, others)
        source = source._replace(base=source.base + x.axes[resampled].offset(0))
        tile_outputs, spans = _spans(taps)
        lines = min(8, 16 // x.itemsize)
        sheet = min(walk.dims[-1][0] if walk.dims else 1 for walk in (source, target))
        chunks = groups_for(sheet, lines)
        groups = len(spans) * chunks * (source.size // sheet)
        require(groups * _ITEMS < INDEX_LIMIT, "an index needs more than 31 bits")
        arguments = [*_tables(taps), Constant(spans), divisor(len(spans)), np.uint32(tile_outputs)]
        arguments += [source.pack(), target.pack(), axis_struct(y.axes[resampled])]
        arguments += [divisor(chunks), np.uint32(sheet), np.int32(x.shape[resampled])]
        return self._launch("lines", {"LINES": lines, "ITEMS": _ITEMS}, groups, arguments, _ITEMS)

    def vectors(self, traits: Traits) -> Launch:
        ((resampled, taps),) = self.taps.items()
        vectors, sources, step = self._vectors([resampled]), self._sources(self.taps), self._tap_step(resampled)
        offsets = vectors.by_lane(sources)
        require(vectors.repeats(offsets, 1), "neighbours in the output are not neighbours in the input")
        table = vectors.offset_table(sources, resampled)
        grid, groups = vectors.grid(table, 1)
        arguments = [table.entries, Constant(offsets[:, 0].astype(np.uint32)), grid, Constant(taps.weights)]
        arguments += [np.uint32(len(taps.weights)), np.uint32(step)]
        is_aligned = vectors.is_aligned(sources, np.append(offsets[:, 0], step), vectors.length)
        return self._launch("vectors", vectors.defines | {"ALIGNED": is_aligned}, groups, arguments)

    def march(self, traits: Traits) -> Launch:
        require(len(self.taps) in (2, 3), "needs two or three resampled axes")
        widest = max(len(taps.weights) for taps in self.taps.values())
        require(widest <= 4, "needs windows of at most 4 taps")
        count, shape = 2 if widest <= 2 else 4, self.x.shape
        require(all(shape[axis] >= count for axis in self.taps), "an axis is shorter than the window")
        taps = {
            axis: each.moved(np.minimum(each.first, shape[axis] - count), count) or each
            for axis, each in self.taps.items()
        }
        inner, *middle, outer = taps
        self._vectors([*middle, outer])  # declines an axis that is too long, before a table is made of it
        sources = self._sources(taps)
        vectors, reads, loads, weights = self._reads(taps, sources)
        sources[outer] = taps[outer].first
        table = vectors.offset_table(sources, outer, [inner, *middle])
        # A longer march starts less often from an empty window, but leaves fewer items to fill the device.
        marches = groups_for(4096 * traits.compute_units, table.columns * table.planes)
        depth = max(4, groups_for(table.rows, marches))
        grid, groups = vectors.grid(table, depth, _ITEMS)

        between = taps[middle[0]].weights if middle else np.zeros((1, 1), weights.dtype)
        lane_outputs = vectors.by_lane([np.arange(size) * (axis == inner) for axis, size in enumerate(self.y.shape)])
        middle_step, outer_step = self._tap_step((middle or [outer])[0]), self._tap_step(outer)
        loads = (loads + self.x.axes[outer].offset(0)).astype(np.uint32)
        arguments = [table.entries, Constant(loads), grid, table.extras]
        arguments += map(Constant, (lane_outputs.astype(np.uint32), weights, between, taps[outer].weights))
        arguments.append(
            _STEPS(
                middle_step=middle_step,
                outer_step=outer_step,
                inner_outputs=weights.shape[1],
                middle_outputs=between.shape[1],
            )
        )
        defines = {"TAPS": count, "MIDDLE_TAPS": len(between), "LOADS": loads.shape[1], "ITEMS": _ITEMS, "ALIGNED": 1}
        return self._launch("march", vectors.defines | reads | defines, groups, arguments, _ITEMS)

    def _reads(
        self, taps: Mapping[int, Taps], sources: Sequence[Array]
    ) -> tuple[Vectors, dict[str, Any], Array, Array]:
        """The vectors of a march, the macros for its cheapest reads, each vector's loads and the inner weights."""
        inner, *apart = taps
        first, weights = taps[inner]
        vectors, count, step = self._vectors(apart), len(weights), self._tap_step(inner)
        offsets = vectors.by_lane(sources)
        if inner not in vectors.axes and vectors.repeats(offsets, 1):
            steps = [self._tap_step(axis) for axis in taps]
            if vectors.is_aligned(sources, np.append(offsets[:, 0], steps), vectors.length):
                return vectors, {"READS": "PACKED", "PHASE": 0}, offsets[:, :1] + step * np.arange(count), weights
        for phase in (1, 0) if vectors.axes == [inner] else ():
            halves = (np.arange(len(first)) + phase) // 2
            if doubled := taps[inner].moved(halves - phase - count // 2 + 1, count):
                indices = doubled.first[:: vectors.length, None] + np.arange((vectors.length - 1 + phase) // 2 + count)
                loads = self.x.axes[inner].offset(indices.clip(0, self.x.shape[inner] - 1))
                return vectors, {"READS": "DOUBLED", "PHASE": phase}, loads, doubled.weights
        vectors = self._vectors(apart, 4)  # each lane's offsets take registers
        loads = vectors.by_lane(sources)[:, :, None] + step * np.arange(count)
        return vectors, {"READS": "SCATTERED", "PHASE": 0}, loads.reshape(len(loads), -1), weights

    def _vectors(self, apart: Sequence[int], most: int = 8) -> Vectors:
        """The output's vectors, which must not run along the axes that are to stay `apart`."""
        joinable = [axis for axis in range(self.y.rank) if axis not in apart]
        vectors = Vectors(self.problem, min(most, 16 // max(self.x.itemsize, self.y.itemsize)), joinable)
        require(not set(apart) & set(vectors.axes), "a resampled axis is the innermost of the output")
        require(all(self.y.axes[axis].block == 1 for axis in self.taps), "a resampled axis is blocked")
        require(all(each.weights.size < INDEX_LIMIT for each in self.taps.values()), "an index needs more than 31 bits")
        return vectors

    def _sources(self, taps: Mapping[int, Taps]) -> list[Array]:
        """Each axis's terms of the offset of an output's first tap."""
        x = self.x
        return [x.axes[axis].offset(taps[axis].first) if axis in taps else x.offsets(axis) for axis in range(x.rank)]

    def _tap_step(self, axis: int) -> int:
        require(self.x.axes[axis].block == 1, "a resampled axis is blocked")
        return self.x.axes[axis].stride

    def _launch(
        self, kernel: str, defines: dict[str, Any], groups: int, arguments: Sequence[Any], group_size: int = GROUP
    ) -> Launch:
        post, is_fixed_point = post_code(self.problem), next(iter(self.taps.values())).weights.dtype == np.int32
        shared = {"SRC": self.x.dtype.upper(), "DST": self.y.dtype.upper(), "FIXED_POINT": is_fixed_point}
        shared["ROUNDS"] = self.rounds and not is_fixed_point
        program = Program.of(f"blend_{kernel}.cl", shared | post.defines | defines)
        return Launch(
            program, f"blend_{kernel}", groups, [self.source, self.target, post.table, *arguments], group_size
        )


def _tables(taps: Taps) -> list[Any]:
    return [Constant(taps.first.astype(np.int32)), Constant(taps.weights), *map(np.uint32, taps.weights.shape)]


def _spans(taps: Taps) -> tuple[int, Array]:
    """How many outputs make a tile whose taps the items can stage, and each tile's columns."""
    outputs, most = len(taps.first), _ITEMS
    while most:
        tile = groups_for(outputs, groups_for(outputs, most))
        cuts = np.arange(0, outputs, tile)
        starts = np.minimum.reduceat(taps.first, cuts) // 8 * 8
        stops = np.maximum.reduceat(taps.first, cuts) + len(taps.weights)
        if (stops - starts).max() <= 8 * _ITEMS:
            require(int(taps.weights.size) < INDEX_LIMIT, "an index needs more than 31 bits")
            return tile, np.stack([starts, stops], axis=1).astype(np.int32)
        most = tile * 7 // 8
    raise Declined("a window is too wide for local memory")
