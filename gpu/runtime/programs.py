"""Builds each program once. Drivers and pyopencl keep the binaries on disk."""

import os
import re
import sys
import threading
import warnings
from typing import Any

from gpu.drivers.opencl.library import opencl
from gpu.errors import DeviceError
from gpu.runtime.launch import Program
from gpu.runtime.source import source_of

_BUILDING = threading.Lock()  # NVIDIA's driver can crash when several threads build at once

_SM_90A_MARK = b"//sm_90a "  # see vendor.h
_PTX_TARGET = re.compile(rb"^\.target sm_90\b", re.MULTILINE)
_PTX_GROUP_SIZE = re.compile(rb"^\.(reqntid|maxntid) .*\n(?!\.(reqntid|maxntid))", re.MULTILINE)
_INEXACT_OPTIONS = re.compile(
    r"-cl-(fast-relaxed|unsafe-math|finite-math|mad-enable|no-signed|denorms-are)\S*|-ffast-math"
)


def verbosity() -> int:
    """SAMEBITS_VERBOSE: 1 prints a line for each launch, and 2 each program's source as well."""
    setting = os.environ.get("SAMEBITS_VERBOSE", "0").strip() or "0"
    return int(setting) if setting.isdecimal() else 1


def for_sm_90a(ptx: bytes, resident: str | None) -> bytes:
    """`resident`, a program's macro RESIDENT, limits registers so that this many work-groups share a multiprocessor."""
    ptx = _PTX_TARGET.sub(b".target sm_90a", ptx).replace(_SM_90A_MARK, b"")
    return _PTX_GROUP_SIZE.sub(rb"\g<0>.minnctapersm %d\n" % int(resident), ptx) if resident else ptx


class Programs:
    def __init__(self, context: Any, device: Any) -> None:
        self._context, self._device = context, device
        self._built: dict[tuple[Program, bool], Any] = {}
        self._options = ["-cl-std=CL1.2", "-w"]
        if device.single_fp_config & opencl().device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            self._options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        if "Oclgrind" in device.platform.name:
            # It cannot run the aliasing hints that inlining leaves behind, and unoptimised code is far slower.
            self._options += ["-Dalways_inline=noinline", "-Drestrict="]
        self.own_division = os.environ.get("SAMEBITS_OWN_DIVISION", "0") not in ("", "0")

    def __len__(self) -> int:
        return len(self._built)

    def kernel(self, program: Program, name: str) -> Any:
        """A new kernel object, with arguments of its own. Other threads keep running while a program builds."""
        key = (program, self.own_division)
        built = self._built.get(key)
        if built is None:
            with _BUILDING:
                built = self._built[key] = self._built.get(key) or self._build(program)
        return opencl().Kernel(built, name)

    def forget(self, program: Program) -> None:
        """Kernels that were made from it keep working."""
        self._built.pop((program, self.own_division), None)

    def _build(self, program: Program) -> Any:
        cl = opencl()
        if inexact := _INEXACT_OPTIONS.search(os.environ.get("PYOPENCL_BUILD_OPTIONS", "")):
            raise DeviceError(f"PYOPENCL_BUILD_OPTIONS holds {inexact[0]}, which changes results; remove it")
        source = f"#define OWN_DIVISION {int(self.own_division)}\n{source_of(program)}"
        if verbosity() >= 2:
            print(f"samebits: building {program.file}\n{source}", file=sys.stderr)
        try:
            with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
                built = self._compile(source)
                defines = dict(program.defines)
                return self._with_wgmma(built, source, defines.get("RESIDENT")) if defines.get("PTX") == "90" else built
        except cl.Error as error:
            raise DeviceError(f"{program.file} does not build on {self._device.name.strip()}: {error}") from None

    def _compile(self, source: str) -> Any:
        return opencl().Program(self._context, source).build(self._options, [self._device])

    def _with_wgmma(self, built: Any, source: str, resident: str | None) -> Any:
        """NVIDIA's binary is PTX text. Instructions that its target lacks stand there as comments, and are let in."""
        cl = opencl()
        text = bytes(built.binaries[built.devices.index(self._device)])
        is_ptx = _PTX_TARGET.search(text)
        if is_ptx and _SM_90A_MARK not in text:
            return built
        reason = "the binary is not PTX for sm_90"
        if is_ptx:
            text = for_sm_90a(text, resident)
            try:
                return cl.Program(self._context, [self._device], [text]).build(self._options, [self._device])
            except cl.Error as error:
                reason = str(error)
        if verbosity():
            print(f"samebits: using mma.sync in place of wgmma: {reason}", file=sys.stderr)
        return self._compile(f"#define WGMMA 0\n{source}")
