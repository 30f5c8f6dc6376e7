"""Calls a kernel again with the arguments that it had before, as a model does, whose buffers stay where they are.

Numba takes some 50 us to type and unpack a kernel's nested tuples, which is as long as a small layer runs.
"""

import threading
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from refimpl.arithmetic.intrinsics import call_at, intrinsic, pointer
from refimpl.runtime.jit import jit

_RECORD_WORDS = 512
_ENTRY = (types.int64,) * 3  # a record's address, and a range


class BoundKernel(threading.local):
    """Each thread keeps a record: the address of an entry to the kernel, and its arguments in their compiled form."""

    def __init__(self, kernel: Callable[..., None]) -> None:
        self._write, self._record = _writer(kernel), np.empty(_RECORD_WORDS, np.int64)
        self._address = self._record.ctypes.data
        self._key: Hashable = None

    def run(self, key: Hashable, arguments: Callable[[], tuple[Any, ...]], start: int, stop: int) -> None:
        """`kernel(*arguments(), start, stop)`, where equal keys stand for equal arguments.

        A record keeps no array alive. So each must outlive this object, or have its address and shape in the key.
        """
        if key != self._key:
            self._key = None
            self._write(self._address, arguments())
            self._key = key
        _run(self._address, start, stop)


@jit
def _run(record: int, start: int, stop: int) -> None:
    call_at(pointer(record, np.int64)[0], (record, start, stop))


@cache
def _writer(kernel: Any) -> Callable[[int, tuple[Any, ...]], None]:
    write_record = _record_of(kernel)

    def write(record: int, arguments: tuple[Any, ...]) -> None:
        write_record(record, arguments)

    write.__name__ = write.__qualname__ = f"{kernel.__module__}_{kernel.__name__}"  # for the cache and the linker
    return jit(write, kernel.__module__)


def _record_of(kernel: Any) -> Any:
    def definition(typing: Any, record: Any, arguments: Any) -> Any:
        callee = typing.resolve_value_type(kernel)
        signature = typing.resolve_function_type(callee, (*arguments, *_ENTRY[1:]), {})

        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            layout = ir.LiteralStructType([ir.IntType(64), values[1].type])
            if context.get_abi_sizeof(layout) > 8 * _RECORD_WORDS:
                raise ValueError(f"the arguments of {kernel.__name__} do not fit in a record")
            entry = ir.Function(builder.module, context.call_conv.get_function_type(types.none, _ENTRY), "entry")
            entry.linkage, inside = "internal", ir.IRBuilder(entry.append_basic_block())
            address, *bounds = context.call_conv.get_arguments(entry)
            stored = inside.extract_value(inside.load(inside.inttoptr(address, layout.as_pointer())), 1)
            context.get_function(callee, signature)(inside, [*cgutils.unpack_tuple(inside, stored), *bounds])
            context.call_conv.return_native_none(inside)

            contents = cgutils.pack_struct(builder, [builder.ptrtoint(entry, ir.IntType(64)), values[1]])
            builder.store(contents, builder.inttoptr(values[0], layout.as_pointer()))
            return context.get_dummy_value()

        return types.none(types.int64, arguments), generate

    return intrinsic(definition)
