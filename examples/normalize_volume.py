"""Reorders an MRI volume, then normalises and quantizes it in one op, on both backends.

python examples/normalize_volume.py VOLUME    # .npy, .npz or .nii.gz
"""

import argparse
import hashlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import gpu
import refimpl
from layouts import ArgumentError, ArgumentTypeError
from layouts.files import read_array, scalar_volume
from opspec import Affine, LeakyRelu, Ops, Quantize

POST = [Affine(1.5, 0.25), LeakyRelu(0.01), Quantize(0.05)]


def normalize(ops: Ops, volume: Any) -> Any:
    blocked = ops.reorder(volume, "b_fs_zyx_fsv16", dtype="f16")
    return ops.mvn(blocked, (2, 3, 4), post=POST, format="b_fs_zyx_fsv32")


def report(name: str, run: Callable[[], Any], wait: Callable[[], None]) -> str:
    digest = hashlib.sha256(run().raw()).hexdigest()  # the first run also builds the kernels
    started = time.perf_counter()
    run()
    wait()
    print(f"{digest[:32]}  {1e3 * (time.perf_counter() - started):8.2f} ms  {name}")
    return digest


def main() -> int:
    parser = argparse.ArgumentParser(description="Normalises a volume on both backends and compares the bytes.")
    parser.add_argument("volume", type=Path, help="a 3D volume: .npy, .npz (its first array) or .nii.gz")
    try:
        voxels = scalar_volume(read_array(parser.parse_args().volume))
        if max(float(voxels.max()), -float(voxels.min())) > float(np.finfo(np.float16).max):
            raise ArgumentError("the volume has intensities past 65504, which f16 cannot hold; scale it down")
        volume = (voxels if voxels.dtype == np.uint8 else voxels.astype(np.float32))[None, None]
        on_cpu = report("refimpl", lambda: normalize(refimpl.backend, volume), lambda: None)
        on_device = gpu.to_device(volume)
        with gpu.trace() as plans:
            on_gpu = report(gpu.backend.device.name, lambda: normalize(gpu.backend, on_device), gpu.synchronize)
    except (ArgumentError, ArgumentTypeError, gpu.DeviceError) as error:
        parser.error(str(error))
    print("variants:", ", ".join(f"{plan.problem.op.name}/{plan.variant}" for plan in plans[:2]))
    print("the same bits" if on_cpu == on_gpu else "DIFFERENT BITS")
    return int(on_cpu != on_gpu)


if __name__ == "__main__":
    raise SystemExit(main())
