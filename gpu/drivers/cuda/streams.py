"""Finds the caller's stream. PyTorch and CuPy are asked only if the caller has imported them."""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

from gpu.drivers.cuda.loader import check, cuda

LEGACY, PER_THREAD = 1, 2  # CUDA's own handles of the two default streams; 0 is the legacy one too


class Stream(NamedTuple):
    handle: int
    owner: Any = None  # the library's object, which keeps the stream alive


DEFAULT_STREAM = Stream(0)

# Gives a library's current stream on the GPU of that ordinal.
StreamSource = Callable[[int], Stream]

# Set for the length of a call whose operands come from that library.
chosen_source: ContextVar[StreamSource | None] = ContextVar("chosen_source", default=None)

_torch_streams: dict[tuple[int, int], Stream] = {}  # PyTorch has a fixed pool of them


def torch_stream(ordinal: int) -> Stream:
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return DEFAULT_STREAM
    key = ordinal, torch._C._cuda_getCurrentRawStream(ordinal)  # the public call takes as long as a launch
    if key not in _torch_streams:
        _torch_streams[key] = Stream(key[1], torch.cuda.current_stream(ordinal))
    return _torch_streams[key]


def cupy_stream(ordinal: int) -> Stream:
    cupy = sys.modules.get("cupy")
    if cupy is None:
        return DEFAULT_STREAM
    stream = cupy.cuda.get_current_stream(ordinal)
    return Stream(stream.ptr, stream)


def current_stream(ordinal: int) -> Stream:
    """That of the call's operands. A call on our own tensors alone follows whichever library has left the default."""
    if (source := chosen_source.get()) is not None:
        return source(ordinal)
    stream = torch_stream(ordinal)
    return stream if stream.handle else cupy_stream(ordinal)


def is_capturing(handle: int) -> bool:
    return handle > LEGACY and check(cuda().cuStreamIsCapturing(handle)) != 0
