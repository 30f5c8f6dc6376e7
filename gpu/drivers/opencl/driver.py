"""One in-order OpenCL queue."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpu.drivers.interface import Driver, Kernel, Source, whole_granules
from gpu.drivers.opencl.compiler import Compiler
from gpu.drivers.opencl.discovery import describe, is_nvidia
from gpu.drivers.opencl.kernel import OpenclKernel
from gpu.drivers.opencl.loader import opencl, translated_errors
from gpu.drivers.ptx import SM_90A_MARK, for_sm_90a, with_resident
from gpu.drivers.staging import Event
from gpu.errors import DeviceError
from layouts.dtypes import Array

_SMALL_BYTES = 1 << 20


class OpenclDriver(Driver):
    name = "OpenCL"

    def __init__(self, device_or_queue: Any) -> None:
        """A device gets a new context and queue."""
        cl, queue = opencl(), device_or_queue
        if isinstance(device_or_queue, cl.Device):
            with translated_errors():
                context = cl.Context([device_or_queue])  # Intel's driver drops a context that only a queue refers to
                queue = cl.CommandQueue(context)
        if queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
            raise DeviceError("the queue runs commands out of order; pass an in-order queue")
        if not queue.device.endian_little or queue.device.address_bits < 64:
            raise DeviceError("it is not a 64-bit little-endian device")
        super().__init__(describe(queue.device))
        self.queue, self.context = queue, queue.context
        self.pool = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(queue))
        self._compiler = Compiler(queue.device, self.context)

    def allocate(self, nbytes: int) -> Any:
        try:
            # A CPU driver would hand out more than there is, until the system kills the process.
            if nbytes > _SMALL_BYTES and self.pool.managed_bytes + nbytes > self.description.memory:
                self.pool.free_held()
                if self.pool.active_bytes + nbytes > self.description.memory:
                    raise MemoryError(f"it has {self.description.memory:,}")
            return self.pool.allocate(whole_granules(nbytes))
        except (MemoryError, opencl().Error) as error:
            raise self.out_of_memory(nbytes, error) from None

    def allocate_unpooled(self, nbytes: int) -> Any:
        cl = opencl()
        try:
            return cl.tools.ImmediateAllocator(self.queue)(whole_granules(nbytes))
        except (MemoryError, cl.Error) as error:
            raise self.out_of_memory(nbytes, error) from None

    def allocate_pinned(self, nbytes: int) -> Array:
        cl = opencl()
        with translated_errors():
            pinned = cl.Buffer(self.context, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR, nbytes)
            flags = cl.map_flags.READ | cl.map_flags.WRITE
            return cl.enqueue_map_buffer(self.queue, pinned, flags, 0, (nbytes,), np.uint8)[0]

    def in_host_memory(self, memory: Array) -> Any:
        """A buffer whose bytes, on a CPU driver, are the array's own."""
        cl = opencl()
        return cl.Buffer(self.context, cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR, hostbuf=memory)

    def part(self, buffer: Any, offset: int, nbytes: int) -> Any:
        return buffer.get_sub_region(offset, nbytes)

    def fill(self, buffer: Any, nbytes: int, byte: int) -> None:
        if nbytes:
            with translated_errors():
                opencl().enqueue_fill_buffer(self.queue, buffer, np.uint32(byte * 0x01010101), 0, (nbytes + 3) & -4)

    def write(self, buffer: Any, data: Array) -> None:
        self._copy(buffer, data)

    def read(self, data: Array, buffer: Any) -> None:
        self._copy(data, buffer)

    def start_write(self, buffer: Any, offset: int, pinned: Array) -> Event:
        return self._start_copy(buffer, pinned, dst_offset=offset)

    def start_read(self, pinned: Array, buffer: Any, offset: int) -> Event:
        return self._start_copy(pinned, buffer, src_offset=offset)

    def build(self, source: Source) -> Any:
        program = self._compiler.from_source(source.text)
        if source.resident and is_nvidia(self.queue.device) and not source.is_for_sm_90a:
            return self._compiler.from_binary(with_resident(self._compiler.binary(program), source.resident))
        if not source.is_for_sm_90a:
            return program
        ptx = self._compiler.binary(program)
        edited = for_sm_90a(ptx, source.resident)
        return self._compiler.from_binary(edited) if SM_90A_MARK in ptx else program

    def kernel(self, program: Any, name: str, groups: tuple[int, ...], group_size: int) -> Kernel:
        first, *rest = groups
        items, group = (first * group_size, *rest), (group_size, *(1 for _ in rest))
        return OpenclKernel(self.queue, opencl().Kernel(program, name), items, group, bool(self.description.arch.ptx))

    def resources(self, program: Any, name: str) -> tuple[int, int]:
        cl = opencl()
        kernel, wanted = cl.Kernel(program, name), cl.kernel_work_group_info
        group, local = (
            kernel.get_work_group_info(each, self.queue.device)
            for each in (wanted.WORK_GROUP_SIZE, wanted.LOCAL_MEM_SIZE)
        )
        # NVIDIA's driver reports 256 for every kernel, whatever it was compiled for.
        return self.description.max_group if self.description.arch.ptx else group, local

    def submit(self, kernels: Sequence[OpenclKernel]) -> None:
        for kernel in kernels:
            kernel.enqueue()

    def finish(self) -> None:
        self.require_same_process()
        with translated_errors():
            self.queue.finish()

    def _copy(self, target: Any, source: Any, **options: Any) -> Any:
        with translated_errors():
            return opencl().enqueue_copy(self.queue, target, source, **options)

    def _start_copy(self, target: Any, source: Any, **offset: int) -> Event:
        event = self._copy(target, source, is_blocking=False, **offset)
        self.queue.flush()
        return _Event(event)


class _Event:
    def __init__(self, event: Any) -> None:
        self._event = event

    def wait(self) -> None:
        with translated_errors():
            self._event.wait()

    def is_done(self) -> bool:
        return bool(self._event.command_execution_status <= opencl().command_execution_status.COMPLETE)
