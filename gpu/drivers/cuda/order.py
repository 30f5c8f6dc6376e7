"""Keeps all of our work on a GPU in one order, although each call runs on its caller's stream."""

from collections import deque
from typing import Any

from gpu.drivers.cuda.context import Context
from gpu.drivers.cuda.loader import check, cuda
from gpu.drivers.cuda.streams import DEFAULT_STREAM, LEGACY, PER_THREAD, Stream

_MOST_HELD_BYTES = 1 << 30  # of arrays that their owners have dropped; past it, the host waits for the device


class Event:
    def __init__(self, context: Context, stream: int) -> None:
        """Marks the work that is on the stream now. The context must be current."""
        self._api, self._context, self.handle = cuda(), context, None
        self.handle = check(self._api.cuEventCreate(self._api.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        check(self._api.cuEventRecord(self.handle, stream))

    def __del__(self) -> None:
        if self.handle is not None and self._context.is_usable():
            self._api.cuEventDestroy(self.handle)

    def wait(self) -> None:
        with self._context.entered():
            check(self._api.cuEventSynchronize(self.handle))

    def is_done(self) -> bool:
        with self._context.entered():
            return bool(self._api.cuEventQuery(self.handle)[0] != self._api.CUresult.CUDA_ERROR_NOT_READY)


class Order:
    """Use it under the driver's lock, with the context current, and never for a stream that is being captured."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.last = DEFAULT_STREAM  # all work so far comes before whatever goes onto this stream next
        self.switches = 0
        self.dropped: deque[tuple[Any, int]] = deque()  # callers' arrays that kernels may still use, with their bytes
        self._held: deque[tuple[Event, list[Any], int]] = deque()
        self._held_bytes = 0

    def continue_on(self, stream: Stream) -> None:
        if stream.handle != self.last.handle or stream.handle == PER_THREAD:
            self.precede(stream.handle)
            self.last, self.switches = stream, self.switches + 1
        if self.dropped or self._held:
            self._let_go(stream.handle)

    def precede(self, stream: int) -> None:
        """Makes a stream wait for all of our work so far."""
        last = self.last.handle
        if last == PER_THREAD:  # no other thread can name that stream
            check(cuda().cuCtxSynchronize())
        elif (last or LEGACY) != (stream or LEGACY) and _can_be_waited_for(last):
            event = Event(self._context, last)
            check(cuda().cuStreamWaitEvent(stream, event.handle, 0))

    def forget_arrays(self) -> None:
        """For when the device is known to be idle."""
        self.dropped.clear()
        self._held.clear()
        self._held_bytes = 0

    def _let_go(self, stream: int) -> None:
        if self.dropped:
            arrays = [self.dropped.popleft() for _ in range(len(self.dropped))]
            self._held.append((Event(self._context, stream), arrays, nbytes := sum(size for _, size in arrays)))
            self._held_bytes += nbytes
        while self._held and ((is_full := self._held_bytes > _MOST_HELD_BYTES) or self._held[0][0].is_done()):
            if is_full:
                self._held[0][0].wait()
            self._held_bytes -= self._held.popleft()[2]


def _can_be_waited_for(stream: int) -> bool:
    """Not while it is being captured, nor the legacy stream while one that is tied to it is, which gives an error."""
    status, capture = cuda().cuStreamIsCapturing(stream)
    return bool(status == 0 and capture == 0)
