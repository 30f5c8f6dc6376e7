"""`samebits devices`."""

import argparse

import gpu
from gpu.drivers.opencl.discovery import describe
from gpu.drivers.opencl.library import INSTALL_HINT
from gpu.runtime.devices import open_device
from samebits import backend
from samebits.runtime.tables import size_text, table_text


def show_devices(options: argparse.Namespace) -> None:
    try:
        found = gpu.list_devices()
    except gpu.DeviceError:
        found = []
    rows = []
    for info in found:
        try:
            status = "ok, with tensor cores" if open_device(info).traits.arch.accumulate else "ok"
        except gpu.DeviceError as error:
            status = f"refused: {error}"
        kind = "gpu" if describe(info).is_gpu else "cpu"
        rows.append((info.name.strip(), kind, info.platform.name, size_text(info.global_mem_size), status))
    header = "device", "type", "platform", "memory", "self-test"
    print(table_text(header, rows) if rows else f"no OpenCL device was found; {INSTALL_HINT}")
    chosen = backend()
    print(f"auto: {chosen.device.name if isinstance(chosen, gpu.GpuBackend) else 'the CPU reference'}")
