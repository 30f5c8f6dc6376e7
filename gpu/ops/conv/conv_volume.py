"""The Volume of conv_volume.h."""

import struct

from gpu.include.addressing import axis_struct
from layouts import Layout
from opspec.ops.conv_geometry import five_axes


def volume_struct(layout: Layout) -> bytes:
    batch, feature, *space = five_axes(layout)
    base = sum(axis.offset(0) for axis in space)
    return axis_struct(batch) + axis_struct(feature) + struct.pack("<4q", base, *(axis.stride for axis in space))
