"""Single machine operations that Numba does not offer."""

from collections.abc import Callable
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.registry import cpu_target


def _has_half_conversions() -> bool:
    triple, _, features = cpu_target.target_context.codegen().magic_tuple()
    return triple.startswith(("aarch64", "arm64")) or "+f16c" in features.split(",")


HAS_HALF_CONVERSIONS = _has_half_conversions()


def intrinsic(definition: Callable[..., Any]) -> Any:
    """Numba's decorator, with a type that lets callers leave out the typing context."""
    return extending.intrinsic(definition)


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c in f32 with one rounding. Other argument types do not compile, so nothing widens unseen."""
    if not a == b == c == types.float32:
        return None
    return types.float32(a, b, c), lambda _, builder, __, arguments: builder.fma(*arguments)


@intrinsic
def polynomial(_: Any, coefficients: Any, x: Any) -> Any:
    """Horner's rule in f32, with fma. The tuple starts at the highest degree."""
    if {*coefficients, x} != {types.float32}:
        return None

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return reduce(lambda value, c: builder.fma(value, values[1], c), cgutils.unpack_tuple(builder, values[0]))

    return types.float32(coefficients, x), generate


@intrinsic
def pointer(_: Any, address: Any, element: Any) -> Any:
    """An address as a pointer to a NumPy scalar type, or to a value's. It has no negative indices to test for."""
    result = types.CPointer(getattr(element, "instance_type", element))

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(result))

    return result(types.int64, element), generate


@intrinsic
def address_of(_: Any, array: Any) -> Any:
    """As an i64. `array.ctypes.data` is unsigned, so its sum with an i64 would be a float."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.ptrtoint(context.make_array(array)(context, builder, arguments[0]).data, ir.IntType(64))

    return types.int64(array), generate


@intrinsic
def call_at(_: Any, address: Any, arguments: Any) -> Any:
    """Calls the function from `refimpl.runtime.jit.entry_point` with a tuple of arguments. It must return nothing."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        function_type = context.call_conv.get_function_type(types.none, arguments.types)
        function = builder.inttoptr(values[0], function_type.as_pointer())
        unpacked = cgutils.unpack_tuple(builder, values[1])
        context.call_conv.call_function(builder, function, types.none, arguments.types, unpacked)
        return context.get_dummy_value()

    return types.none(types.int64, arguments), generate


@intrinsic
def bits_of(_: Any, value: Any) -> Any:
    """An f32's bits as u32."""
    return types.uint32(types.float32), lambda _, builder, __, arguments: builder.bitcast(arguments[0], ir.IntType(32))


@intrinsic
def float_of(_: Any, bits: Any) -> Any:
    """The f32 that has an integer's low 32 bits."""
    return types.float32(types.uint32), lambda _, builder, __, arguments: builder.bitcast(arguments[0], ir.FloatType())


@intrinsic
def widen_half(_: Any, bits: Any) -> Any:
    """Needs HAS_HALF_CONVERSIONS."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.fpext(builder.bitcast(arguments[0], ir.HalfType()), ir.FloatType())

    return types.float32(types.uint16), generate


@intrinsic
def narrow_to_half(_: Any, value: Any) -> Any:
    """Needs HAS_HALF_CONVERSIONS."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.bitcast(builder.fptrunc(arguments[0], ir.HalfType()), ir.IntType(16))

    return types.uint16(types.float32), generate
