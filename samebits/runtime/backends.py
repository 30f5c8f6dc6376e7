"""Chooses between the two backends."""

import gpu
from opspec import Ops
from opspec.checks import one_of


def backend(name: str | Ops = "auto") -> Ops:
    """The ops of "cpu" (the reference), of "gpu" (the best OpenCL device), or "auto": a usable GPU, else "cpu"."""
    if isinstance(name, Ops):
        return name
    if one_of(name, ("auto", "cpu", "gpu"), "backend") != "cpu":
        try:
            if gpu.backend.device.traits.is_gpu or name == "gpu":
                return gpu.backend
        except gpu.DeviceError:
            if name == "gpu":
                raise
    import refimpl

    return refimpl.backend
