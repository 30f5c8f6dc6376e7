"""Large transfers through pinned host memory, which a discrete GPU moves several times faster than pageable memory."""

import threading
from functools import cached_property
from typing import Any

import numpy as np

from gpu.drivers.opencl.library import opencl
from layouts.dtypes import Array

_CHUNK = 1 << 22


class Staging:
    """Two chunks take turns: the host copies one while the device moves the other."""

    WORTHWHILE = 2 * _CHUNK

    def __init__(self, queue: Any) -> None:
        self._queue = queue
        self._lock = threading.Lock()

    @cached_property
    def _chunks(self) -> Array:
        cl = opencl()
        pinned = cl.Buffer(self._queue.context, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR, 2 * _CHUNK)
        flags = cl.map_flags.READ | cl.map_flags.WRITE
        return cl.enqueue_map_buffer(self._queue, pinned, flags, 0, (2, _CHUNK), np.uint8)[0]

    def upload(self, buffer: Any, data: Array) -> None:
        with self._lock:
            moving: list[Any] = []
            for start, part, chunk in self._turns(data):
                if len(moving) == 2:
                    moving.pop(0).wait()
                chunk[:] = part
                moving.append(opencl().enqueue_copy(self._queue, buffer, chunk, dst_offset=start, is_blocking=False))
            moving[-1].wait()

    def download(self, data: Array, buffer: Any) -> None:
        with self._lock:
            moving: list[tuple[Any, Array, Array]] = []
            for start, part, chunk in self._turns(data):
                event = opencl().enqueue_copy(self._queue, chunk, buffer, src_offset=start, is_blocking=False)
                moving.append((event, part, chunk))
                if len(moving) == 2:
                    self._receive(*moving.pop(0))
            self._receive(*moving[0])

    @staticmethod
    def _receive(event: Any, part: Array, chunk: Array) -> None:
        event.wait()
        part[:] = chunk

    def _turns(self, data: Array) -> list[tuple[int, Array, Array]]:
        parts = [(start, data[start : start + _CHUNK]) for start in range(0, data.size, _CHUNK)]
        return [(start, part, self._chunks[turn % 2, : part.size]) for turn, (start, part) in enumerate(parts)]
