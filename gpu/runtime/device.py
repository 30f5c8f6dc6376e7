"""An opened device: one in-order queue, its programs and its memory."""

import os
import threading
from typing import Any

import numpy as np

from gpu.arch import PORTABLE, nvidia
from gpu.drivers.opencl.library import opencl
from gpu.drivers.opencl.staging import Staging
from gpu.errors import DeviceError
from gpu.runtime.launch import Traits
from gpu.runtime.programs import Programs
from gpu.runtime.selftest import self_test
from layouts.dtypes import Array

GRANULE = 16  # every buffer is a whole number of these bytes, so an aligned vector load never leaves it
_SMALL_BYTES = 1 << 20
_IDLE_BYTES = 1 << 28  # what the pool may always hold in free buffers


class Device:
    """Work runs in the order that it is enqueued, so a buffer can go back to the pool while kernels still use it."""

    def __init__(self, queue: Any) -> None:
        cl = opencl()
        if queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
            raise DeviceError("the queue runs commands out of order; pass an in-order queue")
        self.queue, self.context, self.info = queue, queue.context, queue.device
        self.name: str = self.info.name.strip()
        self.lock = threading.RLock()  # kernel arguments are shared state between setting them and the launch
        self.pool = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(queue))
        self.largest_buffer: int = self.info.max_mem_alloc_size
        self._memory: int = self.info.global_mem_size
        self.programs = Programs(self.context, self.info)
        self.traits = _traits(self.info)
        self._staging = Staging(queue) if self.traits.is_gpu else None
        self._process = os.getpid()
        self_test(queue, self.programs)

    def __repr__(self) -> str:
        return f"<Device {self.name}, {self.info.platform.name}, driver {self.info.driver_version}>"

    def allocate(self, nbytes: int) -> Any:
        """A pooled buffer with unknown contents. It returns to the pool with its last reference."""
        try:
            # A CPU driver would hand out more than there is, until the system kills the process.
            if nbytes > _SMALL_BYTES and self.pool.managed_bytes + nbytes > self._memory:
                self.pool.free_held()
                if self.pool.active_bytes + nbytes > self._memory:
                    raise MemoryError(f"it has {self._memory:,}")
            return self.pool.allocate((nbytes + GRANULE - 1) & -GRANULE or GRANULE)
        except (MemoryError, opencl().Error) as error:
            raise DeviceError(
                f"{self.name} cannot allocate {nbytes:,} bytes beside the {self.pool.active_bytes:,} in use ({error}); "
                "drop tensors that are no longer needed, or work in parts"
            ) from None

    def allocate_unpooled(self, nbytes: int) -> Any:
        """A buffer with unknown contents, whose memory the driver gets back with its last reference."""
        cl = opencl()
        try:
            return cl.tools.ImmediateAllocator(self.queue)((nbytes + GRANULE - 1) & -GRANULE or GRANULE)
        except (MemoryError, cl.Error) as error:
            raise DeviceError(f"{self.name} cannot allocate {nbytes:,} bytes ({error}); work in parts") from None

    def trim(self) -> None:
        """Releases the pool's free buffers once they outweigh twice those in use. Changing shapes leave them behind."""
        if self.pool.managed_bytes - self.pool.active_bytes > max(_IDLE_BYTES, 2 * self.pool.active_bytes):
            self.pool.free_held()

    def zero(self, buffer: Any, nbytes: int) -> None:
        self.fill(buffer, nbytes, 0)

    def fill(self, buffer: Any, nbytes: int, byte: int) -> None:
        if nbytes:
            opencl().enqueue_fill_buffer(self.queue, buffer, np.uint32(byte * 0x01010101), 0, (nbytes + 3) & -4)

    def upload(self, array: Array) -> Any:
        """A new buffer with a contiguous array's bytes. The array may change as soon as this returns."""
        self.require_same_process()
        buffer, data = self.allocate(array.nbytes), array.reshape(-1).view(np.uint8)
        if self._staging is not None and data.size >= Staging.WORTHWHILE:
            self._staging.upload(buffer, data)
        elif data.size:
            opencl().enqueue_copy(self.queue, buffer, data)
        return buffer

    def download(self, buffer: Any, nbytes: int) -> Array:
        """Waits for the work before it, and returns the buffer's first bytes."""
        self.require_same_process()
        data = np.empty(nbytes, np.uint8)
        if self._staging is not None and nbytes >= Staging.WORTHWHILE:
            self._staging.download(data, buffer)
        elif nbytes:
            opencl().enqueue_copy(self.queue, data, buffer)
        return data

    def require_same_process(self) -> None:
        if os.getpid() != self._process:
            raise DeviceError("OpenCL would hang in a forked process; start workers with the 'spawn' method")


def _traits(info: Any) -> Traits:
    is_nvidia = "cl_nv_device_attribute_query" in info.extensions and "NVIDIA" in info.platform.name
    return Traits(
        is_gpu=bool(info.type & opencl().device_type.GPU),
        compute_units=info.max_compute_units,
        local_memory=info.local_mem_size,
        max_group=info.max_work_group_size,
        arch=nvidia(10 * info.compute_capability_major_nv + info.compute_capability_minor_nv)
        if is_nvidia
        else PORTABLE,
        argument_bytes=info.max_parameter_size,
    )
