"""Checks a device's arithmetic when it is opened."""

import numpy as np

from gpu.drivers.interface import Driver
from gpu.errors import DeviceError
from gpu.runtime.launch import GROUP, Declined, Launch, Program
from gpu.runtime.programs import Programs
from layouts.dtypes import Array
from layouts.ieee import ieee_arithmetic

_SAMPLES = 8 * GROUP
_CHECKS = ("copy", "subnormals", "contraction", "fma", "divide", "sqrt", "f16 zero")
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
