"""The definition of every op, in Numba. It is also the CPU fallback."""

from refimpl.runtime.cpu import CpuBackend
from refimpl.runtime.threads import set_threads, thread_count

backend = CpuBackend()

prepare = backend.prepare
zeros = backend.zeros

concat = backend.concat
conv = backend.conv
deconv = backend.deconv
elementwise = backend.elementwise
expand = backend.expand
gather = backend.gather
grouped_gemm = backend.grouped_gemm
matmul = backend.matmul
max_pool = backend.max_pool
moe = backend.moe
mvn = backend.mvn
prior_box = backend.prior_box
prior_box_clustered = backend.prior_box_clustered
reduce = backend.reduce
reorder = backend.reorder
resample = backend.resample
softmax = backend.softmax
sort_by_expert = backend.sort_by_expert
strided_slice = backend.strided_slice
tile = backend.tile
topk = backend.topk
transpose = backend.transpose
weighted_sum = backend.weighted_sum

__all__ = [
    "backend",
    "concat",
    "conv",
    "deconv",
    "elementwise",
    "expand",
    "gather",
    "grouped_gemm",
    "matmul",
    "max_pool",
    "moe",
    "mvn",
    "prepare",
    "prior_box",
    "prior_box_clustered",
    "reduce",
    "reorder",
    "resample",
    "set_threads",
    "softmax",
    "sort_by_expert",
    "strided_slice",
    "thread_count",
    "tile",
    "topk",
    "transpose",
    "weighted_sum",
    "zeros",
]
