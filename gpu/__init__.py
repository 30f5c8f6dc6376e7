"""OpenCL kernels that match `refimpl` byte for byte. No device is opened until one is needed."""

from typing import TYPE_CHECKING

from gpu.drivers.opencl.discovery import list_devices
from gpu.errors import DeviceError
from gpu.runtime.dispatch import GpuBackend, on, to_device, trace
from gpu.runtime.tensor import DeviceTensor
from opspec.functions import functions_of

if TYPE_CHECKING:
    from opspec.functions import *  # noqa: F403

backend = GpuBackend()

prepare = backend.prepare
synchronize = backend.synchronize
tune = backend.tune
zeros = backend.zeros

__all__ = ["DeviceError", "DeviceTensor", "GpuBackend", "backend", "list_devices", "on", "to_device", "trace"]
__all__ += ["prepare", "synchronize", "tune", "zeros", *functions_of(backend)]
globals().update(functions_of(backend))
