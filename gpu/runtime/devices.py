"""Finds OpenCL devices and opens the best one that passes the self-test."""

import os
import threading
from typing import Any

from gpu.drivers.opencl.library import INSTALL_HINT, opencl
from gpu.errors import DeviceError
from gpu.runtime.device import Device
from layouts import ArgumentTypeError

_opened: dict[Any, Device] = {}
_lock = threading.RLock()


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
    return sorted(found, key=lambda device: (not device.type & cl.device_type.GPU, bool(device.host_unified_memory)))


def open_device(choice: Any = None) -> Device:
    """A device by "gpu", "cpu", a part of its name, a `pyopencl.Device` or a `pyopencl.CommandQueue`.

    None means the one that PYOPENCL_CTX names, or else the best. Each device or queue is opened once.
    """
    if isinstance(choice, Device):
        return choice
    cl = opencl()
    if not (choice is None or isinstance(choice, (str, cl.Device, cl.CommandQueue))):
        raise ArgumentTypeError(f"device must be a name, a pyopencl.Device or a pyopencl.CommandQueue, not {choice!r}")
    with _lock:
        if choice not in _opened:
            if isinstance(choice, cl.CommandQueue):
                _opened[choice] = Device(choice)
            elif isinstance(choice, cl.Device):
                context = cl.Context([choice])  # Intel's driver drops a context that only a queue refers to
                device = Device(cl.CommandQueue(context))
                _opened[choice] = _opened[device.queue] = device
            else:
                _opened[choice] = _first_that_opens(_candidates(choice))
        return _opened[choice]


def _candidates(name: str | None) -> list[Any]:
    cl, devices = opencl(), list_devices()
    if not devices:
        raise DeviceError(
            f"no OpenCL device was found; {INSTALL_HINT}. PoCL also lists none when its cache folder "
            "(POCL_CACHE_DIR) cannot be written"
        )
    listed = ", ".join(device.name.strip() for device in devices)
    if name is None:
        if not os.environ.get("PYOPENCL_CTX"):
            return devices
        try:
            return list(cl.choose_devices(interactive=False))
        except (cl.Error, RuntimeError) as error:
            setting = os.environ["PYOPENCL_CTX"]
            raise DeviceError(f"PYOPENCL_CTX={setting} names no device ({error}); there are: {listed}") from None
    kind = {"gpu": cl.device_type.GPU, "cpu": cl.device_type.CPU}.get(name.lower())
    if kind is None:
        matches = [device for device in devices if name.lower() in f"{device.name} {device.platform.name}".lower()]
    else:
        matches = [device for device in devices if device.type & kind]
    if not matches:
        raise DeviceError(f"no OpenCL device matches {name!r}; there are: {listed}")
    return matches


def _first_that_opens(candidates: list[Any]) -> Device:
    refusals = []
    for candidate in candidates:
        try:
            return open_device(candidate)
        except (DeviceError, opencl().Error) as error:
            refusals.append(f"{candidate.name.strip()}: {error}")
    raise DeviceError("no usable OpenCL device. " + "; ".join(refusals))
