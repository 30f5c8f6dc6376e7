"""Decides whether a kernel may start before earlier ones have ended: CUDA's programmatic dependent launch.

Such a kernel writes nothing before its wait, so only what it reads there matters. That is safe for a buffer that is
frozen, once an ordinary launch has followed its last write: all later kernels start after that launch has started.
The pool wraps recycled memory in a new buffer, which is not frozen.
"""

from collections.abc import Iterable

from gpu.drivers.cuda.memory import Buffer


def freeze(buffer: Buffer) -> None:
    buffer.is_settled = bool(buffer.is_settled)


def settle(buffers: Iterable[Buffer | None]) -> None:
    """After an ordinary launch that really runs, as one in a capture does not."""
    for buffer in buffers:
        if buffer is not None and buffer.is_settled is not None:
            buffer.is_settled = True
