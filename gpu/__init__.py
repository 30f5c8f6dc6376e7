"""OpenCL kernels that match `refimpl` byte for byte. No device is opened until one is needed."""

from gpu.errors import DeviceError
from gpu.runtime.devices import list_devices
from gpu.runtime.dispatch import GpuBackend, on, to_device, trace
from gpu.runtime.tensor import DeviceTensor

backend = GpuBackend()

prepare = backend.prepare
synchronize = backend.synchronize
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
    "DeviceError",
    "DeviceTensor",
    "GpuBackend",
    "backend",
    "concat",
    "conv",
    "deconv",
    "elementwise",
    "expand",
    "gather",
    "grouped_gemm",
    "list_devices",
    "matmul",
    "max_pool",
    "moe",
    "mvn",
    "on",
    "prepare",
    "prior_box",
    "prior_box_clustered",
    "reduce",
    "reorder",
    "resample",
    "softmax",
    "sort_by_expert",
    "strided_slice",
    "synchronize",
    "tile",
    "to_device",
    "topk",
    "trace",
    "transpose",
    "weighted_sum",
    "zeros",
]
