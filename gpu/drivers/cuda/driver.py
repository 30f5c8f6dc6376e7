"""One NVIDIA GPU through CUDA. Work goes onto the caller's stream, and can be captured in the caller's graph."""

import ctypes
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from gpu.drivers.cuda.branches import capture_branches
from gpu.drivers.cuda.captures import Captures
from gpu.drivers.cuda.context import Context
from gpu.drivers.cuda.early_start import freeze
from gpu.drivers.cuda.kernel import CudaKernel, KernelGraph, Module
from gpu.drivers.cuda.loader import check, cuda
from gpu.drivers.cuda.memory import Buffer, Pool, new_buffer
from gpu.drivers.cuda.order import Event, Order
from gpu.drivers.cuda.streams import Stream, chosen_source, current_stream, is_capturing
from gpu.drivers.interface import Driver, Kernel, Predecessors, Replay, Source, whole_granules
from gpu.drivers.opencl.compiler import Compiler
from gpu.drivers.opencl.discovery import describe
from gpu.drivers.ptx import for_cuda, for_sm_90a, with_dependent_launch, with_dynamic_tile, with_resident
from gpu.errors import DeviceError
from layouts.dtypes import Array

_FIRST_WITH_DEPENDENT_LAUNCH = 90
_MOST_BYTES_BY_KERNEL = 1024
_COPY_WORDS = """
kernel void copy_words(global const uint *from, global uint *to, uint count) {
    for (uint i = get_local_id(0); i < count; i += get_local_size(0)) to[i] = from[i];
}
"""


