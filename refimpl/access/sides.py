"""The positions and lanes of a [batch, feature, space...] tensor, as `refimpl.access.grids` takes them."""

from typing import NamedTuple

import numpy as np

from layouts import Layout
from layouts.dtypes import Array
from opspec.ops.conv_geometry import five_axes
from refimpl.runtime.jit import jit


class Side(NamedTuple):
    """Where a tensor keeps its elements."""

    batches: Array
    features: Array  # -1 in a lane that holds none
    strides: Array  # along z, y and x


def side_of(layout: Layout, features: Array) -> Side:
    """`features` holds each lane's feature, or -1."""
    _, feature, *space = five_axes(layout)
    batches = layout.offsets(0) + sum(axis.offset(0) for axis in space)
    return Side(batches, np.where(features < 0, -1, feature.offset(features)), np.array([a.stride for a in space]))


@jit
def position_of(side: Side, batch: int, z: int, y: int, x: int) -> int:
    return side.batches[batch] + z * side.strides[0] + y * side.strides[1] + x * side.strides[2]  # type: ignore[no-any-return]


@jit
def ramp(positions: Array, count: int, first: int, step: int) -> None:
    for i in range(count):
        positions[i] = first + i * step
