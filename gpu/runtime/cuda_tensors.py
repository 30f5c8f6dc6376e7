"""Other libraries' CUDA arrays as device tensors, and device tensors as PyTorch's."""

import sys
from functools import lru_cache
from typing import Any

from gpu.drivers.cuda.arrays import Borrowed, borrow, is_cupy_array, is_torch_tensor
from gpu.drivers.cuda.dlpack import Strided
from gpu.drivers.cuda.driver import CudaDriver
from gpu.drivers.interface import GRANULE
from gpu.runtime.device import Device
from gpu.runtime.tensor import DeviceTensor, strides_of
from layouts import ArgumentError, ArgumentTypeError, Layout
from layouts.dtypes import dtype_name
from layouts.tensor import BaseTensor
from opspec import Ops

_CHANNELS_LAST = {4: "byxf", 5: "bzyxf"}


def from_cuda_array(array: Any, ops: Ops, device: Device, argument: str, takes_bool: bool = False) -> DeviceTensor:
    """Shares the memory of an aligned array in row-major or channels-last order. Any other is copied on the device."""
    memory, owner, layout, is_shareable = _examine(array, device, argument, takes_bool)
    if is_shareable:
        return _sharing(layout, memory.address, owner, device)
    # The array is a subscript of the aligned stretch of memory that it lies in.
    strides = memory.strides or strides_of(layout)
    reach = [(size - 1) * stride for size, stride in zip(layout.shape, strides, strict=True)]
    start = (memory.address + sum(min(each, 0) for each in reach) * layout.itemsize) & -GRANULE
    first = (memory.address - start) // layout.itemsize
    stretch = _sharing(Layout((first + sum(max(each, 0) for each in reach) + 1,), layout.dtype), start, owner, device)
    index = " + ".join([str(first), *(f"i{axis} * {stride}" for axis, stride in enumerate(strides))])
    return ops.elementwise(f"x0[{index}]", stretch, shape=layout.shape, format=layout.format, dtype=layout.dtype)


def target_for(out: Any, ops: Ops, device: Device) -> tuple[BaseTensor, bool]:
    """Where an op is to write for `out=`, and whether that is the array's own memory."""
    if not (is_torch_tensor(out) or is_cupy_array(out)):
        raise ArgumentTypeError(f"out is a {type(out).__name__}, which may be immutable; pass PyTorch's or CuPy's")
    memory, owner, layout, is_shareable = _examine(out, device, "out", False)
    if is_shareable:
        return _sharing(layout, memory.address, owner, device), True
    if any(stride == 0 and size > 1 for size, stride in zip(memory.shape, memory.strides or (), strict=False)):
        raise ArgumentError("out is broadcast, so that its elements share memory; pass a tensor of its own")
    return ops.allocate(layout), False


def as_torch(tensor: DeviceTensor, is_bool: bool = False) -> Any:
    """A result of a call on PyTorch's tensors. One in a blocked or padded layout stays as it is."""
    owner, layout = tensor.buffer.owner, tensor.layout
    if layout.is_padded or layout.order.inner or tensor.packed is not None:
        return tensor
    if not is_torch_tensor(owner):  # as when the host has computed it
        owner = sys.modules["torch"].from_dlpack(tensor)
    strides = strides_of(layout)
    if (owner.shape, owner.stride()) != (layout.shape, strides):
        owner = owner.as_strided(layout.shape, strides)
    return owner.view(sys.modules["torch"].bool) if is_bool else owner


def _examine(array: Any, device: Device, argument: str, takes_bool: bool) -> tuple[Strided, Any, Layout, bool]:
    driver = device.driver
    assert isinstance(driver, CudaDriver)
    driver.require_same_process()
    memory, owner = borrow(array, driver, argument)
    dtype = dtype_name("u8" if takes_bool and memory.dtype == "bool" else memory.dtype, argument)
    layout, is_dense = _layout_of(memory.shape, memory.strides, dtype)
    if memory.address % layout.itemsize:
        raise ArgumentError(f"{argument} starts in the middle of an element's width; pass a copy of it")
    return memory, owner, layout, not layout.count or (is_dense and memory.address % GRANULE == 0)


def _sharing(layout: Layout, address: int, owner: Any, device: Device) -> DeviceTensor:
    assert isinstance(device.driver, CudaDriver)
    return DeviceTensor(layout, Borrowed(address, layout.nbytes, owner, device.driver), device)


@lru_cache(maxsize=1024)
def _layout_of(shape: tuple[int, ...], strides: tuple[int, ...] | None, dtype: str) -> tuple[Layout, bool]:
    """The layout with these strides, and True; or else the plain one, and False."""
    plain = Layout(shape, dtype)
    for layout in (plain, plain.replace(format=_CHANNELS_LAST.get(len(shape), "plain"))):
        pairs = zip(shape, strides or strides_of(plain), strides_of(layout), strict=True)
        if all(size == 1 or given == wanted for size, given, wanted in pairs):
            return layout, True
    return plain, False
