"""Pairs CUDA's GPUs with OpenCL's. NVIDIA's driver lists them in one order, and hides the same ones from both."""

from typing import Any

from gpu.drivers.cuda.driver import CudaDriver
from gpu.drivers.cuda.loader import check, cuda
from gpu.drivers.opencl import discovery
from gpu.errors import DeviceError


def opencl_twin(ordinal: int) -> Any:
    count, twins = check(cuda().cuDeviceGetCount()), _nvidia_devices()
    if ordinal >= count:
        raise DeviceError(f"there is no cuda:{ordinal}; CUDA lists {count} GPU{'s' * (count != 1)}")
    if ordinal >= len(twins):
        reason = discovery.why_nvidia_is_unlisted() or "install the OpenCL library that comes with NVIDIA's driver"
        raise DeviceError(f"OpenCL does not list cuda:{ordinal}, and kernels need its compiler; {reason}")
    return twins[ordinal]


def cuda_driver_for(opencl_device: Any) -> CudaDriver:
    if not discovery.is_nvidia(opencl_device):
        raise DeviceError("it is not an NVIDIA GPU, so CUDA cannot drive it")
    api, ordinal = cuda(), _nvidia_devices().index(opencl_device)
    name = check(api.cuDeviceGetName(256, check(api.cuDeviceGet(ordinal)))).split(b"\0")[0].decode().strip()
    if name != opencl_device.name.strip():
        raise DeviceError(f"cuda:{ordinal} is {name}, which OpenCL lists in another place; unset CUDA_DEVICE_ORDER")
    return CudaDriver(ordinal, opencl_device)


def _nvidia_devices() -> list[Any]:
    return [device for device in discovery.list_devices() if discovery.is_nvidia(device)]
