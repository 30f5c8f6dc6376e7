"""What the runtime needs of a driver: memory, programs and one ordered queue."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from gpu.arch import Architecture, DotProduct
from gpu.drivers.poses import posed
from gpu.drivers.staging import Event, Staging
from gpu.errors import DeviceError
from layouts.dtypes import Array

GRANULE = 16  # every buffer is a whole number of these bytes, so an aligned vector load never leaves it


def whole_granules(nbytes: int) -> int:
    return (nbytes + GRANULE - 1) & -GRANULE or GRANULE


class Description(NamedTuple):
    """A device as its driver reports it. Sizes are in bytes."""

    name: str
    platform: str
    version: str  # of the driver
    is_gpu: bool
    memory: int
    largest_buffer: int
    compute_units: int
    local_memory: int
    max_group: int
    argument_bytes: int
    arch: Architecture
    dot_product: DotProduct = DotProduct.PLAIN
    pose: str = ""  # see `gpu.drivers.poses`


class Source(NamedTuple):
    text: str  # OpenCL C
    is_for_sm_90a: bool = False  # see `gpu.drivers.ptx`
    resident: int | None = (
        None  # limits registers so that this many work-groups share a multiprocessor, on NVIDIA's GPUs
    )
    has_large_tiles: bool = False  # whether it is for another NVIDIA target, and may declare more than 48 KB


class Kernel(Protocol):
    """A kernel with its grid. It keeps its arguments between launches, but does not keep their buffers alive."""

    def set_arg(self, position: int, argument: Any, /) -> None:
        """A buffer, None for a null pointer, a NumPy scalar, or the bytes of a struct."""


# Submits a fixed list of kernels. It is told which of them have had an argument set since its last call.
Replay = Callable[[Collection[Kernel]], None]

# For each of a list of kernels, the numbers of the earlier ones that it must wait for.
Predecessors = Sequence[Sequence[int]]


class Driver(ABC):
    """Work runs in the order in which it is submitted, so a buffer can return to the pool while kernels still use it.

    A buffer has a `size` and an `int_ptr` that tells it from others. Its memory lives as long as its references.
    """

    name: ClassVar[str]
    runs_branches: ClassVar[bool] = False  # whether `replay` makes use of `predecessors`
    pool: Any  # has `active_bytes`, `managed_bytes` and `free_held()`, as pyopencl's does

    def __init__(self, description: Description) -> None:
        self.description = posed(description)
        self.lock = threading.RLock()  # kernel arguments are shared state between setting them and the launch
        self._process = os.getpid()

    @abstractmethod
    def allocate(self, nbytes: int) -> Any:
        """A pooled buffer with unknown contents."""

    @abstractmethod
    def allocate_unpooled(self, nbytes: int) -> Any:
        """A buffer with unknown contents, whose memory the driver gets back with its last reference."""

    @abstractmethod
    def allocate_pinned(self, nbytes: int) -> Array:
        """Bytes on the host that the device can read and write by itself."""

    @abstractmethod
    def part(self, buffer: Any, offset: int, nbytes: int) -> Any:
        """A buffer that lies inside an unpooled one. The offset is a multiple of 4,096."""

    @abstractmethod
    def fill(self, buffer: Any, nbytes: int, byte: int) -> None: ...

    @abstractmethod
    def write(self, buffer: Any, data: Array) -> None:
        """Copies bytes to the start of a buffer. They may change as soon as this returns."""

    @abstractmethod
    def read(self, data: Array, buffer: Any) -> None:
        """Waits for the work before it, and copies a buffer's first bytes."""

    @abstractmethod
    def start_write(self, buffer: Any, offset: int, pinned: Array) -> Event: ...

    @abstractmethod
    def start_read(self, pinned: Array, buffer: Any, offset: int) -> Event: ...

    def start_small_read(self, pinned: Array, buffer: Any) -> Event:
        """For a few words, between kernels that should follow each other closely."""
        return self.start_read(pinned, buffer, 0)

    @abstractmethod
    def build(self, source: Source) -> Any:
        """A program. A source that does not build raises DeviceError."""

    @abstractmethod
    def kernel(self, program: Any, name: str, groups: tuple[int, ...], group_size: int) -> Kernel:
        """A new kernel, with arguments of its own. A work-group's items lie along the grid's first axis."""

    @abstractmethod
    def resources(self, program: Any, name: str) -> tuple[int, int]:
        """The largest work-group that a built kernel can have, and the bytes of local memory that it takes."""

    @abstractmethod
    def submit(self, kernels: Sequence[Any]) -> None:
        """Launches kernels in order, and does not wait."""

    @abstractmethod
    def finish(self) -> None:
        """Waits for all work."""

    def intersect(self, buffer: Any, other: Any) -> bool:
        """Whether two buffers that start at different places share memory."""
        return False

    def declare_early_reads(self, kernel: Any, positions: Sequence[int]) -> None:  # noqa: B027
        """Names the arguments that a kernel reads before it waits for earlier kernels. See `dependent_launch.h`."""

    def freeze(self, buffer: Any) -> None:  # noqa: B027
        """Promises that no work that is submitted from now on writes to the buffer."""

    def replay(self, kernels: Sequence[Kernel], predecessors: Predecessors | None = None) -> Replay:
        return lambda _changed: self.submit(kernels)

    def upload(self, array: Array) -> Any:
        """A new buffer with a contiguous array's bytes. The array may change as soon as this returns."""
        self.require_same_process()
        buffer, data = self.allocate(array.nbytes), array.reshape(-1).view(np.uint8)
        if self._is_worth_staging(data.size):
            self._staging.upload(buffer, data)
        elif data.size:
            self.write(buffer, data)
        return buffer

    def upload_table(self, array: Array) -> Any:
        """`upload` for what a plan keeps, which any thread may make at any time."""
        return self.upload(array)

    def download(self, buffer: Any, nbytes: int) -> Array:
        """Waits for the work before it, and returns the buffer's first bytes."""
        self.require_same_process()
        if self._is_worth_staging(nbytes):
            return self._staging.download(buffer, nbytes)
        data = np.empty(nbytes, np.uint8)
        if nbytes:
            self.read(data, buffer)
        return data

    def is_capturing(self) -> bool:
        """Whether the caller is recording a graph of its own."""
        return False

    def uncaptured(self) -> AbstractContextManager[None]:
        """Work that is submitted inside runs once and now, even while the caller records a graph of its own."""
        return nullcontext()

    def keep_with_capture(self, thing: object) -> bool:
        """Whether the caller is recording a graph. If so, `thing` lives as long as that graph."""
        return False

    def require_same_process(self) -> None:
        if os.getpid() != self._process:
            raise DeviceError(f"{self.name} would hang in a forked process; start workers with the 'spawn' method")

    def out_of_memory(self, nbytes: int, reason: object) -> DeviceError:
        return DeviceError(
            f"{self.description.name} cannot allocate {nbytes:,} bytes beside the {self.pool.active_bytes:,} in use "
            f"({reason}); drop tensors that are no longer needed, or work in parts"
        )

    def _is_worth_staging(self, nbytes: int) -> bool:
        return self.description.is_gpu and nbytes >= Staging.WORTHWHILE

    @cached_property
    def _staging(self) -> Staging:
        return Staging(self.allocate_pinned, self.start_write, self.start_read)
