"""The definition of every op, in Numba. It is also the CPU fallback."""

from refimpl.cpu import CpuBackend
from refimpl.threads import set_threads, thread_count

backend = CpuBackend()

prepare = backend.prepare
zeros = backend.zeros

concat = backend.concat
conv = backend.conv
deconv = backend.deconv
elementwise = backend.elementwise
gather = backend.gather
grouped_gemm = backend.grouped_gemm
matmul = backend.matmul
max_pool = backend.max_pool
mvn = backend.mvn
prior_box = backend.prior_box
prior_box_clustered = backend.prior_box_clustered
reduce = backend.reduce
reorder = backend.reorder
resample = backend.resample
softmax = backend.softmax
strided_slice = backend.strided_slice
topk = backend.topk

__all__ = [
    "backend",
    "concat",
    "conv",
    "deconv",
    "elementwise",
    "gather",
    "grouped_gemm",
    "matmul",
    "max_pool",
    "mvn",
    "prepare",
    "prior_box",
    "prior_box_clustered",
    "reduce",
    "reorder",
    "resample",
    "set_threads",
    "softmax",
    "strided_slice",
    "thread_count",
    "topk",
    "zeros",
]
