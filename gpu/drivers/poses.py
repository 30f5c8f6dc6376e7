"""SAMEBITS_POSE: a device keeps to the instructions and the local memory of another kind, and so gets its kernels."""

import os
from typing import TYPE_CHECKING, Any

from gpu.arch import PORTABLE
from gpu.errors import DeviceError

if TYPE_CHECKING:
    from gpu.drivers.interface import Description

POSES = {"portable": PORTABLE}

_PORTABLE_LIMITS = {"local_memory": 32 * 1024, "max_group": 256, "argument_bytes": 1024}


def posed(device: "Description") -> "Description":
    """The device as the setting makes it appear. Raises DeviceError for a pose that it cannot take."""
    if not (pose := os.environ.get("SAMEBITS_POSE", "").strip().lower()):
        return device
    if pose not in POSES:
        raise DeviceError(f"SAMEBITS_POSE is {pose!r}; use one of {', '.join(POSES)}, or leave it unset")
    limits: dict[str, Any] = {field: min(limit, getattr(device, field)) for field, limit in _PORTABLE_LIMITS.items()}
    return device._replace(arch=POSES[pose], pose=pose, **limits)
