"""A tensor in device memory."""

from typing import Any, Self

from gpu.runtime.device import Device
from layouts import ArgumentError, Layout
from layouts.dtypes import NUMPY, Array
from layouts.tensor import BaseTensor


class DeviceTensor(BaseTensor):
    """Ops on it return at once. `raw()` and `np.asarray` wait for them and copy to the host."""

    __slots__ = ("device",)

    def __init__(self, layout: Layout, buffer: Any, device: Device) -> None:
        self.layout, self.buffer, self.device, self.packed = layout, buffer, device, None

    def raw(self) -> Array:
        return self.device.download(self.buffer, self.layout.nbytes).view(NUMPY[self.dtype])

    def with_layout(self, layout: Layout) -> Self:
        if layout.nbytes != self.layout.nbytes:
            raise ArgumentError(f"{layout} does not describe a buffer of the size of {self.layout}")
        return type(self)(layout, self.buffer, self.device)


def new_output(layout: Layout, device: Device) -> DeviceTensor:
    """A tensor whose declared padding holds zeros. The rest is for an op to write."""
    buffer = device.driver.allocate(layout.nbytes)
    if layout.is_padded:
        device.driver.fill(buffer, layout.nbytes, 0)
    return DeviceTensor(layout, buffer, device)
