"""Decides whether a kernel may start before earlier ones have ended: CUDA's programmatic dependent launch.

Such a kernel writes nothing before its wait, so only what it reads there matters. That is safe for a buffer that is
frozen, once an ordinary launch has followed its last write: all later kernels start after that launch has started.
"""

from collections.abc import Iterable
from weakref import WeakKeyDictionary

from gpu.drivers.cuda.memory import Buffer


class EarlyStart:
    def __init__(self) -> None:
        # The pool wraps recycled memory in a new object, which is unknown here.
        self._is_settled: WeakKeyDictionary[Buffer, bool] = WeakKeyDictionary()

    def freeze(self, buffer: Buffer) -> None:
        self._is_settled.setdefault(buffer, False)

    def settle(self, buffers: Iterable[Buffer]) -> None:
        """After an ordinary launch that really runs, as one in a capture does not."""
        for buffer in buffers:
            if buffer in self._is_settled:
                self._is_settled[buffer] = True

    def allows(self, buffers: Iterable[Buffer]) -> bool:
        return all(buffer in self._is_settled and self._is_settled[buffer] for buffer in buffers)
