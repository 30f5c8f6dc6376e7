"""Checks of op parameters. Integer ones are in `layouts.arguments`."""

import numbers
from collections.abc import Collection
from typing import Any

import numpy as np

from layouts import ArgumentError, ArgumentTypeError, Layout
from layouts.arguments import axis_index, integers, is_sequence
from layouts.host_arrays import host_array
from layouts.tensor import BaseTensor, Tensor

_F32_OVERFLOW = 2**128 - 2**103  # the least number that rounds to infinity


def one_of(value: Any, choices: Collection[str], argument: str) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ArgumentError(f"{argument} must be one of {', '.join(choices)}, not {value!r}")
    return value


def flag(value: Any, argument: str) -> bool:
    if not isinstance(value, (int, np.bool_, np.integer)) or value not in (0, 1):
        raise ArgumentTypeError(f"{argument} must be True or False, not {value!r}")
    return bool(value)


def finite_f32(value: Any, argument: str) -> float:
    """A real number, rounded to f32."""
    # A NumPy scalar would be compared in its own dtype, in which the limit may overflow.
    number: Any = value.item() if isinstance(value, (np.generic, np.ndarray)) and value.ndim == 0 else value
    if isinstance(number, bool) or not isinstance(number, numbers.Real):
        raise ArgumentTypeError(f"{argument} must be a number, not {value!r}")
    if not abs(number) < _F32_OVERFLOW:  # type: ignore[operator]
        raise ArgumentError(f"{argument} must be finite in f32, not {value!r}")
    return float(np.float32(float(number)))


def finite_f32s(value: Any, argument: str) -> tuple[float, ...]:
    """One real number, or a sequence of them, as a tuple."""
    return tuple(finite_f32(item, argument) for item in (value if is_sequence(value) else [value]))


def distinct_axes(axes: Any, rank: int, argument: str = "axes") -> tuple[int, ...]:
    """Axes counted from the start, in the order given."""
    resolved = tuple(axis_index(axis, rank, argument) for axis in integers(axes, argument))
    if len(set(resolved)) != len(resolved):
        raise ArgumentError(f"{argument} {list(integers(axes, argument))} names an axis twice; list each once")
    return resolved


def require_dtype(layout: Layout, dtypes: Collection[str], argument: str) -> None:
    if layout.dtype not in dtypes:
        wanted = ("one of " if len(dtypes) > 1 else "") + ", ".join(dtypes)
        raise ArgumentTypeError(f"{argument} is {layout.dtype}; convert it to {wanted}")


def require_indices(indices: Any, low: int, stop: int, argument: str) -> None:
    """Checks indices in host memory. The host never waits to read those on a device, so kernels clamp them."""
    if isinstance(indices, BaseTensor) and not isinstance(indices, Tensor):
        return
    try:
        values = host_array(indices, argument)
    except ArgumentTypeError:
        return  # on a device too, or the call reports it
    if values.dtype.kind == "i" and values.size and not low <= int(values.min()) <= int(values.max()) < stop:
        wrong = values.min() if values.min() < low else values.max()
        raise ArgumentError(f"{argument} holds {wrong}, which is out of range; give {low} to {stop - 1}")
