"""Runs a scalar function over a tile. Kernels call these loops by address, so only those that are used get compiled."""

from collections.abc import Callable
from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from refimpl.arithmetic.intrinsics import intrinsic
from refimpl.runtime.jit import entry_point, jit

ADDRESSES = 6

_ELEMENTS = {"f": types.float32, "i": types.int64, "u": types.uint64}
_INTERLEAVED = 4  # vectors in flight; one alone would wait on its own chain of operations


@cache
def loop_address(function: Callable[..., Any], kinds: str, *constants: int, in_place: bool = False) -> int:
    """For `call_at` with a count and a tuple of ADDRESSES addresses: that of the results, then those of the arguments.

    `kinds` has a letter for the result and for each argument: f for f32, i for i64 and u for u64. The constants are
    further arguments. In place, the first address is that of the f32 results and of the first argument.
    """
    apply = _loop_over(function, [_ELEMENTS[kind] for kind in kinds], constants, in_place)

    def loop(count: int, addresses: tuple[int, ...]) -> None:
        apply(count, addresses)

    home = getattr(function, "__module__", None) or __name__
    name = "_".join(map(str, (home, function.__name__, kinds, *constants, in_place)))
    loop.__name__ = loop.__qualname__ = name  # the cache and the linker tell functions apart by name
    return entry_point(jit(loop), types.int64, types.UniTuple(types.int64, ADDRESSES), homes=(home,))


def _loop_over(function: Any, elements: list[Any], constants: tuple[int, ...], in_place: bool) -> Any:
    def definition(typing: Any, count: Any, addresses: Any) -> Any:
        callee, given = typing.resolve_value_type(function), (*elements[1:], *[types.int64] * len(constants))
        signature = typing.resolve_function_type(callee, given, {})

        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            starts = cgutils.unpack_tuple(builder, values[1])
            pairs = zip(starts[:1] * in_place + starts, elements, strict=False)
            pointers = [builder.inttoptr(start, context.get_value_type(kind).as_pointer()) for start, kind in pairs]
            with cgutils.for_range(builder, values[0]) as loop:
                target, *sources = (builder.gep(each, [loop.index]) for each in pointers)
                loaded = [*map(builder.load, sources), *map(ir.IntType(64), constants)]
                arguments = [context.cast(builder, *each) for each in zip(loaded, given, signature.args, strict=True)]
                result = context.get_function(callee, signature)(builder, arguments)
                result = context.cast(builder, result, signature.return_type, elements[0])
                builder.store(_disguised(builder, result, starts[0]) if in_place else result, target)
                latch = builder.block
            _interleave(latch.terminator)
            return context.get_dummy_value()

        return types.none(count, addresses), generate

    return intrinsic(definition)


def _disguised(builder: Any, value: Any, address: Any) -> Any:
    """The same f32. Where LLVM sees that some lanes stay as they are, it masks the store, which is slow on AMD."""
    zero = builder.trunc(builder.lshr(address, address.type(63)), ir.IntType(32))
    return builder.bitcast(builder.xor(builder.bitcast(value, zero.type), zero), value.type)


def _interleave(back_edge: Any) -> None:
    module = back_edge.module
    hint = module.add_metadata(["llvm.loop.interleave.count", ir.IntType(32)(_INTERLEAVED)])
    identity = module.add_metadata([hint])
    back_edge.set_metadata("llvm.loop", identity)
    identity.operands = (identity, hint)  # LLVM wants a loop's node to begin with itself
