"""A caller's `pyopencl.array.Array` as a tensor. Work on it goes to the array's own queue."""

import sys
from typing import Any

from gpu.drivers.opencl.library import opencl
from gpu.runtime.device import GRANULE, Device
from gpu.runtime.tensor import DeviceTensor
from layouts import ArgumentError, Layout
from layouts.dtypes import dtype_name


def is_opencl_array(value: Any) -> bool:
    module = sys.modules.get("pyopencl.array")
    return module is not None and isinstance(value, module.Array)


def from_opencl_array(array: Any, device: Device, argument: str) -> DeviceTensor:
    """Shares the array's memory, unless it starts inside its buffer or the buffer ends in a partial vector."""
    cl = opencl()
    layout = Layout(array.shape, dtype_name(array.dtype, argument))
    if not array.flags.c_contiguous or not array.dtype.isnative:
        raise ArgumentError(f"{argument} is a strided or byte-swapped pyopencl array; pass a contiguous native one")
    if array.context != device.context:
        raise ArgumentError(f"{argument} belongs to another OpenCL context; use gpu.on(its queue)")
    if array.events:
        cl.enqueue_barrier(device.queue, wait_for=array.events)
    if layout.nbytes and array.offset == 0 and array.base_data.size >= (layout.nbytes + GRANULE - 1) & -GRANULE:
        return DeviceTensor(layout, array.base_data, device)
    buffer = device.allocate(layout.nbytes)
    if layout.nbytes:
        cl.enqueue_copy(device.queue, buffer, array.base_data, byte_count=layout.nbytes, src_offset=array.offset)
    return DeviceTensor(layout, buffer, device)


def write_back(tensor: DeviceTensor, array: Any) -> None:
    """Completes a write to an array that was given as `out=`."""
    cl, queue, nbytes = opencl(), tensor.device.queue, tensor.layout.nbytes
    if nbytes and tensor.buffer is not array.base_data:
        cl.enqueue_copy(queue, array.base_data, tensor.buffer, byte_count=nbytes, dst_offset=array.offset)
    array.add_event(cl.enqueue_marker(queue))


def byte_span(value: Any) -> tuple[int, range]:
    """The buffer behind an array or a device tensor, and the bytes of it that are used."""
    if isinstance(value, DeviceTensor):
        return value.buffer.int_ptr, range(value.layout.nbytes)
    return value.base_data.int_ptr if value.nbytes else 0, range(value.offset, value.offset + value.nbytes)
