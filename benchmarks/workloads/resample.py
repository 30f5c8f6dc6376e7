"""Upsampling of class maps and of a U-Net's activation, and the shrinking of video frames for a classifier."""

from functools import partial
from typing import Any

import numpy as np
from torch.nn import functional

import refimpl
from benchmarks.workload import Contest, Machine, Workload, random_array, resident


def _contest(machine: Machine, values: Any, format: str, peer: Any, compiled: bool = True, **options: Any) -> Contest:
    x, batch = refimpl.reorder(values, format), len(values)
    last = refimpl.resample(x.view(0, batch - 1, batch), **options).raw().view(np.uint8)  # the sample to check
    return Contest(
        lambda ops: partial(ops.resample, resident(ops, x), **options),
        machine.peers(peer, machine.peer_tensor(values), compiled=compiled),
        moved_bytes=x.layout.nbytes + batch * last.size,
        operand_bytes=x.layout.nbytes,
        is_right=lambda result: np.array_equal(result.raw().view(np.uint8)[-last.size :], last),
    )


def _nearest(format: str, machine: Machine) -> Contest:
    values = random_array((16, 19, 256, 256), "u8")
    return _contest(machine, values, format, lambda x: functional.interpolate(x, scale_factor=2), scales=(2, 2))


def _linear(machine: Machine) -> Contest:
    def peer(x: Any) -> Any:
        return functional.interpolate(x, scale_factor=2, mode="trilinear")

    values = random_array((2 if machine.is_gpu else 1, 32 if machine.is_gpu else 16, 64, 64, 64), "f16")
    return _contest(machine, values, "bfzyx", peer, scales=(2, 2, 2), mode="linear_onnx")


def _pillow(machine: Machine) -> Contest:
    def peer(x: Any) -> Any:
        return functional.interpolate(x, size=(224, 224), mode="bicubic", antialias=True)

    # On the CPU, PyTorch has no antialiasing for f16.
    values = random_array((32 if machine.is_gpu else 4, 3, 1080, 1920), "f16" if machine.is_gpu else "f32")
    return _contest(machine, values, "bfyx", peer, compiled=False, sizes=(224, 224), mode="bicubic_pillow")


WORKLOADS = [
    Workload("S1", "nearest x2, u8, plain", partial(_nearest, "bfyx"), over_floor=1.25, calls=32, seconds=15),
    Workload(
        "S1-fsv16", "nearest x2, u8, fsv16", partial(_nearest, "b_fs_yx_fsv16"), over_floor=1.25, calls=32, seconds=15
    ),
    Workload("S2", "linear_onnx x2, f16 volumes", _linear, speedup=3.5, seconds=25),
    Workload("S3", "bicubic_pillow, f16 1080p frames to 224 x 224", _pillow, speedup=5, seconds=20),
]
