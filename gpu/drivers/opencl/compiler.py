"""Builds OpenCL C with exact arithmetic. Drivers and pyopencl keep the binaries on disk."""

import os
import re
import warnings
from typing import Any

from gpu.drivers.opencl.loader import opencl, translated_errors
from gpu.drivers.opencl.pocl_wheel import name_unknown_processor
from gpu.errors import DeviceError

_INEXACT_OPTIONS = re.compile(
    r"-cl-(fast-relaxed|unsafe-math|finite-math|mad-enable|no-signed|denorms-are)\S*|-ffast-math"
)


class Compiler:
    def __init__(self, device: Any, context: Any = None) -> None:
        cl = opencl()
        name_unknown_processor(device)
        with translated_errors():
            self.device, self.context = device, context or cl.Context([device])
        self._options = ["-cl-std=CL1.2", "-w"]
        if device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            self._options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        if "Oclgrind" in device.platform.name:
            # It cannot run the aliasing hints that inlining leaves behind, and unoptimised code is far slower.
            self._options += ["-Dalways_inline=noinline", "-Drestrict="]

    def from_source(self, text: str) -> Any:
        return self._built(text)

    def from_binary(self, binary: bytes) -> Any:
        return self._built([self.device], [binary])

    def binary(self, program: Any) -> bytes:
        """On NVIDIA's driver it is PTX text."""
        return bytes(program.binaries[program.devices.index(self.device)])

    def _built(self, *contents: Any) -> Any:
        cl = opencl()
        if inexact := _INEXACT_OPTIONS.search(os.environ.get("PYOPENCL_BUILD_OPTIONS", "")):
            raise DeviceError(f"PYOPENCL_BUILD_OPTIONS holds {inexact[0]}, which changes results; remove it")
        with translated_errors(), warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            return cl.Program(self.context, *contents).build(self._options, [self.device])
