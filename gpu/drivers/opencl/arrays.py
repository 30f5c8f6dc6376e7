"""A caller's `pyopencl.array.Array` as a buffer. Work on it goes to the array's own queue."""

import sys
from typing import Any

from gpu.drivers.interface import Driver, whole_granules
from gpu.drivers.opencl.driver import OpenclDriver
from gpu.drivers.opencl.loader import opencl
from layouts import ArgumentError


def is_opencl_array(value: Any) -> bool:
    module = sys.modules.get("pyopencl.array")
    return module is not None and isinstance(value, module.Array)


def buffer_of(array: Any, driver: Driver, argument: str) -> Any:
    """Shares the array's memory, unless it starts inside its buffer or the buffer ends in a partial vector."""
    cl = opencl()
    if not array.flags.c_contiguous or not array.dtype.isnative:
        raise ArgumentError(f"{argument} is a strided or byte-swapped pyopencl array; pass a contiguous native one")
    if not isinstance(driver, OpenclDriver) or array.context != driver.context:
        raise ArgumentError(f"{argument} belongs to another OpenCL context; use gpu.on(its queue)")
    if array.events:
        cl.enqueue_barrier(driver.queue, wait_for=array.events)
    if array.nbytes and array.offset == 0 and array.base_data.size >= whole_granules(array.nbytes):
        return array.base_data
    buffer = driver.allocate(array.nbytes)
    if array.nbytes:
        cl.enqueue_copy(driver.queue, buffer, array.base_data, byte_count=array.nbytes, src_offset=array.offset)
    return buffer


def write_back(buffer: Any, driver: Driver, array: Any) -> None:
    """Completes a write to an array that was given as `out=`."""
    assert isinstance(driver, OpenclDriver)
    cl, queue = opencl(), driver.queue
    if array.nbytes and buffer is not array.base_data:
        cl.enqueue_copy(queue, array.base_data, buffer, byte_count=array.nbytes, dst_offset=array.offset)
    array.add_event(cl.enqueue_marker(queue))


def byte_span(array: Any) -> tuple[int, range]:
    """The buffer behind an array, and the bytes of it that are used."""
    return array.base_data.int_ptr if array.nbytes else 0, range(array.offset, array.offset + array.nbytes)
