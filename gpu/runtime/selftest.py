"""Checks a device's arithmetic when it is opened, and under CUDA its launches too."""

import numpy as np

from gpu.arch import HOPPER
from gpu.drivers.cuda.driver import CudaDriver
from gpu.drivers.interface import Driver
from gpu.errors import DeviceError
from gpu.runtime.launch import GROUP, Declined, Launch, Program
from gpu.runtime.programs import Programs
from layouts.dtypes import Array
from layouts.ieee import ieee_arithmetic

_SAMPLES = 8 * GROUP
_CHECKS = ("copy", "subnormals", "contraction", "fma", "divide", "sqrt", "f16 zero")
_RUNS = ("a grid of two dimensions", "a CUDA graph", "a CUDA graph with changed arguments")
_FAULTS = {
    "copy": "a kernel ran but wrote nothing; PoCL needs `ld` and gcc's libraries (apt install gcc)",
    "subnormals": "it flushes f32 subnormals to zero, so it cannot give exact results",
    "contraction": "its compiler fuses a * b + c although told not to",
    "fma": "its fma is not fused",
    "divide": "its division is not correctly rounded, even with the stand-in",
    "sqrt": "its square root is not correctly rounded, even with the stand-in",
    "f16 zero": "its compiler loses the sign of a product of -0 that is stored as f16",
}


def self_test(driver: Driver, programs: Programs) -> None:
    """Raises DeviceError with the reason. Switches to our own divide and square root where the device's are inexact."""
    failed = _failed_checks(driver, programs)
    if failed and set(failed) <= {"divide", "sqrt"}:
        programs.own_division = True
        failed = _failed_checks(driver, programs)
    if failed:
        raise DeviceError(f"the self-test failed: {_FAULTS[failed[0]]}")
    if isinstance(driver, CudaDriver):
        _check_launches(driver, programs)
    driver.pool.free_held()


def run_checks(driver: Driver, programs: Programs, operands: Array) -> Array:
    """A row of results for each row of operands, of which there must be a multiple of GROUP."""
    results = np.zeros((len(operands), len(_CHECKS)), np.float32)
    group = min(GROUP // 4, driver.description.max_group)
    try:
        kernel = programs.kernel(Launch(Program.of("selftest.cl", {}), "self_test", len(operands) // group, (), group))
    except Declined as reason:
        raise DeviceError(str(reason)) from None
    buffers = [driver.upload(array) for array in (operands, results)]
    for number, buffer in enumerate(buffers):
        kernel.set_arg(number, buffer)
    driver.submit([kernel])
    return driver.download(buffers[1], results.nbytes).view(np.float32).reshape(results.shape)


def _check_launches(driver: Driver, programs: Programs) -> None:
    """What CUDA does in its own way: a grid of two dimensions, a large tile, and a graph that gets new buffers."""
    arch, (columns, rows), items, factor = driver.description.arch, (3, 5), 32, np.uint32(7)
    is_large = arch is HOPPER  # with an older CUDA, it is better off under OpenCL than with small tiles
    defines = {"TILE_WORDS": (arch.local_memory or 0) // 8, "PTX": arch.ptx} if is_large else {"TILE_WORDS": items}
    launch = Launch(Program.of("selftest.cl", defines), "launch_test", (columns, rows), (), items)
    values = np.random.RandomState(0).randint(1 << 20, size=(len(_RUNS), rows * columns, items)).astype(np.uint32)
    first, second = kernels = [programs.kernel(launch) for _ in range(2)]
    inputs = [driver.upload(each) for each in values]
    between, *outputs = (driver.upload(np.zeros_like(values[0])) for _ in range(1 + len(_RUNS)))
    for kernel in kernels:
        for position, argument in enumerate((between, between, factor, np.uint32(values[0].size))):
            kernel.set_arg(position, argument)
    replay = driver.replay(kernels)
    for source, target in zip(inputs, outputs, strict=True):
        first.set_arg(0, source)
        second.set_arg(1, target)
        replay(kernels)
    marks = rows * np.arange(rows * columns, dtype=np.uint32)[:, None]
    for run, expected, buffer in zip(_RUNS, (values * factor + marks) * factor + marks, outputs, strict=True):
        if driver.download(buffer, expected.nbytes).tobytes() != expected.tobytes():
            raise DeviceError(f"the self-test failed: {run} gives wrong results")


def _failed_checks(driver: Driver, programs: Programs) -> list[str]:
    with ieee_arithmetic():
        operands, expected = _samples()
    results = run_checks(driver, programs, operands)
    wrong = (results.view(np.uint32) != expected.view(np.uint32)).any(axis=0)
    return [check for check, is_wrong in zip(_CHECKS, wrong, strict=True) if is_wrong]


def _samples() -> tuple[Array, Array]:
    a, b = np.random.RandomState(0).uniform(0.5, 8, (2, _SAMPLES)).astype(np.float32)
    tiny, product = a * np.float32(2.0**-135), a * b
    residue = (a.astype(np.float64) * b - product).astype(np.float32)
    expected = [a, tiny * b, np.zeros_like(a), residue, a / b, np.sqrt(a), np.full_like(a, -0.0)]
    return np.stack([a, b, tiny, -product], axis=1), np.stack(expected, axis=1)
