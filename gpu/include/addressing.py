"""Run-time sizes and strides, packed as the structs of addressing.h."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpu.runtime.launch import Declined, require
from gpu.runtime.structs import Struct
from layouts import Layout
from layouts.formats import MAX_RANK
from layouts.layout import Axis, merged_axes

INDEX_LIMIT = 1 << 31  # a Divisor divides only numbers below this
UNUSED_AXIS = Axis(0, 1, 0, 0)

_DIVISOR = Struct("addressing.h", "Divisor")
_AXIS = Struct("addressing.h", "Axis")
_PLACEMENT = Struct("addressing.h", "Placement")
_INDEX = Struct("addressing.h", "Index")
_WALK = Struct("addressing.h", "Walk")
_PLANES = Struct("addressing.h", "Planes")
_SMALL_VOLUME = Struct("addressing.h", "SmallVolume")


def index_of(wanted: int | None, axes: Iterable[int]) -> list[Axis]:
    """Stand-ins for these axes, whose offset is the index along the wanted one."""
    return [Axis(0, 1, int(axis == wanted), 0) for axis in axes]


def divisor(value: int) -> bytes:
    """A Divisor: the multiplier and shift that stand in for a division."""
    require(value < INDEX_LIMIT, "an index needs more than 31 bits")
    shift = (value - 1).bit_length()
    return _DIVISOR(value=value, multiplier=(((1 << shift) - value) << 32) // value + 1, shift=shift)


def axis_struct(axis: Axis) -> bytes:
    return _AXIS(
        lower=axis.lower,
        stride=axis.stride,
        inner_stride=axis.inner_stride,
        block_shift=axis.block.bit_length() - 1,
        block_mask=axis.block - 1,
    )


def placement_struct(axes: Sequence[Axis], base: int = 0) -> bytes:
    """A Placement: any layout, for the general kernels."""
    padded = (*axes, *[UNUSED_AXIS] * (MAX_RANK - len(axes)))
    return _PLACEMENT(base=base, axes=map(axis_struct, padded))


def shape_struct(shape: Sequence[int]) -> bytes:
    return _INDEX(at=(*shape, *[1] * (MAX_RANK - len(shape))))


class Walk(NamedTuple):
    """A flat index over some axes of a layout, as up to three (size, stride) pairs, slowest first."""

    base: int
    dims: Sequence[tuple[int, int]]

    @classmethod
    def over(cls, layout: Layout, axes: Sequence[int]) -> "Walk":
        dims = merged_axes(layout, axes)
        if dims is None or len(dims) > 3:
            raise Declined(f"blocks or padding break up axes {list(axes)} of {layout}")
        require(math.prod(size for size, _ in dims) < INDEX_LIMIT - (1 << 20), "an index needs more than 31 bits")
        return cls(sum(layout.axes[axis].offset(0) for axis in axes), dims)

    @property
    def size(self) -> int:
        return math.prod(size for size, _ in self.dims)

    @property
    def is_contiguous(self) -> bool:
        """Whether neighbouring indices are neighbours in memory, except from one line to the next."""
        return not self.dims or self.dims[-1][1] == 1

    def pack(self) -> bytes:
        (_, slab_stride), (lines, line_stride), (length, step) = [(1, 0)] * (3 - len(self.dims)) + list(self.dims)
        line_gap = line_stride - length * step if len(self.dims) > 1 else 0
        slab_gap = slab_stride - lines * line_stride if len(self.dims) > 2 else 0
        return _WALK(
            base=self.base,
            step=step,
            line_gap=line_gap,
            slab_gap=slab_gap,
            length=divisor(length),
            lines=divisor(lines),
        )


class Planes(NamedTuple):
    """A layout seen as [batch, feature, position]."""

    batch: Axis
    feature: Axis
    positions: Walk
    readable_features: int  # loads may run on into padding up to here
    covers_tails: bool  # whether the only tail lanes are those of the batch and the features

    @classmethod
    def of(cls, layout: Layout, batch: int | None = 0, feature: int | None = 1) -> "Planes":
        """Positions run over every axis but the two named. None stands for an axis of length 1."""
        rest = [axis for axis in range(layout.rank) if axis not in (batch, feature)]
        covers_tails = all(layout.written[axis] == layout.shape[axis] for axis in rest)
        batch_axis, feature_axis = (UNUSED_AXIS if axis is None else layout.axes[axis] for axis in (batch, feature))
        readable = 1 if feature is None else layout.extents[feature] - feature_axis.lower
        return cls(batch_axis, feature_axis, Walk.over(layout, rest), min(readable, INDEX_LIMIT - 1), covers_tails)

    @property
    def has_packs(self) -> bool:
        """Whether neighbouring features are neighbours in memory."""
        return (self.feature.stride if self.feature.block == 1 else self.feature.inner_stride) == 1

    def has_aligned_runs(self, run: int) -> bool:
        """Whether the positions of each plane are one line of whole, aligned runs of so many."""
        axes, walk = (self.batch, self.feature), self.positions
        is_one_line = len(walk.dims) == 1 and walk.is_contiguous and all(axis.block == 1 for axis in axes)
        return is_one_line and math.gcd(run, walk.size, walk.base, *(axis.stride for axis in axes)) == run

    def feature_run(self, most: int) -> int:
        """How many features, up to `most`, lie side by side from every multiple of that number on."""
        if not self.has_packs:
            return 1
        return most if self.feature.block == 1 else math.gcd(most, self.feature.block, self.feature.lower)

    def pack(self) -> bytes:
        return _PLANES(
            batch=axis_struct(self.batch),
            feature=axis_struct(self.feature),
            positions=self.positions.pack(),
            readable_features=self.readable_features,
        )


def small_volume(layout: Layout, pack: int) -> bytes:
    """A SmallVolume, all of whose features, tail lanes included, lie in whole, aligned packs of so many."""
    batch, feature, *space = layout.axes
    require(layout.size < 1 << 32, "an offset needs more than 32 bits")
    require(all(axis.block == 1 for axis in (batch, *space)), "an axis other than the features has blocks")
    steps = [layout.shape[1], layout.written[1], layout.offset([0] * layout.rank)]
    steps += [axis.stride for axis in (batch, *space)] + [feature.stride] * (feature.block > 1)
    has_packs = math.gcd(pack, *steps) == pack == Planes.of(layout).feature_run(pack)
    require(has_packs, f"features do not lie in aligned packs of {pack}")
    return _SMALL_VOLUME(
        base=sum(axis.offset(0) for axis in (batch, *space)),
        batch_stride=batch.stride,
        strides=[0, 0, *(axis.stride for axis in space)][-3:],
        lower=feature.lower,
        block_shift=feature.block.bit_length() - 1,
        block_mask=feature.block - 1,
        block_stride=feature.stride,
    )
