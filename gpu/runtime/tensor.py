"""A tensor in device memory."""

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self

from gpu.drivers.cuda import dlpack
from gpu.drivers.cuda.arrays import new_torch_tensor
from gpu.drivers.cuda.driver import CudaDriver
from gpu.drivers.cuda.streams import LEGACY, chosen_source, torch_stream
from gpu.runtime.device import Device
from layouts import ArgumentError, Layout
from layouts.dtypes import NUMPY, Array
from layouts.tensor import BaseTensor

_NO_ORDER = -1  # as DLPack's `stream`


class DeviceTensor(BaseTensor):
    """Ops on it return at once. `raw()` and `np.asarray` wait for them and copy to the host.

    Under CUDA, other libraries take it by DLPack without a copy.
    """

    __slots__ = ("_rebuild", "device")

    def __init__(self, layout: Layout, buffer: Any, device: Device) -> None:
        self.layout, self.buffer, self.device, self.packed = layout, buffer, device, None

    def release(self, rebuild: Callable[[], Any]) -> None:
        """A prepared tensor gives up its buffer. If that is asked for again, `rebuild` makes one that stays."""
        with self.device.driver.lock:
            if not hasattr(self, "_rebuild"):
                self._rebuild: Callable[[], Any] | None = rebuild
                del self.buffer

    @property
    def is_released(self) -> bool:
        return self.packed is not None and getattr(self, "_rebuild", None) is not None

    def keep_buffer(self) -> None:
        """For a reader that holds on to the buffer, so that a release would free nothing."""
        with self.device.driver.lock:
            self.buffer, self._rebuild = self.buffer, None

    if not TYPE_CHECKING:  # or any misspelt name would pass

        def __getattr__(self, name):
            if name != "buffer":
                raise AttributeError(f"a device tensor has no attribute {name!r}")
            with self.device.driver.lock:
                if self._rebuild is not None:
                    self.buffer, self._rebuild = self._rebuild(), None
                return self.buffer

    def raw(self) -> Array:
        return self.device.download(self.buffer, self.layout.nbytes).view(NUMPY[self.dtype])

    def with_layout(self, layout: Layout) -> Self:
        if layout.nbytes != self.layout.nbytes:
            raise ArgumentError(f"{layout} does not describe a buffer of the size of {self.layout}")
        return type(self)(layout, self.buffer, self.device)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self._cuda_driver().ordinal

    def __dlpack__(
        self, *, stream: int | None = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        driver, layout = self._cuda_driver(), self.layout
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("a device tensor is shared as it is; for a copy on the host, use np.asarray")
        if layout.order.inner:
            raise BufferError(f"strides cannot describe {layout.format}; reorder the tensor to 'plain' first")
        if self.packed is not None:
            raise BufferError("a prepared tensor is read-only, which DLPack cannot enforce; share a reorder of it")
        driver.hand_over(self.buffer, None if stream == _NO_ORDER else stream or LEGACY)
        address = self.buffer.int_ptr + layout.offset((0,) * layout.rank) * layout.itemsize
        memory = dlpack.Strided(address, layout.shape, strides_of(layout), layout.dtype)
        return dlpack.new_capsule(memory, driver.ordinal, self)

    def _cuda_driver(self) -> CudaDriver:
        if not isinstance(self.device.driver, CudaDriver):
            raise BufferError("DLPack shares only CUDA's memory, and this tensor is in OpenCL's; use np.asarray")
        return self.device.driver


@lru_cache(maxsize=1024)
def strides_of(layout: Layout) -> tuple[int, ...]:
    """In elements, for a layout without blocks."""
    return tuple(axis.stride for axis in layout.axes)


def new_output(layout: Layout, device: Device) -> DeviceTensor:
    """A tensor whose declared padding holds zeros. The rest is for an op to write."""
    driver = device.driver
    if chosen_source.get() is torch_stream and not (layout.is_padded or layout.order.inner):
        assert isinstance(driver, CudaDriver)
        return DeviceTensor(layout, new_torch_tensor(layout.shape, strides_of(layout), layout.dtype, driver), device)
    buffer = driver.allocate(layout.nbytes)
    if layout.is_padded:
        driver.fill(buffer, layout.nbytes, 0)
    return DeviceTensor(layout, buffer, device)
