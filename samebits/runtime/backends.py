"""Chooses between the two backends."""

import warnings

import gpu
from gpu.runtime.devices import open_gpu
from opspec import Ops
from opspec.checks import one_of


def backend(name: str | Ops = "auto") -> Ops:
    """The ops of "cpu" (the reference), of "gpu" (the best device), or "auto": a usable GPU, else "cpu"."""
    if isinstance(name, Ops):
        return name
    if one_of(name, ("auto", "cpu", "gpu"), "backend") == "gpu" or (name == "auto" and _has_usable_gpu()):
        _ = gpu.backend.device  # a device that cannot be opened fails here, and not at the first call
        return gpu.backend
    import refimpl

    return refimpl.backend


def _has_usable_gpu() -> bool:
    try:
        return open_gpu() is not None
    except gpu.DeviceError as reason:
        warnings.warn(f"samebits runs on the CPU, and not on the GPU: {reason}", RuntimeWarning, stacklevel=3)
        return False
