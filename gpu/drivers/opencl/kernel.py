"""An OpenCL kernel with its grid, enqueued as cheaply as the driver allows."""

import ctypes
import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from gpu.drivers.opencl.loader import opencl
from gpu.errors import DeviceError, LaunchError

_KERNELS_FAULTS = re.compile("OUT_OF_RESOURCES|INVALID_WORK_(GROUP|ITEM)_SIZE|INVALID_PROGRAM_EXECUTABLE")


class OpenclKernel:
    def __init__(
        self, queue: Any, kernel: Any, items: tuple[int, ...], group: tuple[int, ...] | None, skips_event: bool
    ) -> None:
        """pyopencl asks for an event with every launch, which keeps an H100 idle for 1.4 us. `skips_event` does not."""
        self._queue, self._kernel, self._items, self._group = queue, kernel, items, group
        self.set_arg: Callable[[int, Any], None] = kernel.set_arg
        self._call: Callable[[], int] | None = None
        if skips_event and group and (function := _driver_function()) is not None:
            handles = (ctypes.c_void_p(each.int_ptr) for each in (queue, kernel))
            sizes = ((ctypes.c_size_t * len(each))(*each) for each in (items, group))
            self._call = partial(function, *handles, len(items), None, *sizes, 0, None, None)

    def enqueue(self) -> None:
        if self._call is None:
            try:
                opencl().enqueue_nd_range_kernel(self._queue, self._kernel, self._items, self._group)
            except opencl().Error as error:
                raise self._refused(error) from None
        elif status := self._call():
            raise self._refused(opencl().status_code.to_string(status, "error %d"))

    def _refused(self, reason: object) -> DeviceError:
        message = f"{self._queue.device.name.strip()} could not launch {self._kernel.function_name}: {reason}"
        return LaunchError(message, self) if _KERNELS_FAULTS.search(str(reason)) else DeviceError(message)


@cache
def _driver_function() -> Any:
    """From the OpenCL library that pyopencl is linked to, on systems that look a name up through such links."""
    try:
        return ctypes.CDLL(opencl()._cl.__file__).clEnqueueNDRangeKernel
    except (OSError, AttributeError):
        return None
