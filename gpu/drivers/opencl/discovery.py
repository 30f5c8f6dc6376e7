"""Lists and describes OpenCL devices, without opening any."""

import ctypes
import os
import re
from typing import Any

from gpu.arch import PORTABLE, DotProduct, nvidia
from gpu.drivers.interface import Description
from gpu.drivers.opencl.loader import INSTALL_HINT, opencl
from gpu.errors import DeviceError

_NVIDIA_LIBRARY = "libnvidia-opencl.so.1"
_AMD_WITH_DOT_PRODUCT = re.compile(r"gfx(90[68a]|9[45]\w|101[12]|103\w|1[12]\d\w)\b")


def list_devices() -> list[Any]:
    """Every `pyopencl.Device`: GPUs first, discrete ones before integrated ones."""
    cl = opencl()
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        return []
    found = []
    for platform in platforms:
        try:
            found += platform.get_devices()
        except cl.Error:
            continue
    return sorted(found, key=lambda device: (not is_gpu(device), bool(device.host_unified_memory)))


def is_device(value: Any) -> bool:
    return isinstance(value, opencl().Device)


def is_queue(value: Any) -> bool:
    return isinstance(value, opencl().CommandQueue)


def is_gpu(device: Any) -> bool:
    return bool(device.type & opencl().device_type.GPU)


def is_nvidia(device: Any) -> bool:
    return "cl_nv_device_attribute_query" in device.extensions and "NVIDIA" in device.platform.name


def describe(device: Any) -> Description:
    capability = is_nvidia(device) and 10 * device.compute_capability_major_nv + device.compute_capability_minor_nv
    return Description(
        name=device.name.strip(),
        platform=device.platform.name,
        version=device.driver_version,
        is_gpu=is_gpu(device),
        memory=device.global_mem_size,
        largest_buffer=device.max_mem_alloc_size,
        compute_units=device.max_compute_units,
        local_memory=device.local_mem_size,
        max_group=device.max_work_group_size,
        argument_bytes=device.max_parameter_size,
        arch=nvidia(capability) if capability else PORTABLE,
        dot_product=_dot_product(device, capability) if is_gpu(device) else DotProduct.PLAIN,
    )


def _dot_product(device: Any, capability: int) -> DotProduct:
    extensions = device.extensions.split()
    offered = {
        DotProduct.NVIDIA: capability >= 61,
        DotProduct.AMD: _AMD_WITH_DOT_PRODUCT.match(device.name),
        DotProduct.ARM: "cl_arm_integer_dot_product_accumulate_int8" in extensions,
        DotProduct.KHRONOS: "cl_khr_integer_dot_product" in extensions,
    }
    return next((body for body, is_offered in offered.items() if is_offered), DotProduct.PLAIN)


def devices_named(name: str | None) -> list[Any]:
    """By "gpu", "cpu" or a part of a name, best first. None means those that PYOPENCL_CTX names, or else all."""
    cl, devices = opencl(), list_devices()
    if not devices:
        raise DeviceError(
            f"no OpenCL device was found; {why_nvidia_is_unlisted() or INSTALL_HINT}. PoCL also lists none when its "
            "cache folder (POCL_CACHE_DIR) cannot be written"
        )
    listed = ", ".join(device.name.strip() for device in devices)
    if name is None:
        if not (setting := os.environ.get("PYOPENCL_CTX")):
            return devices
        try:
            return list(cl.choose_devices(interactive=False))
        except (cl.Error, RuntimeError) as error:
            raise DeviceError(f"PYOPENCL_CTX={setting} names no device ({error}); there are: {listed}") from None
    kind = {"gpu": cl.device_type.GPU, "cpu": cl.device_type.CPU}.get(name.lower())
    if kind is None:
        matches = [each for each in devices if name.lower() in f"{each.name.strip()} {each.platform.name}".lower()]
    else:
        matches = [device for device in devices if device.type & kind]
    if not matches:
        hint = why_nvidia_is_unlisted()
        raise DeviceError(f"no OpenCL device matches {name!r}; there are: {listed}{f'; {hint}' if hint else ''}")
    return matches


def why_nvidia_is_unlisted() -> str | None:
    """NVIDIA's containers have its OpenCL library, but often not the file that tells the loader of it."""
    if any(map(is_nvidia, list_devices())):
        return None
    try:
        ctypes.CDLL(_NVIDIA_LIBRARY)
    except OSError:
        return None
    return (
        "NVIDIA's OpenCL library is installed but lists no GPU; if it is not registered, run "
        f"`mkdir -p /etc/OpenCL/vendors && echo {_NVIDIA_LIBRARY} > /etc/OpenCL/vendors/nvidia.icd`"
    )
