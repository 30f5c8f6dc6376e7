"""How reduce and softmax share groups of elements among work-items. The structs are those of tree_reduce.h."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from gpu.include.addressing import Walk, placement_struct, shape_struct
from gpu.runtime.launch import GROUP, Traits, groups_for, power_of_two_above, require
from gpu.runtime.structs import Struct
from layouts import Layout

DEPTH = 8
_ACROSS = 16  # where neighbouring groups lie side by side, a work-group takes at least this many

_PARTITION = Struct("tree_reduce.h", "Partition")
_GENERAL_SPAN = Struct("tree_reduce.h", "GeneralSpan")


class Partition(NamedTuple):
    groups: int
    length: int
    size: int  # the items that share a group
    along: bool  # whether neighbouring items take one group's elements

    @classmethod
    def of(cls, x: Layout, kept: Sequence[int], reduced: Sequence[int]) -> "Partition":
        groups, length = (math.prod(x.shape[axis] for axis in axes) for axes in (kept, reduced))
        steps = {axis: each.step for axis, each in enumerate(x.axes) if x.shape[axis] > 1}
        along = groups < _ACROSS or min(steps, key=steps.__getitem__) in reduced
        size = min(power_of_two_above(groups_for(length, DEPTH)), GROUP if along else GROUP // _ACROSS)
        return cls(groups, length, size, along)

    def thinned(self, traits: Traits, most_chunks: int) -> "Partition":
        """Across groups, fewer items meet less and still read whole lines. They halve while the device stays full."""
        split = self
        while not self.along and split.size > 1 and split.work_groups > 4 * traits.compute_units:
            if split.chunks >= most_chunks:
                break
            split = split._replace(size=split.size // 2)
        return split

    @property
    def chunks(self) -> int:
        """For each item, if one work-group takes a whole group."""
        return power_of_two_above(groups_for(self.length, DEPTH * self.size))

    @property
    def work_groups(self) -> int:
        return groups_for(self.groups * self.size)

    def pack(self, chunks: int, feature_every: int = 1, features: int = 1) -> bytes:
        return _PARTITION(
            groups=self.groups,
            length=self.length,
            chunks=chunks,
            feature_every=feature_every,
            features=features,
            size_shift=self.size.bit_length() - 1,
            rank_shift=0 if self.along else (GROUP // self.size).bit_length() - 1,
        )


def has_aligned_chunks(layout: Layout, axes: Sequence[int]) -> bool:
    """Whether each group of elements along these axes is one run of whole, aligned chunks."""
    elements, groups = Walk.over(layout, axes), Walk.over(layout, [a for a in range(layout.rank) if a not in axes])
    steps = elements.size, elements.base + groups.base, *(stride for _, stride in groups.dims)
    return len(elements.dims) == 1 and elements.is_contiguous and math.gcd(DEPTH, *steps) == DEPTH


def span(layout: Layout, axes: Sequence[int], strided: bool, base: int = 0) -> bytes:
    if not strided:
        placement = placement_struct([layout.axes[a] for a in axes], base)
        return _GENERAL_SPAN(placement=placement, shape=shape_struct([layout.shape[a] for a in axes]))
    require(layout.count, "is empty")
    walk = Walk.over(layout, axes)
    return walk._replace(base=walk.base + base).pack()
