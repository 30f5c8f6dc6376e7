"""Builds each program once, and makes its kernels."""

import os
import sys
import threading
from typing import Any

from gpu.arch import HOPPER
from gpu.drivers.interface import Driver, Kernel, Source
from gpu.errors import BuildError, DeviceError
from gpu.runtime.launch import Declined, Launch, Program, require
from gpu.runtime.source import source_of

_BUILDING = threading.Lock()  # NVIDIA's driver can crash when several threads build at once


def verbosity() -> int:
    """SAMEBITS_VERBOSE: 1 prints a line for each launch, and 2 each program's source as well."""
    setting = os.environ.get("SAMEBITS_VERBOSE", "0").strip() or "0"
    return int(setting) if setting.isdecimal() else 1


class Programs:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._built: dict[tuple[Program, bool], Any] = {}
        self.own_division = os.environ.get("SAMEBITS_OWN_DIVISION", "0") not in ("", "0")

    def __len__(self) -> int:
        return len(self._built)

    def kernel(self, launch: Launch) -> Kernel:
        """A new kernel with no arguments set. Raises Declined if, as built, it is past the device's limits."""
        built = self._program(launch.program)
        if "PTX" not in dict(launch.program.defines):  # NVIDIA's driver reports lower limits than its hardware has
            group, local = self._driver.resources(built, launch.kernel)
            room = self._driver.description.local_memory
            require(
                launch.group_size <= group, f"{launch.kernel} needs work-groups of {launch.group_size}, not {group}"
            )
            if local > room:
                raise Declined(f"{launch.kernel} needs {local:,} bytes of local memory, and there are {room:,}")
        groups = (launch.groups,) if isinstance(launch.groups, int) else launch.groups
        kernel = self._driver.kernel(built, launch.kernel, groups, launch.group_size)
        self._driver.declare_early_reads(kernel, launch.reads_early)
        return kernel

    def forget(self, program: Program) -> None:
        """Kernels that were made from it keep working."""
        self._built.pop((program, self.own_division), None)

    def _program(self, program: Program) -> Any:
        """Other threads keep running while one builds."""
        key = (program, self.own_division)
        built = self._built.get(key)
        if built is None:
            with _BUILDING:
                built = self._built[key] = self._built.get(key) or self._build(program)
        return built

    def _build(self, program: Program) -> Any:
        text = f"#define OWN_DIVISION {int(self.own_division)}\n{source_of(program)}"
        if verbosity() >= 2:
            print(f"samebits: building {program.file}\n{text}", file=sys.stderr)
        defines = dict(program.defines)
        ptx = int(defines.get("PTX", 0))
        source = Source(text, ptx == HOPPER.ptx, int(defines.get("RESIDENT", 0)), ptx not in (0, HOPPER.ptx))
        try:
            return self._driver.build(source)
        except DeviceError as error:
            raise BuildError(f"{program.file} does not build on {self._driver.description.name}: {error}") from None
