"""Accepts the many kinds of array that live in host memory."""

from typing import Any

import numpy as np

from layouts.dtypes import NUMPY, Array, rounded_to_f32
from layouts.errors import ArgumentTypeError

_DLPACK_CUDA = 2


def host_array(value: Any, argument: str) -> Array:
    """A NumPy view of an array, a DLPack tensor or a list. Python floats become f32."""
    if isinstance(value, (np.ndarray, np.generic)):
        refuse_masked(value, argument)
        return np.asarray(value)
    try:
        if hasattr(value, "__dlpack__") and not hasattr(value, "with_layout"):  # our own tensors copy themselves
            return _from_dlpack(value)
        if _is_foreign_array(value):
            raise TypeError(f"it is a {type(value).__module__}.{type(value).__name__}; copy it to a NumPy array")
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise ArgumentTypeError(f"{argument} cannot be read as an array in host memory ({error})") from None
    if array.dtype.kind in "OUS":
        raise ArgumentTypeError(f"{argument} must be an array or a tensor of numbers, not {type(value).__name__}")
    refuse_masked(value, argument)
    is_python_data = isinstance(value, (list, tuple, float))
    return rounded_to_f32(array) if is_python_data and array.dtype == np.float64 else array


def refuse_masked(value: Any, argument: str) -> None:
    """NumPy's conversions drop a mask, also from the arrays inside a list."""
    if type(value) is np.ndarray:
        return
    if isinstance(value, (list, tuple)) and not set(map(type, value)) <= {int, float}:
        for item in value:
            refuse_masked(item, argument)
    elif isinstance(value, np.ndarray) and np.ma.is_masked(value):
        raise ArgumentTypeError(f"{argument} has masked elements, which no op leaves out; pass its .filled(value)")


def _is_foreign_array(value: Any) -> bool:
    """NumPy would walk such an array, as on a device, element by element."""
    is_readable = isinstance(value, memoryview) or hasattr(value, "__array__") or hasattr(value, "__array_interface__")
    return hasattr(value, "shape") and not is_readable


def _from_dlpack(value: Any) -> Array:
    # Asked first, since merely making a capsule of CUDA memory can touch streams, which spoils a capture.
    if hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == _DLPACK_CUDA:
        raise ValueError("it is on a GPU; copy it to the host")
    if hasattr(value, "is_neg") and value.is_neg():  # DLPack would drop the sign
        raise ValueError("torch has yet to negate it; call resolve_neg()")
    if getattr(value, "requires_grad", False):
        value = value.detach()
    if str(getattr(value, "dtype", "")) == "torch.bfloat16":  # NumPy's DLPack reader does not know bf16
        import torch

        return np.from_dlpack(value.view(torch.int16)).view(NUMPY["bf16"])
    return np.from_dlpack(value)
