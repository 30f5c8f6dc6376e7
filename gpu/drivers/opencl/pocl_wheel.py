"""PoCL's wheel on processors that are newer than its LLVM, such as AMD's Zen 5.

LLVM calls such a processor "generic", and clang refuses that name, so no program builds. PoCL 3.0 has no setting for
the name, and there is no later wheel, so the name is corrected in PoCL's record of the device.
"""

import ctypes
from typing import Any

# The offset holds for this one binary.
WHEEL_VERSION = "OpenCL 3.0 PoCL 3.0-rc2  Linux, Release, RELOC, LLVM 14.0.6, SLEEF, DISTRO, POCL_DEBUG"
_UNKNOWN_PROCESSOR = "x86_64-unknown-linux-gnu-generic"
LLVM_CPU_OFFSET = 640  # of `llvm_cpu` in `struct _cl_device_id`


def name_unknown_processor(device: Any) -> None:
    """Does nothing on any other driver or processor."""
    if device.platform.version != WHEEL_VERSION or not device.version.endswith(_UNKNOWN_PROCESSOR):
        return
    from llvmlite.binding import get_host_cpu_features

    features = get_host_cpu_features()
    is_haswell_or_later = all(features.get(each) for each in ("avx2", "bmi2", "f16c", "fma"))
    address = ctypes.c_size_t.from_address(device.int_ptr + LLVM_CPU_OFFSET).value
    name = (ctypes.c_char * len(b"generic\0")).from_address(address)
    name.value = b"haswell" if is_haswell_or_later else b"x86-64"
