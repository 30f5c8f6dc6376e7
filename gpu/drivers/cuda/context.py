"""A GPU's primary context, which PyTorch and CuPy use too."""

import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from gpu.drivers.cuda.loader import check, cuda
from gpu.drivers.cuda.streams import current_stream, is_capturing

_MOST_UNRELEASED = 512
_LARGE_BYTES = 1 << 20


class Context:
    def __init__(self, ordinal: int) -> None:
        self.ordinal, self._api = ordinal, cuda()
        self.handle = check(self._api.cuDevicePrimaryCtxRetain(check(self._api.cuDeviceGet(ordinal))))
        self._process = os.getpid()
        self._unreleased: deque[tuple[Callable[[Any], Any], Any]] = deque()
        self._has_much_unreleased = False
        self.working_thread: int | None = None  # the last to submit work
        self.is_beside_capture = False  # while our work is diverted from a stream that is being captured

    def is_current(self) -> bool:
        return int(self._api.cuCtxGetCurrent()[1]) == int(self.handle)

    def is_usable(self) -> bool:
        """Not in a forked child, nor once Python shuts down."""
        return not sys.is_finalizing() and os.getpid() == self._process

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Leaves the thread's current GPU as it was. Inside, allocating does not spoil a capture that is under way."""
        api = self._api
        check(api.cuCtxPushCurrent(self.handle))
        try:
            mode = check(api.cuThreadExchangeStreamCaptureMode(api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
            try:
                yield
            finally:
                api.cuThreadExchangeStreamCaptureMode(mode)
        finally:
            api.cuCtxPopCurrent()

    def is_capturing(self) -> bool:
        """Whether the calling thread's stream is being captured into a graph."""
        with self.entered():
            return is_capturing(current_stream(self.ordinal).handle)

    def can_wait(self) -> bool:
        """Waiting for the whole device spoils a capture, in any mode and from any thread."""
        return not self.is_beside_capture and not self.is_capturing()

    def release_with(self, owner: object, release: Callable[[Any], Any], handle: Any, nbytes: int = 0) -> None:
        """Calls `release(handle)` after the owner has gone and the device has finished with it."""
        weakref.finalize(owner, self._release, release, handle, nbytes).atexit = False

    def synchronize(self) -> None:
        self._has_much_unreleased = False
        releasable = taken_from(self._unreleased)
        with self.entered():
            try:
                check(self._api.cuCtxSynchronize())
                while releasable:
                    release, handle = releasable.pop()
                    release(handle)
            finally:
                self._unreleased.extend(releasable)  # after Ctrl-C

    def _release(self, release: Callable[[Any], Any], handle: Any, nbytes: int) -> None:
        """Waiting for the device costs time and is forbidden in a capture, so small things go in batches.

        The garbage collector calls this on any thread, and only the working one can tell whether it is capturing.
        """
        if self.is_usable():
            self._unreleased.append((release, handle))
            self._has_much_unreleased |= nbytes >= _LARGE_BYTES or len(self._unreleased) > _MOST_UNRELEASED
            if self._has_much_unreleased and self.working_thread == threading.get_ident() and self.can_wait():
                self.synchronize()


def taken_from(shared: deque[Any]) -> list[Any]:
    """Empties a queue that other threads and finalizers use meanwhile."""
    items = []
    with suppress(IndexError):
        while True:
            items.append(shared.popleft())
    return items
