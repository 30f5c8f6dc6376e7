"""Builds and launches a user's OpenCL source, as it stands."""

import contextlib
import hashlib
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from gpu import DeviceError, DeviceTensor
from gpu.drivers.opencl.driver import OpenclDriver
from gpu.drivers.opencl.foreign_source import kernels_of, run_and_wait
from gpu.runtime.device import Device
from layouts import ArgumentError, ArgumentTypeError
from opspec.op import Problem


@dataclass(frozen=True)
class Run:
    """One launch. The kernel takes the inputs, the outputs, the scratch buffers, and then `arguments`."""

    global_size: int | Sequence[int]
    arguments: Sequence[Any] = ()  # NumPy scalars; an array becomes a read-only buffer
    local_size: int | Sequence[int] | None = None
    defines: Mapping[str, Any] = field(default_factory=dict)
    options: Sequence[str] = ()  # for the compiler
    scratch: Sequence[int] = ()  # sizes in bytes; the launches of a case share their first, their second...
    kernel: str | None = None  # by default, the name of the declaring function


class OpenclSource:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._built: dict[Any, Any] = {}
        try:
            self._text = path.read_text(encoding="utf-8-sig", errors="replace")
            self.files = _with_includes(path)
            digest = hashlib.sha256(b"".join(file.read_bytes() for file in self.files)).hexdigest()
            self._text += f"\n// {digest}\n"  # a driver's cache may overlook an edited header
        except OSError as error:
            raise ArgumentError(f"{path} cannot be read: {error.strerror}") from None

    def kernel(self, device: Device, run: Run, name: str) -> tuple[Any, Any]:
        """The kernel, and what tells its program from the file's others."""
        defines = {macro: int(value) if isinstance(value, bool) else value for macro, value in run.defines.items()}
        key = "".join(f"#define {macro} {value}\n" for macro, value in defines.items()), tuple(run.options)
        if (device, key) not in self._built:
            try:
                with contextlib.chdir(self.path.parent):  # drivers split their options at spaces, which a path may hold
                    text, options = f"{key[0]}#line 1\n{self._text}", ["-I", ".", *run.options]
                    self._built[device, key] = kernels_of(_driver_of(device), text, options)
            except DeviceError as error:
                raise ArgumentError(f"{self.path} does not build on {device.name}: {error}") from None
        kernels = self._built[device, key]
        if name not in kernels:
            raise ArgumentError(f"{self.path} has no kernel {name!r}; it has {', '.join(kernels) or 'none'}")
        return kernels[name], key


class OpenclPlan:
    """A mistake in the declaration raises here, and ends the campaign. What goes wrong in `run` fails one case."""

    def __init__(self, device: Device, source: OpenclSource, name: str, runs: Any, problem: Problem[Any]) -> None:
        self.device, self._runs = device, list(runs) if isinstance(runs, (list, tuple)) else [runs]
        if not self._runs or not all(isinstance(run, Run) for run in self._runs):
            raise ArgumentTypeError(f"{name} must return a Run or a list of them, not {runs!r}")
        for run in self._runs:
            _check_fields(run)
        built = [source.kernel(device, run, run.kernel or name) for run in self._runs]
        self._kernels, self.programs = [kernel for kernel, _ in built], [key for _, key in built]
        for kernel, run in zip(self._kernels, self._runs, strict=True):
            _check_arguments(kernel, run, problem)

    def run(
        self, inputs: Sequence[DeviceTensor], outputs: Sequence[DeviceTensor], allocate: Callable[[int], Any]
    ) -> None:
        operands = [tensor.buffer for tensor in (*inputs, *outputs)]
        count = max(len(run.scratch) for run in self._runs)
        scratch = [allocate(max(run.scratch[i] for run in self._runs if len(run.scratch) > i)) for i in range(count)]
        for kernel, run in zip(self._kernels, self._runs, strict=True):
            rest = [
                self.device.driver.upload(np.ascontiguousarray(a)) if isinstance(a, np.ndarray) else a
                for a in run.arguments
            ]
            try:
                arguments = [*operands, *scratch[: len(run.scratch)], *rest]
                local_size = None if run.local_size is None else _sizes(run.local_size)
                run_and_wait(_driver_of(self.device), kernel, arguments, _sizes(run.global_size), local_size)
            except DeviceError as error:
                sizes = f"global size {run.global_size} and local size {run.local_size}"
                raise DeviceError(f"{kernel.function_name} could not run with {sizes}: {error}") from None


def _driver_of(device: Device) -> OpenclDriver:
    assert isinstance(device.driver, OpenclDriver)
    return device.driver


def _with_includes(path: Path) -> list[Path]:
    files = [Path(os.path.abspath(path))]
    for file in files:
        text = file.read_bytes()
        for name in re.findall(r'#\s*include\s*["<](.+?)[">]', text.decode(errors="replace")):
            found = (Path(os.path.abspath(folder / name)) for folder in (file.parent, path.parent))
            files.extend(each for each in found if each.is_file() and each not in files)
    return files


def _sizes(sizes: Any) -> tuple[int, ...]:
    return tuple(np.atleast_1d(sizes).astype(int).tolist())


def _check_fields(run: Run) -> None:
    for name in ("arguments", "options", "scratch"):
        if isinstance(value := getattr(run, name), str) or not isinstance(value, Collection):
            raise ArgumentTypeError(f"a Run's {name} must be a list, not {value!r}")
    if not isinstance(run.defines, Mapping):
        raise ArgumentTypeError(f"a Run's defines must be a dict, not {run.defines!r}")


def _check_arguments(kernel: Any, run: Run, problem: Problem[Any]) -> None:
    counts = {"inputs": problem.inputs, "outputs": problem.outputs, "scratch": run.scratch, "arguments": run.arguments}
    if kernel.num_args != sum(map(len, counts.values())):
        given = ", ".join(f"{name}: {len(items)}" for name, items in counts.items())
        raise ArgumentError(f"{kernel.function_name} has {kernel.num_args} parameters, but is given {given}")
    for argument in run.arguments:
        if type(argument) in (int, float, bool):
            raise ArgumentTypeError(f"the argument {argument!r} has no size; wrap it as np.int32, np.float32 or so")
