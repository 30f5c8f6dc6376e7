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
mvn = backend.mvn
reorder = backend.reorder
topk = backend.topk

__all__ = [
    "DeviceError",
    "DeviceTensor",
    "GpuBackend",
    "backend",
    "conv",
    "deconv",
    "list_devices",
    "mvn",
    "on",
    "prepare",
    "reorder",
    "synchronize",
    "to_device",
    "topk",
    "trace",
    "zeros",
]
