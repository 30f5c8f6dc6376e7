"""Builds and launches somebody else's OpenCL source as it stands, with none of our options."""

import warnings
from collections.abc import Sequence
from typing import Any

from gpu.drivers.opencl.driver import OpenclDriver
from gpu.drivers.opencl.kernel import OpenclKernel
from gpu.drivers.opencl.loader import opencl, translated_errors


def kernels_of(driver: OpenclDriver, text: str, options: Sequence[str]) -> dict[str, Any]:
    cl = opencl()
    with translated_errors(), warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
        program = cl.Program(driver.context, text).build(list(options), [driver.queue.device], cache_dir=False)
        return {kernel.function_name: kernel for kernel in program.all_kernels()}


def run_and_wait(
    driver: OpenclDriver, kernel: Any, arguments: Sequence[Any], items: tuple[int, ...], group: tuple[int, ...] | None
) -> None:
    with translated_errors():
        for position, argument in enumerate(arguments):
            kernel.set_arg(position, argument)
    OpenclKernel(driver.queue, kernel, items, group, skips_event=False).enqueue()
    driver.finish()
