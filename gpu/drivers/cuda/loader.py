"""CUDA's driver API, imported at first use."""

import importlib
from functools import cache
from typing import Any

from gpu.errors import DeviceError


@cache
def cuda() -> Any:
    try:
        api = importlib.import_module("cuda.bindings.driver")
    except ImportError:
        raise DeviceError('cuda-bindings is missing: pip install "samebits[cuda]"') from None
    try:
        (status,) = api.cuInit(0)
    except RuntimeError as error:
        raise DeviceError(f"NVIDIA's driver cannot be loaded: {error}") from None
    if status != api.CUresult.CUDA_SUCCESS:
        raise DeviceError(f"CUDA does not start: {status.name}")
    return api


def check(result: tuple[Any, ...]) -> Any:
    """The first value that a call returns behind its status."""
    if result[0] != 0:
        raise DeviceError(f"CUDA reports {result[0].name}")
    return result[1] if len(result) > 1 else None


def with_edge_data(name: str) -> Any:
    """CUDA 13 has given the second version of such a call the plain name."""
    return getattr(cuda(), f"{name}_v2", None) or getattr(cuda(), name)
