"""The definition of every op, in Numba. It is also the CPU fallback."""

from typing import TYPE_CHECKING

from opspec.functions import functions_of
from refimpl.runtime.cpu import CpuBackend
from refimpl.runtime.threads import set_threads, thread_count

if TYPE_CHECKING:
    from opspec.functions import *  # noqa: F403

backend = CpuBackend()

prepare = backend.prepare
zeros = backend.zeros

__all__ = ["backend", "prepare", "set_threads", "thread_count", "zeros"]
__all__ += functions_of(backend)
globals().update(functions_of(backend))
