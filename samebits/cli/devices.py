"""`samebits devices`."""

import argparse
import warnings

import gpu
from gpu.arch import Feature
from gpu.drivers.opencl.discovery import describe, devices_named, why_nvidia_is_unlisted
from gpu.runtime.device import Device
from gpu.runtime.devices import open_device, why_not_cuda
from samebits import backend
from samebits.runtime.tables import size_text, table_text


def show_devices(options: argparse.Namespace) -> None:
    try:
        found, notes = gpu.list_devices() or devices_named(None), list(filter(None, [why_nvidia_is_unlisted()]))
    except gpu.DeviceError as error:
        found, notes = [], [str(error)]
    rows = []
    for listed in found:
        about = describe(listed)
        try:
            with warnings.catch_warnings(action="ignore"):  # the notes have the reasons
                device = open_device(listed)
                device.traits = device.trust.probed_traits(is_afresh=True)
            driver, status = device.driver.name, _status(device)
            notes += _losses(device)
            notes += [f"{about.name} does not use CUDA: {why_not_cuda[device]}"] if device in why_not_cuda else []
        except gpu.DeviceError as error:
            driver, status = "", f"refused: {error}"
        rows.append(
            (about.name, "gpu" if about.is_gpu else "cpu", about.platform, size_text(about.memory), driver, status)
        )
    header = "device", "type", "platform", "memory", "driver", "self-test"
    print(*[table_text(header, rows)] * bool(rows), *notes, sep="\n")
    with warnings.catch_warnings(action="ignore"):  # the table has the reason
        chosen = backend()
    print(f"auto: {chosen.device.name if isinstance(chosen, gpu.GpuBackend) else 'the CPU reference'}")


def _status(device: Device) -> str:
    arch, pose = device.traits.arch, device.driver.description.pose
    status = "ok, with the dot product of bytes" if device.traits.dot_product else "ok"
    if Feature.MMA in arch.features:
        status = "ok, with tensor cores" if arch.accumulate else "ok, with tensor cores for INT8"
    return f"{status}, posing as {pose}" if pose else status


def _losses(device: Device) -> list[str]:
    probes, failures = device.trust.verdicts.items(), device.trust.failures().items()
    return [
        *(f"{device.name} does not use {probe}: {fault}" for probe, fault in probes if fault),
        *(f"{device.name} has had to pass over {variant}: {reason}" for variant, reason in failures),
    ]