class CudaDriver(Driver):
    name = "CUDA"
    runs_branches = True
    pool: Pool

    def __init__(self, ordinal: int, opencl_device: Any) -> None:
        """`opencl_device` is the same GPU, and compiles for it."""
        description = describe(opencl_device)
        super().__init__(description._replace(largest_buffer=description.memory))
        self._api, self.ordinal, self._context = cuda(), ordinal, Context(ordinal)
        self._compiler = Compiler(opencl_device)
        self.pool, self.order, self._captures = Pool(self._context), Order(self._context), Captures()
        self.has_early_start = self.description.arch.ptx >= _FIRST_WITH_DEPENDENT_LAUNCH
        with self._context.entered():
            self._aside = Stream(int(check(self._api.cuStreamCreate(self._api.CUstream_flags.CU_STREAM_NON_BLOCKING))))

    def allocate(self, nbytes: int) -> Buffer:
        try:
            return self.pool.allocate(nbytes)
        except MemoryError:
            return self._after_freeing(self.pool.allocate, nbytes)

    def allocate_unpooled(self, nbytes: int) -> Buffer:
        try:
            return new_buffer(self._context, whole_granules(nbytes))
        except MemoryError:
            return self._after_freeing(lambda size: new_buffer(self._context, whole_granules(size)), nbytes)

    def allocate_pinned(self, nbytes: int) -> Array:
        with self._context.entered():
            address = int(check(self._api.cuMemHostAlloc(nbytes, 0)))
        memory = (ctypes.c_uint8 * nbytes).from_address(address)
        self._context.release_with(memory, self._api.cuMemFreeHost, address)
        return np.ctypeslib.as_array(memory)

    def part(self, buffer: Buffer, offset: int, nbytes: int) -> Buffer:
        return Buffer(buffer.int_ptr + offset, nbytes, buffer)

    def intersect(self, buffer: Buffer, other: Buffer) -> bool:
        return max(buffer.int_ptr, other.int_ptr) < min(buffer.int_ptr + buffer.size, other.int_ptr + other.size)

    def fill(self, buffer: Buffer, nbytes: int, byte: int) -> None:
        if nbytes:
            with self._on_stream(buffer) as stream:
                check(self._api.cuMemsetD8Async(buffer.int_ptr, byte, nbytes, stream))

    def write(self, buffer: Buffer, data: Array) -> None:
        with self._on_stream() as stream:
            check(self._api.cuMemcpyHtoDAsync(buffer.int_ptr, data.ctypes.data, data.size, stream))
            if self._is_pinned(data):  # from any other memory, the call returns only once it has read the bytes
                check(self._api.cuStreamSynchronize(stream))

    def read(self, data: Array, buffer: Buffer) -> None:
        self.start_read(data, buffer, 0).wait()

    def start_write(self, buffer: Buffer, offset: int, pinned: Array) -> Event:
        with self._on_stream(buffer) as stream:
            check(self._api.cuMemcpyHtoDAsync(buffer.int_ptr + offset, pinned.ctypes.data, pinned.size, stream))
            return Event(self._context, stream)

    def start_read(self, pinned: Array, buffer: Buffer, offset: int) -> Event:
        with self._on_stream(buffer) as stream:
            check(self._api.cuMemcpyDtoHAsync(pinned.ctypes.data, buffer.int_ptr + offset, pinned.size, stream))
            return Event(self._context, stream)

    def start_small_read(self, pinned: Array, buffer: Buffer) -> Event:
        """A kernel writes to the host's memory, since handing over to the copy engine and back takes about 10 us."""
        if pinned.size % 4 or pinned.size > _MOST_BYTES_BY_KERNEL:
            return self.start_read(pinned, buffer, 0)
        with self._on_stream(buffer) as stream:
            arguments = buffer, Buffer(pinned.ctypes.data, pinned.size), np.uint32(pinned.size // 4)
            for position, argument in enumerate(arguments):
                self._copy_words.set_arg(position, argument)
            self._copy_words.launch(stream, is_capturing(stream))
            return Event(self._context, stream)

    def upload(self, array: Array) -> Buffer:
        """In a capture, what the array holds now becomes a constant of the graph."""
        self.require_same_process()
        return self.upload_table(array) if self._context.is_capturing() else super().upload(array)

    def upload_table(self, array: Array) -> Buffer:
        """Fresh memory on a stream of its own waits for nothing, and disturbs no capture."""
        buffer, array = self.allocate_unpooled(array.nbytes), np.ascontiguousarray(array)
        if array.nbytes:
            with self._context.entered():
                check(self._api.cuMemcpyHtoDAsync(buffer.int_ptr, array.ctypes.data, array.nbytes, self._aside.handle))
                check(self._api.cuStreamSynchronize(self._aside.handle))
        return buffer

    def download(self, buffer: Buffer, nbytes: int) -> Array:
        self._require_no_capture("a tensor cannot be read on the host")
        return super().download(buffer, nbytes)

    def build(self, source: Source) -> Module:
        ptx = self._compiler.binary(self._compiler.from_source(source.text))
        if self.has_early_start:
            ptx = with_dependent_launch(ptx)
        if source.is_for_sm_90a:
            return Module(self._context, for_cuda(for_sm_90a(ptx, source.resident)))
        ptx = for_cuda(with_resident(ptx, source.resident))
        return Module(self._context, *with_dynamic_tile(ptx)) if source.has_large_tiles else Module(self._context, ptx)

    def kernel(self, program: Module, name: str, groups: tuple[int, ...], group_size: int) -> Kernel:
        return CudaKernel(program, name, groups, group_size, self.has_early_start)

    def declare_early_reads(self, kernel: CudaKernel, positions: Sequence[int]) -> None:
        kernel.reads_early = positions

    def freeze(self, buffer: Buffer) -> None:
        if isinstance(buffer, Buffer):
            freeze(buffer)

    def resources(self, program: Module, name: str) -> tuple[int, int]:
        function, wanted = program.function(name), self._api.CUfunction_attribute
        attributes = wanted.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, wanted.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES
        with self._context.entered():
            group, local = (check(self._api.cuFuncGetAttribute(each, function)) for each in attributes)
        return group, local

    def submit(self, kernels: Sequence[CudaKernel]) -> None:
        if not self._context.is_current():
            with self._context.entered():
                return self.submit(kernels)
        with self.lock:
            stream, self._context.working_thread = current_stream(self.ordinal), threading.get_ident()
            if is_captured := is_capturing(handle := stream.handle):
                self._captures.keep(handle, _references(kernels))
            else:
                self.order.continue_on(stream)
            for kernel in kernels:
                kernel.launch(handle, is_captured)

    def replay(self, kernels: Sequence[Any], predecessors: Predecessors | None = None) -> Replay:
        """The first run launches its kernels one by one, since many shapes come only once."""
        graph: KernelGraph | None = None
        has_run = False

        def run(changed: Collection[Any]) -> None:
            nonlocal graph, has_run
            with self._on_stream() as stream:
                if graph is not None and not graph.update(changed):
                    graph = None
                if predecessors and is_capturing(stream):
                    self._captures.keep(stream, _references(kernels))
                    return capture_branches(kernels, predecessors, stream)
                if not has_run or len(kernels) < 2 or is_capturing(stream):
                    has_run = True
                    return self.submit(kernels)
                graph = graph or KernelGraph(self._context, kernels, predecessors)
                graph.launch(stream)

        return run

    def finish(self) -> None:
        self._require_no_capture("the device cannot be waited for")
        with self.lock:
            self._captures.forget_dead()
            self.pool.synchronize()
            self.order.forget_arrays()

    def is_capturing(self) -> bool:
        return self._context.is_capturing()

    @contextmanager
    def uncaptured(self) -> Iterator[None]:
        if not self._context.is_capturing():
            yield
            return
        with self.lock:
            token = chosen_source.set(lambda _: self._aside)
            try:
                self._context.is_beside_capture = True
                yield
                with self._context.entered():
                    check(self._api.cuStreamSynchronize(self._aside.handle))
            finally:
                self._context.is_beside_capture = False
                chosen_source.reset(token)

    def keep_with_capture(self, thing: object) -> bool:
        with self._on_stream(thing) as stream:
            return is_capturing(stream)

    def follow(self, stream: Stream) -> None:
        """Whatever is on that stream now comes before all of our later work."""
        if stream.handle != self.order.last.handle:
            with self.lock, self._context.entered():
                if not is_capturing(stream.handle):
                    self.order.continue_on(stream)

    def hand_over(self, buffer: Buffer, stream: int | None) -> None:
        """Lets another library use a buffer, after our work on it, on that stream. None leaves the order to it."""
        self.require_same_process()
        self.pool.lend(buffer)
        with self.lock, self._context.entered():
            if stream is not None and not is_capturing(stream):
                self.order.precede(stream)

    @cached_property
    def _copy_words(self) -> CudaKernel:
        return CudaKernel(self.build(Source(_COPY_WORDS)), "copy_words", (1,), 32, self.has_early_start)

    @contextmanager
    def _on_stream(self, *used: object) -> Iterator[int]:
        with self.lock, self._context.entered():
            stream, self._context.working_thread = current_stream(self.ordinal), threading.get_ident()
            if is_capturing(stream.handle):
                self._captures.keep(stream.handle, _not_torchs(used))
            else:
                self.order.continue_on(stream)
            yield stream.handle

    def _after_freeing(self, allocate: Callable[[int], Buffer], nbytes: int) -> Buffer:
        if self._context.can_wait():
            self.finish()
            self.pool.free_held()
            self._context.synchronize()
        try:
            return allocate(nbytes)
        except MemoryError as error:
            raise self.out_of_memory(nbytes, error) from None

    def _is_pinned(self, data: Array) -> bool:
        kind = self._api.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
        return bool(self._api.cuPointerGetAttribute(kind, data.ctypes.data)[0] == 0)

    def _require_no_capture(self, what: str) -> None:
        self.require_same_process()
        if self._context.is_capturing():
            raise DeviceError(f"{what} while a CUDA graph is being captured; do that before or after the capture")


def _references(kernels: Sequence[CudaKernel]) -> Iterator[object]:
    return _not_torchs(each for kernel in kernels for each in kernel.references())


def _not_torchs(things: Any) -> Iterator[object]:
    """PyTorch keeps a graph's own tensors by itself, and recycles them within the graph if we let go."""
    return (thing for thing in things if not getattr(thing, "is_torchs", False))
