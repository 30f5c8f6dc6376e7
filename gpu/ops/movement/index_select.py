"""The pass behind slices, transposes and nearest resampling: each output axis selects indices of one input axis."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpu.include.addressing import UNUSED_AXIS, index_of, placement_struct, shape_struct
from gpu.include.post import post_code
from gpu.ops.movement.offset_table import PADDED, Vectors
from gpu.ops.movement.transform import conversion_defines
from gpu.runtime.launch import Constant, Declined, Input, Launch, Output, Program, Traits, looping_groups, require
from gpu.runtime.structs import Struct
from layouts.dtypes import Array
from layouts.formats import MAX_RANK
from layouts.layout import Axis
from opspec.op import Problem
from opspec.ops.reorder import Reorder, conversion

IN_PADS, OUTSIDE = -1, -2  # listed indices that stand for zero, and for the fill value
_MAPS = Struct("index_select_general.cl", "IndexMaps")


class Along(NamedTuple):
    """Output index o reads index `listed[o]` of an input axis, or with no list (first + step * o) mod length."""

    source: Axis = UNUSED_AXIS
    length: int = 1
    first: int = 0
    step: int = 0
    listed: Array | None = None

    def offsets(self, count: int) -> Array:
        indices = (self.first + self.step * np.arange(count)) % self.length if self.listed is None else self.listed
        return np.where(indices < 0, PADDED, self.source.offset(indices.astype(np.int64)))


@dataclass(frozen=True)
class IndexSelect:
    """Each method describes one kernel for the pass, or raises Declined. Elements are converted as by `problem`."""

    problem: Problem[Reorder]  # its input is the buffer that is read, whatever its shape
    axes: Sequence[Along]
    base: int = 0
    rounds: bool = False
    fill: int | None = None  # the bits for OUTSIDE, if any index is
    source: Any = Input(0)  # noqa: RUF009

    def packs(self, traits: Traits) -> Launch:
        return self._vectors((1,))

    def repeats(self, traits: Traits) -> Launch:
        return self._vectors((2, 4))

    def lanes(self, traits: Traits) -> Launch:
        return self._vectors(())

    def general(self, traits: Traits) -> Launch:
        y = self.problem.output
        order = y.memory_order
        axes = [*(self.axes[axis] for axis in order), *[Along()] * (MAX_RANK - y.rank)]
        lists, starts = [np.zeros(1, np.int32)], []
        for along in axes:
            starts.append(-1 if along.listed is None else sum(map(len, lists)))
            lists += [] if along.listed is None else [along.listed.astype(np.int32)]
        maps = _MAPS(
            listed=shape_struct(starts),
            first=shape_struct([along.first for along in axes]),
            step=shape_struct([along.step for along in axes]),
            length=shape_struct([along.length for along in axes]),
        )
        features = index_of(self.problem.feature_axis, order)
        count = math.prod(y.written)
        arguments = [
            Constant(np.concatenate(lists)),
            maps,
            placement_struct([along.source for along in axes], self.base),
            placement_struct([y.axes[axis] for axis in order]),
            placement_struct(features),
            *(shape_struct([shape[axis] for axis in order]) for shape in (y.shape, y.written)),
            np.int64(count),
            np.uint64(self.fill or 0),
        ]
        return self._launch("general", {}, looping_groups(count, traits), arguments)

    def _vectors(self, repeats: Sequence[int]) -> Launch:
        require(self.fill is None, "some results are extrapolated")
        x, y = self.problem.inputs[0], self.problem.output
        vectors = Vectors(self.problem, 16 // max(x.itemsize, y.itemsize), range(y.rank))
        sources = [along.offsets(size) for along, size in zip(self.axes, y.shape, strict=True)]
        offsets = vectors.by_lane(sources)
        repeat = next((times for times in repeats if vectors.repeats(offsets, times)), 0)
        if repeats and not repeat:
            raise Declined(
                f"neighbours in the output are not {'neighbours' if 1 in repeats else 'repeats'} in the input"
            )
        lanes = np.where(offsets < 0, -1, offsets + self.base)[:, : 1 if repeat else None].astype(np.uint32)
        is_aligned = bool(repeat) and vectors.is_aligned(sources, lanes, vectors.length // repeat)
        table = vectors.offset_table(sources)
        depth = 2 if repeat else 4  # rows per item; they share the offsets of their lanes
        grid, groups = vectors.grid(table, depth)
        defines = vectors.defines | {"REPEAT": repeat, "DEPTH": depth, "ALIGNED": is_aligned}
        return self._launch("vectors", defines, groups, [table.entries, Constant(lanes.T.copy()), grid])

    def _launch(self, kernel: str, defines: dict[str, Any], groups: int, arguments: Sequence[Any]) -> Launch:
        post, path = post_code(self.problem), conversion(self.problem)
        shared = conversion_defines(self.problem.inputs[0], self.problem.output, path)
        shared |= {"TERMS": 0, "ROUNDS": self.rounds}
        program = Program.of(f"index_select_{kernel}.cl", shared | post.defines | defines)
        return Launch(program, f"index_select_{kernel}", groups, [self.source, Output(0), post.table, *arguments])
