"""SAMEBITS_POSE: a device keeps to the instructions and the local memory of another kind, and so gets its kernels."""

import os
from typing import TYPE_CHECKING, Any

from gpu.arch import GENERATIONS, HOPPER, PORTABLE, Architecture
from gpu.errors import DeviceError

if TYPE_CHECKING:
    from gpu.drivers.interface import Description

POSES = {"portable": PORTABLE} | {f"sm_{capability}": arch for capability, arch in GENERATIONS.items()}

_PORTABLE_LIMITS = {"local_memory": 32 * 1024, "max_group": 256, "argument_bytes": 1024}


def posed(device: "Description") -> "Description":
    """The device as the setting makes it appear. Raises DeviceError for a pose that it cannot take."""
    if not (pose := os.environ.get("SAMEBITS_POSE", "").strip().lower()):
        return device
    if pose not in POSES:
        raise DeviceError(f"SAMEBITS_POSE is {pose!r}; use one of {', '.join(POSES)}, or leave it unset")
    arch = POSES[pose]
    if arch is PORTABLE:
        limits: dict[str, Any] = {
            field: min(limit, getattr(device, field)) for field, limit in _PORTABLE_LIMITS.items()
        }
        return device._replace(arch=arch, pose=pose, **limits)
    if not _can_stand_in(device.arch, arch):
        raise DeviceError(f"SAMEBITS_POSE is {pose!r}, but the device lacks that one's instructions or local memory")
    return device._replace(arch=arch, pose=pose)


def _can_stand_in(own: Architecture, other: Architecture) -> bool:
    """Our kernels take no instruction from Blackwell that Hopper lacks."""
    has_instructions = own.features >= other.features and own.ptx >= min(other.ptx, HOPPER.ptx)
    return has_instructions and (own.local_memory or 0) >= (other.local_memory or 0)
