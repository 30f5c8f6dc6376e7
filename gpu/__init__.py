"""OpenCL kernels that match `refimpl` byte for byte. No device is opened until one is needed."""

from gpu.devices import list_devices
from gpu.dispatch import GpuBackend, on, to_device, trace
from gpu.errors import DeviceError
from gpu.tensor import DeviceTensor

backend = GpuBackend()

prepare = backend.prepare
synchronize = backend.synchronize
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
    "DeviceError",
    "DeviceTensor",
    "GpuBackend",
    "backend",
    "conv",
    "deconv",
    "elementwise",
    "gather",
    "grouped_gemm",
    "list_devices",
    "matmul",
    "max_pool",
    "mvn",
    "on",
    "prepare",
    "reduce",
    "reorder",
    "softmax",
    "synchronize",
    "to_device",
    "topk",
    "trace",
    "zeros",
]
