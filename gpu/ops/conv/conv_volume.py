"""The Volume of conv_volume.h."""

from gpu.include.addressing import axis_struct
from gpu.runtime.structs import Struct
from layouts import Layout
from opspec.ops.conv_geometry import five_axes

_VOLUME = Struct("conv_volume.h", "Volume")


def volume_struct(layout: Layout) -> bytes:
    batch, feature, *space = five_axes(layout)
    base = sum(axis.offset(0) for axis in space)
    return _VOLUME(
        batch=axis_struct(batch), feature=axis_struct(feature), base=base, strides=[axis.stride for axis in space]
    )
