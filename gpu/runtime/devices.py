"""Opens the best device that passes the self-test, through the best driver that it has."""

import threading
from typing import Any

from gpu.drivers.opencl import discovery
from gpu.drivers.opencl.driver import OpenclDriver
from gpu.errors import DeviceError
from gpu.runtime.device import Device
from layouts import ArgumentTypeError

_opened: dict[Any, Device] = {}
_lock = threading.RLock()


def open_device(choice: Any = None) -> Device:
    """A device by "gpu", "cpu", a part of its name, a `pyopencl.Device` or a `pyopencl.CommandQueue`.

    None means the one that PYOPENCL_CTX names, or else the best. Each device or queue is opened once.
    """
    if isinstance(choice, Device):
        return choice
    if not (choice is None or isinstance(choice, str) or discovery.is_device(choice) or discovery.is_queue(choice)):
        raise ArgumentTypeError(f"device must be a name, a pyopencl.Device or a pyopencl.CommandQueue, not {choice!r}")
    with _lock:
        if choice not in _opened:
            if choice is None or isinstance(choice, str):
                _opened[choice] = _first_that_opens(discovery.devices_named(choice))
            else:
                driver = OpenclDriver(choice)
                _opened[choice] = _opened[driver.queue] = Device(driver)
        return _opened[choice]


def open_gpu() -> Device | None:
    """The default device if it is a GPU, and None where there is none. No other kind of device is opened.

    Raises DeviceError with the reason where there is a GPU that cannot be used.
    """
    try:
        listed = discovery.list_devices()
    except DeviceError:
        return None
    if not any(map(discovery.is_gpu, listed)):
        if reason := discovery.why_nvidia_is_unlisted():
            raise DeviceError(reason)
        return None
    gpus = [device for device in discovery.devices_named(None) if discovery.is_gpu(device)]
    return _first_that_opens(gpus) if gpus else None


def _first_that_opens(candidates: list[Any]) -> Device:
    refusals = []
    for candidate in candidates:
        try:
            return open_device(candidate)
        except DeviceError as error:
            refusals.append(f"{candidate.name.strip()}: {error}")
    raise DeviceError("no usable OpenCL device. " + "; ".join(refusals))
