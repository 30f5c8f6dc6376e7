"""Enqueues a kernel whose arguments are set, as cheaply as the driver allows."""

import ctypes
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from gpu.drivers.opencl.library import opencl
from gpu.errors import DeviceError
from gpu.runtime.device import Device

Enqueue = Callable[[], None]


def enqueuer(device: Device, kernel: Any, items: tuple[int, ...], group: tuple[int, ...], label: str | None) -> Enqueue:
    """With a label, each launch is printed."""
    cl = opencl()

    def refused(reason: Any) -> DeviceError:
        return DeviceError(f"{device.name} could not launch {kernel.function_name}: {reason}")

    def through_pyopencl() -> None:
        if label:
            print(f"samebits: {kernel.function_name} {items}/{group} {label}", file=sys.stderr)
        try:
            cl.enqueue_nd_range_kernel(device.queue, kernel, items, group)
        except cl.Error as error:
            raise refused(error) from None

    # pyopencl asks for an event with every launch, which keeps an H100 idle for 1.4 us.
    if label or not device.traits.arch.ptx or (function := _driver_function()) is None:
        return through_pyopencl
    handles = (ctypes.c_void_p(each.int_ptr) for each in (device.queue, kernel))
    sizes = ((ctypes.c_size_t * len(each))(*each) for each in (items, group))
    call = partial(function, *handles, len(items), None, *sizes, 0, None, None)

    def without_event() -> None:
        if status := call():
            raise refused(cl.status_code.to_string(status, "error %d"))

    return without_event


@cache
def _driver_function() -> Any:
    """From the OpenCL library that pyopencl is linked to, on systems that look a name up through such links."""
    try:
        return ctypes.CDLL(opencl()._cl.__file__).clEnqueueNDRangeKernel
    except (OSError, AttributeError):
        return None
