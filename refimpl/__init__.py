"""The definition of every op, in Numba. It is also the CPU fallback."""

from refimpl.cpu import CpuBackend
from refimpl.threads import set_threads, thread_count

backend = CpuBackend()

prepare = backend.prepare
zeros = backend.zeros

conv = backend.conv
deconv = backend.deconv
elementwise = backend.elementwise
gather = backend.gather
grouped_gemm = backend.grouped_gemm
matmul = backend.matmul
max_pool = backend.max_pool
mvn = backend.mvn
reduce = backend.reduce
reorder = backend.reorder
softmax = backend.softmax
topk = backend.topk

__all__ = [
    "backend",
    "conv",
    "deconv",
    "elementwise",
    "gather",
    "grouped_gemm",
    "matmul",
    "max_pool",
    "mvn",
    "prepare",
    "reduce",
    "reorder",
    "set_threads",
    "softmax",
    "thread_count",
    "topk",
    "zeros",
]
