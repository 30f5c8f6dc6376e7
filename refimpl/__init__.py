"""The definition of every op, in Numba. It is also the CPU fallback."""

from refimpl.cpu import CpuBackend
from refimpl.threads import set_threads, thread_count

backend = CpuBackend()

prepare = backend.prepare
zeros = backend.zeros

conv = backend.conv
deconv = backend.deconv
mvn = backend.mvn
reorder = backend.reorder
topk = backend.topk

__all__ = [
    "backend",
    "conv",
    "deconv",
    "mvn",
    "prepare",
    "reorder",
    "set_threads",
    "thread_count",
    "topk",
    "zeros",
]
