"""Runs a scalar function over a tile. Kernels call these loops by address, so they need no list of the functions."""

from functools import cache

from numba import types

from layouts.dtypes import Array
from opspec.scalar_functions import SCALAR_FUNCTIONS
from refimpl.arithmetic import scalar_functions
from refimpl.runtime.jit import entry_point, jit

_compiled: list[object] = []  # an address is valid only while its function lives


@cache
def loop_address(name: str) -> int:
    """For `call_at` with (values, seconds, count), which works in place. `seconds` holds any second arguments."""
    function = getattr(scalar_functions, name)

    def unary(values: Array, seconds: Array, count: int) -> None:
        for i in range(count):
            values[i] = function(values[i])

    def binary(values: Array, seconds: Array, count: int) -> None:
        for i in range(count):
            values[i] = function(values[i], seconds[i])

    loop = unary if SCALAR_FUNCTIONS[name].arity == 1 else binary
    loop.__name__ = loop.__qualname__ = f"{name}_loop"  # the cache and the linker tell functions apart by name
    _compiled.append(compiled := jit(loop))
    return entry_point(compiled, types.float32[::1], types.float32[::1], types.int64)
