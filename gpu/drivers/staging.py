"""Large transfers through pinned host memory, which a discrete GPU moves several times faster than pageable memory."""

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, Protocol

import numpy as np

from gpu.drivers.streaming_copy import StreamingCopy
from layouts.dtypes import Array

Copy = Callable[[Array, Array], None]

_CHUNK = 1 << 21
_CHUNKS = 32
_CHUNKS_AT_ONCE = 2  # in a transfer; each call of the driver hands the GIL back and forth among the threads
_THREADS = 6  # one thread copies at a fraction of the rate of PCIe
_SPARE_RESULTS = 4
_LARGEST_SPARE = 1 << 27


class Event(Protocol):
    """The end of a transfer."""

    def wait(self) -> None: ...

    def is_done(self) -> bool: ...


class Staging:
    """A ring of pinned chunks. Threads copy some on the host while the device moves others."""

    WORTHWHILE = 1 << 21

    def __init__(
        self,
        allocate_pinned: Callable[[int], Array],
        start_write: Callable[[Any, int, Array], Event],
        start_read: Callable[[Array, Any, int], Event],
    ) -> None:
        self._ring = allocate_pinned(_CHUNKS * _CHUNK)
        self._start_write, self._start_read = start_write, start_read
        self._streaming_copy = StreamingCopy()
        self._lock = threading.Lock()
        self._threads = ThreadPoolExecutor(min(_THREADS, os.cpu_count() or 1), "samebits-staging")
        self._copies: list[Future[None]] = []
        self._last: Event | None = None
        self._spare: deque[Array] = deque(maxlen=_SPARE_RESULTS)

    def upload(self, buffer: Any, data: Array) -> None:
        with self._lock:
            for lap in self._laps(data):
                self._settle()
                copies = [self._start_copies(self._streaming_copy, pinned, part) for _, part, pinned in lap]
                for (start, _, pinned), own in zip(lap, copies, strict=True):
                    for copy in own:
                        copy.result()
                    self._last = self._start_write(buffer, start, pinned)

    def download(self, buffer: Any, nbytes: int) -> Array:
        with self._lock:
            data = self._result(nbytes)
            for lap in self._laps(data):
                self._settle()
                events = [self._start_read(pinned, buffer, start) for start, _, pinned in lap]
                self._last = events[-1]
                for (_, part, pinned), event in zip(lap, events, strict=True):
                    event.wait()
                    self._start_copies(np.copyto, part, pinned)
            self._settle()
            return data

    def _start_copies(self, copy: Copy, target: Array, source: Array) -> list[Future[None]]:
        starts = range(0, source.size, _CHUNK)
        for start in starts:
            self._copies.append(self._start_copy(copy, target[start : start + _CHUNK], source[start : start + _CHUNK]))
        return self._copies[-len(starts) :]

    def _start_copy(self, copy: Copy, target: Array, source: Array) -> Future[None]:
        try:
            return self._threads.submit(copy, target, source)
        except RuntimeError:  # pools close when the main thread ends, although other threads and exit handlers go on
            copy(target, source)
            done: Future[None] = Future()
            done.set_result(None)
            return done

    def _settle(self) -> None:
        """Waits until nothing uses the ring, which an upload or an interrupted call may still do."""
        wait(self._copies)
        self._copies = []
        if self._last is not None:
            self._last.wait()

    def _laps(self, data: Array) -> list[list[tuple[int, Array, Array]]]:
        """For each transfer: where it starts, that part of the data, and its place in the ring."""
        step, count = _CHUNKS_AT_ONCE * _CHUNK, _CHUNKS // _CHUNKS_AT_ONCE
        parts = [(start, data[start : start + step]) for start in range(0, data.size, step)]
        turns = [(start, part, self._ring[start % self._ring.size :][: part.size]) for start, part in parts]
        return [turns[first : first + count] for first in range(0, len(turns), count)]

    def _result(self, nbytes: int) -> Array:
        """Touching fresh pages costs more than the copy does, so the memory of dropped results is used again."""
        if nbytes > _LARGEST_SPARE:
            return np.empty(nbytes, np.uint8)
        for _ in range(len(self._spare)):
            memory = self._spare.popleft()
            if memory.size == nbytes:
                break
            self._spare.append(memory)
        else:
            memory = np.empty(nbytes, np.uint8)
        result = np.frombuffer(memory.data, np.uint8)  # every later view has this array as its base
        weakref.finalize(result, self._spare.append, memory)
        return result
