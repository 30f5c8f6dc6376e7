"""pyopencl, imported at first use, so that `import gpu` works without it."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from gpu.errors import DeviceError

INSTALL_HINT = (
    'install your GPU vendor\'s OpenCL driver, or a CPU one with `pip install "samebits[pocl]"` '
    "or `apt install pocl-opencl-icd`; `refimpl` gives the same bits without any"
)


@cache
def opencl() -> Any:
    try:
        importlib.import_module("pyopencl.tools")
        return importlib.import_module("pyopencl")
    except ImportError as error:
        raise DeviceError(f"pyopencl is missing ({error}); run `pip install pyopencl`, and {INSTALL_HINT}") from None


@contextmanager
def translated_errors() -> Iterator[None]:
    try:
        yield
    except opencl().Error as error:
        raise DeviceError(str(error)) from None
