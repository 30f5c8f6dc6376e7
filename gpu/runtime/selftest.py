"""Checks a device's arithmetic when it is opened."""

from typing import Any

import numpy as np

from gpu.drivers.opencl.library import opencl
from gpu.errors import DeviceError
from gpu.runtime.launch import GROUP, Program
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


def self_test(queue: Any, programs: Programs) -> None:
    """Raises DeviceError with the reason. Switches to our own divide and square root where the device's are inexact."""
    if not queue.device.endian_little or queue.device.address_bits < 64:
        raise DeviceError("it is not a 64-bit little-endian device")
    failed = _failed_checks(queue, programs)
    if failed and set(failed) <= {"divide", "sqrt"}:
        programs.own_division = True
        failed = _failed_checks(queue, programs)
    if failed:
        raise DeviceError(f"the self-test failed: {_FAULTS[failed[0]]}")


def _failed_checks(queue: Any, programs: Programs) -> list[str]:
    cl = opencl()
    with ieee_arithmetic():
        operands, expected = _samples()
    results = np.zeros_like(expected)
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    buffers = [cl.Buffer(queue.context, flags, hostbuf=array) for array in (operands, results)]
    kernel = programs.kernel(Program.of("selftest.cl", {}), "self_test")
    for number, buffer in enumerate(buffers):
        kernel.set_arg(number, buffer)
    cl.enqueue_nd_range_kernel(queue, kernel, (_SAMPLES,), (min(GROUP, queue.device.max_work_group_size),))
    cl.enqueue_copy(queue, results, buffers[1])
    wrong = (results.view(np.uint32) != expected.view(np.uint32)).any(axis=0)
    return [check for check, is_wrong in zip(_CHECKS, wrong, strict=True) if is_wrong]


def _samples() -> tuple[Array, Array]:
    a, b = np.random.RandomState(0).uniform(0.5, 8, (2, _SAMPLES)).astype(np.float32)
    tiny, product = a * np.float32(2.0**-135), a * b
    residue = (a.astype(np.float64) * b - product).astype(np.float32)
    expected = [a, tiny * b, np.zeros_like(a), residue, a / b, np.sqrt(a), np.full_like(a, -0.0)]
    return np.stack([a, b, tiny, -product], axis=1), np.stack(expected, axis=1)
