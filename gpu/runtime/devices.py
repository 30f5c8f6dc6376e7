"""Opens the best device that passes the self-test, through the best driver that it has."""

import os
import threading
from collections.abc import Callable
from typing import Any

from gpu.drivers.cuda.discovery import cuda_driver_for, opencl_twin
from gpu.drivers.interface import Driver
from gpu.drivers.opencl import discovery
from gpu.drivers.opencl.driver import OpenclDriver
from gpu.errors import DeviceError
from gpu.runtime.device import Device
from layouts import ArgumentTypeError

_DRIVERS = ("cuda", "opencl")

_opened: dict[Any, Device] = {}
_lock = threading.RLock()
why_not_cuda: dict[Device, str] = {}  # for each NVIDIA GPU that was left to OpenCL


def open_device(choice: Any = None) -> Device:
    """A device by "gpu", "cpu", a part of its name, a `pyopencl.Device` or a `pyopencl.CommandQueue`.

    None means the one that PYOPENCL_CTX names, or else the best. A name may start with its driver, as in "opencl:gpu",
    and "cuda:1" is CUDA's second GPU. Each device or queue is opened once.
    """
    if isinstance(choice, Device):
        return choice
    if choice is None or isinstance(choice, str):
        return _once(choice, lambda: _open_by_name(choice))
    if discovery.is_queue(choice):
        return _once(choice, lambda: Device(OpenclDriver(choice)))
    if discovery.is_device(choice):
        return _open(choice, _driver_setting())
    raise ArgumentTypeError(f"device must be a name, a pyopencl.Device or a pyopencl.CommandQueue, not {choice!r}")


def open_for_cuda_array(ordinal: int) -> Device:
    if (device := _opened.get(ordinal)) is not None:
        return device
    if _driver_setting() == "opencl":
        raise DeviceError("CUDA arrays need the CUDA driver, which SAMEBITS_DRIVER=opencl turns off")
    return _once(ordinal, lambda: open_device(f"cuda:{ordinal}"))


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
    return _first_that_opens(gpus, _driver_setting()) if gpus else None


def full_name(device: Device) -> str:
    """Opens a device of this kind, through this driver, in any process."""
    return f"{device.driver.name.lower()}:{device.name} {device.driver.description.platform}"


def names_matching(name: str | None) -> list[str]:
    """A name for each kind of device that `open_device` could choose by this one, best first. None is opened."""
    driver, colon, rest = (name or "").lower().partition(":")
    if not colon or driver not in _DRIVERS:
        driver, colon, rest = "", "", name or ""
    if driver == "cuda" and rest.isdecimal():
        return [f"cuda:{rest}"]
    listed = discovery.devices_named(rest or None)
    return list(dict.fromkeys(f"{driver}{colon}{each.name.strip()} {each.platform.name}" for each in listed))


def _driver_setting() -> str | None:
    setting = os.environ.get("SAMEBITS_DRIVER", "").strip().lower()
    if setting and setting not in _DRIVERS:
        raise DeviceError(f"SAMEBITS_DRIVER is {setting!r}; use {' or '.join(_DRIVERS)}, or leave it unset")
    return setting or None


def _open_by_name(name: str | None) -> Device:
    driver, colon, rest = (name or "").lower().partition(":")
    if not colon or driver not in _DRIVERS:
        return _first_that_opens(discovery.devices_named(name), _driver_setting())
    if driver == "cuda" and rest.isdecimal():
        return _open(opencl_twin(int(rest)), driver)
    return _first_that_opens(discovery.devices_named(rest or None), driver)


def _first_that_opens(candidates: list[Any], driver: str | None) -> Device:
    refusals = []
    for candidate in candidates:
        try:
            return _open(candidate, driver)
        except DeviceError as error:
            refusals.append(f"{candidate.name.strip()}: {error}")
    raise DeviceError("no usable device. " + "; ".join(refusals))


def _open(listed: Any, driver: str | None) -> Device:
    """With no driver named, an NVIDIA GPU gets CUDA if that passes the self-test."""
    if driver == "cuda":
        return _through(cuda_driver_for, listed)
    if driver == "opencl" or not discovery.is_nvidia(listed):
        return _through(OpenclDriver, listed)
    return _once(listed, lambda: _cuda_or_else_opencl(listed))


def _cuda_or_else_opencl(listed: Any) -> Device:
    try:
        return _through(cuda_driver_for, listed)
    except Exception as reason:  # an unsuitable version of cuda-bindings raises errors of any kind
        device = _through(OpenclDriver, listed)
        why_not_cuda[device] = str(reason)
        return device


def _through(make_driver: Callable[[Any], Driver], listed: Any) -> Device:
    device = _once((make_driver, listed), lambda: Device(make_driver(listed)))
    if isinstance(device.driver, OpenclDriver):
        _opened[device.driver.queue] = device
    return device


def _once(key: Any, make: Callable[[], Device]) -> Device:
    with _lock:
        if key not in _opened:
            _opened[key] = make()
        return _opened[key]
