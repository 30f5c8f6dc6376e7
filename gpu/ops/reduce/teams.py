"""How reduce and softmax share groups of elements among teams of items. The structs are those of teams.h."""

import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

from gpu.include.addressing import Walk, placement_struct, shape_struct
from gpu.runtime.launch import GROUP, Traits, groups_for, power_of_two_above, require
from layouts import Layout

DEPTH = 8
_ACROSS = 16  # where neighbouring groups lie side by side, a work-group takes at least this many


class Teams(NamedTuple):
    groups: int
    length: int
    size: int
    along: bool  # whether neighbouring items take one group's elements

    @classmethod
    def of(cls, x: Layout, kept: Sequence[int], reduced: Sequence[int]) -> "Teams":
        groups, length = (math.prod(x.shape[axis] for axis in axes) for axes in (kept, reduced))
        steps = {axis: each.step for axis, each in enumerate(x.axes) if x.shape[axis] > 1}
        along = groups < _ACROSS or min(steps, key=steps.__getitem__) in reduced
        size = min(power_of_two_above(groups_for(length, DEPTH)), GROUP if along else GROUP // _ACROSS)
        return cls(groups, length, size, along)

    def thinned(self, traits: Traits, most_chunks: int) -> "Teams":
        """Across groups, small teams meet less and still read whole lines. They shrink while the device stays full."""
        teams = self
        while not self.along and teams.size > 1 and teams.work_groups > 4 * traits.compute_units:
            if teams.chunks >= most_chunks:
                break
            teams = teams._replace(size=teams.size // 2)
        return teams

    @property
    def chunks(self) -> int:
        """For each member, if one team takes a whole group."""
        return power_of_two_above(groups_for(self.length, DEPTH * self.size))

    @property
    def work_groups(self) -> int:
        return groups_for(self.groups * self.size)

    def pack(self, chunks: int, feature_every: int = 1, features: int = 1) -> bytes:
        shifts = (self.size.bit_length() - 1, 0 if self.along else (GROUP // self.size).bit_length() - 1)
        return struct.pack("<5q2I", self.groups, self.length, chunks, feature_every, features, *shifts)


def span(layout: Layout, axes: Sequence[int], strided: bool, base: int = 0) -> bytes:
    if not strided:
        return placement_struct([layout.axes[a] for a in axes], base) + shape_struct([layout.shape[a] for a in axes])
    require(layout.count, "is empty")
    walk = Walk.over(layout, axes)
    return walk._replace(base=walk.base + base).pack()
