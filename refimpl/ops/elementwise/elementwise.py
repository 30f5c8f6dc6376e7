"""Elementwise expressions. The rule is in `opspec.ops.elementwise`.

The steps are data, and each runs over a whole tile, so that no expression costs a compile.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from layouts import Tensor
from layouts.dtypes import DTYPES, INTEGERS, Array, integer_range
from layouts.formats import MAX_RANK
from opspec.expression import Step
from opspec.op import Problem
from opspec.ops.elementwise import Elementwise, expression_of, placement_of
from opspec.scalar_functions import SCALAR_FUNCTIONS
from refimpl.access.elements import BF16, float_element, read, value_of, write
from refimpl.access.staging import staged
from refimpl.access.tiling import tilings
from refimpl.arithmetic.intrinsics import call_at, fma
from refimpl.arithmetic.scalar_loops import loop_address
from refimpl.arithmetic.scalars import f32, maximum, minimum, to_integer
from refimpl.runtime.cpu import Compute
from refimpl.runtime.jit import jit
from refimpl.runtime.threads import in_parallel

_FUNCTIONS = (
    *("operand", "position", "element", "literal", "decode", "encode", "saturate", "wrap", "where"),
    *("less", "less_equal", "equal", "not_equal", "add", "subtract", "multiply", "negate", "abs", "min", "max", "rem"),
    *("div", "floor_divide", "modulo", "and", "or", "xor"),
    *("scalar", "floor", "ceil", "rint", "fma"),
)
OPERAND, POSITION, ELEMENT, LITERAL, DECODE, ENCODE, SATURATE, WRAP, WHERE = range(9)
LESS, LESS_EQUAL, EQUAL, NOT_EQUAL, ADD, SUBTRACT, MULTIPLY, NEGATE, ABS, MIN, MAX, REM = range(9, 21)
DIV, FLOOR_DIVIDE, MODULO, AND, OR, XOR, SCALAR, FLOOR, CEIL, RINT, FMA = range(21, 32)


class _Code(NamedTuple):
    """Each has one entry per step."""

    function: Array
    arguments: Array
    on_floats: Array
    dtype: Array
    limits: Array  # of an integer dtype
    number: Array  # an operand's number, an integer literal, or the address of a scalar function's loop
    real: Array  # a float literal
    walk: Array  # which origins and offsets an operand or a position follows


def build(problem: Problem[Elementwise]) -> Compute:
    steps = expression_of(problem).steps
    if not problem.post:
        return _evaluator(problem, steps)
    stored = (*steps, Step("encode", (len(steps) - 1,), False, "f32"))
    return staged(problem, "f32", lambda dense: _evaluator(dense, stored))


def _evaluator(problem: Problem[Elementwise], steps: Sequence[Step]) -> Compute:
    y, code = problem.output, _encoded(problem, steps)
    walks = [(0, y.axes)] + [placement_of(step, problem) for step in steps if step.function in ("operand", "position")]
    bases = np.array([[base] for base, _ in walks])
    tiles = [(bases + origins, np.array(offsets)) for origins, offsets in tilings(y.shape, [a for _, a in walks])]
    axes = np.zeros((len(problem.inputs), MAX_RANK, 5), np.int64)  # size, lower, block, stride, inner stride
    for rows, x in zip(axes, problem.inputs, strict=True):
        for row, size, axis in zip(rows, x.shape, x.axes, strict=False):
            row[:] = size, *axis

    def part(addresses: Array, origins: Array, offsets: Array, start: int, stop: int) -> None:
        integers, floats = (np.empty((len(steps), offsets.shape[1]), dtype) for dtype in (np.int64, np.float32))
        _evaluate(start, stop, code, addresses, axes, DTYPES.index(y.dtype), origins, offsets, integers, floats)

    def compute(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        addresses = np.array([tensor.buffer.ctypes.data for tensor in (*inputs, *outputs)], np.int64)
        for origins, offsets in tiles:
            in_parallel(partial(part, addresses, origins, offsets), origins.shape[1], offsets.shape[1] * len(steps))

    return compute


def _encoded(problem: Problem[Elementwise], steps: Sequence[Step]) -> _Code:
    rows, walks = [], 0
    for step in steps:
        reads = step.function in ("operand", "element")
        dtype = problem.inputs[step.detail].dtype if reads else step.detail if step.detail in DTYPES else "f32"
        function = SCALAR if step.function in SCALAR_FUNCTIONS else _FUNCTIONS.index(step.function)
        number = loop_address(step.function) if function == SCALAR else step.detail
        is_comparison = LESS <= function <= NOT_EQUAL
        walks += step.function in ("operand", "position")
        rows.append(
            (
                function,
                (*step.arguments, *[-1] * (MAX_RANK - len(step.arguments))),
                steps[step.arguments[0]].is_float if is_comparison else step.is_float,
                DTYPES.index(dtype),
                integer_range(dtype) if dtype in INTEGERS else (0, 0),
                int(number) if isinstance(number, int) else 0,
                step.detail if isinstance(step.detail, float) else 0.0,
                walks,
            )
        )
    code = _Code(*map(np.array, zip(*rows, strict=True)))
    with np.errstate(over="ignore"):
        return code._replace(real=code.real.astype(np.float32))


@jit
def _evaluate(
    start: int,
    stop: int,
    code: _Code,
    addresses: Array,
    axes: Array,
    output_dtype: int,
    origins: Array,
    offsets: Array,
    integers: Array,
    floats: Array,
) -> None:
    """Row s of `integers` or of `floats` holds step s for one tile. The output is walk 0, and the last address."""
    slots = offsets.shape[1]
    for tile in range(start, stop):
        for step in range(len(code.function)):
            function, dtype, number = code.function[step], code.dtype[step], code.number[step]
            a, b, c = code.arguments[step, 0], code.arguments[step, 1], code.arguments[step, 2]
            low, high, result, real = code.limits[step, 0], code.limits[step, 1], integers[step], floats[step]
            origin, places = origins[code.walk[step], tile], offsets[code.walk[step]]
            if function == OPERAND:
                address = addresses[number]
                for i in range(slots):
                    result[i] = read(address, dtype, origin + places[i])
            elif function == POSITION:
                for i in range(slots):
                    result[i] = origin + places[i]
            elif function == ELEMENT:
                _elements(addresses[number], dtype, axes[number], code.arguments[step], integers, result)
            elif function == LITERAL:
                for i in range(slots):
                    result[i], real[i] = number, code.real[step]
            elif function == DECODE:
                for i in range(slots):
                    real[i] = value_of(integers[a, i], dtype)
            elif function == ENCODE and dtype <= BF16:
                for i in range(slots):
                    result[i] = float_element(floats[a, i], dtype)
            elif function == ENCODE:
                for i in range(slots):
                    result[i] = to_integer(floats[a, i], low, high)
            elif function == SATURATE:
                for i in range(slots):
                    result[i] = min(max(integers[a, i], low), high)
            elif function == WRAP:
                for i in range(slots):
                    result[i] = ((integers[a, i] - low) & (high - low)) + low
            elif function == WHERE:
                for i in range(slots):
                    chosen = b if integers[a, i] else c
                    result[i], real[i] = integers[chosen, i], floats[chosen, i]
            elif function <= NOT_EQUAL and code.on_floats[step]:
                _compare(function, floats[a], floats[b], result)
            elif function <= NOT_EQUAL:
                _compare(function, integers[a], integers[b], result)
            elif function == SCALAR:
                for i in range(slots):
                    real[i] = floats[a, i]
                call_at(number, (real, floats[b], slots))
            elif code.on_floats[step]:
                _on_floats(function, floats[a], floats[b], floats[c], real)
            else:
                _on_integers(function, integers[a], integers[b], result)
        address, origin, result = addresses[-1], origins[0, tile], integers[-1]
        for i in range(slots):
            write(address, output_dtype, origin + offsets[0, i], result[i])


@jit
def _elements(address: int, dtype: int, axes: Array, index_steps: Array, integers: Array, result: Array) -> None:
    for i in range(len(result)):
        offset = 0
        for a in range(len(axes)):
            if index_steps[a] >= 0:
                size, lower, block, index = axes[a, 0], axes[a, 1], axes[a, 2], integers[index_steps[a], i]
                padded = lower + min(max(index + size if index < 0 else index, 0), size - 1)
                blocks = padded if block == 1 else padded // block
                offset += blocks * axes[a, 3] + (padded - blocks * block) * axes[a, 4]
        result[i] = read(address, dtype, offset)


@jit
def _compare(function: int, a: Array, b: Array, result: Array) -> None:
    for i in range(len(result)):
        if function == LESS:
            result[i] = a[i] < b[i]
        elif function == LESS_EQUAL:
            result[i] = a[i] <= b[i]
        else:
            result[i] = (a[i] == b[i]) == (function == EQUAL)


@jit
def _on_floats(function: int, a: Array, b: Array, c: Array, result: Array) -> None:
    """The functions that models spend their time in have loops of their own, which vectorise."""
    if function == ADD:
        for i in range(len(result)):
            result[i] = a[i] + b[i]
    elif function == MULTIPLY:
        for i in range(len(result)):
            result[i] = a[i] * b[i]
    else:
        for i in range(len(result)):
            result[i] = _float_function(function, a[i], b[i], c[i])


@jit
def _float_function(function: int, a: f32, b: f32, c: f32) -> f32:
    if function == SUBTRACT:
        return a - b
    if function == FMA:
        return fma(a, b, c)
    if function == NEGATE:
        return -a
    if function == ABS:
        return abs(a)
    if function == MIN:
        return minimum(a, b)
    if function == MAX:
        return maximum(a, b)
    if function == REM:
        return np.fmod(a, b)
    return np.floor(a) if function == FLOOR else np.ceil(a) if function == CEIL else np.rint(a)


@jit
def _on_integers(function: int, a: Array, b: Array, result: Array) -> None:
    for i in range(len(result)):
        x, y = a[i], b[i]
        if REM <= function <= MODULO:
            result[i] = _divided(function, x, y)
        elif function == MIN:
            result[i] = min(x, y)
        elif function == MAX:
            result[i] = max(x, y)
        else:
            result[i] = _wrapping(function, np.uint64(x), np.uint64(y), x < 0)


@jit
def _wrapping(function: int, x: np.uint64, y: np.uint64, is_negative: bool) -> np.uint64:
    """Unsigned, because the compiler may assume that signed arithmetic never overflows."""
    if function == ADD:
        return x + y
    if function == SUBTRACT:
        return x - y
    if function == MULTIPLY:
        return x * y
    if function in (NEGATE, ABS):
        return np.uint64(0) - x if function == NEGATE or is_negative else x
    return x & y if function == AND else x | y if function == OR else x ^ y


@jit
def _divided(function: int, x: int, y: int) -> int:
    wants_quotient = function in (DIV, FLOOR_DIVIDE)
    if y == 0:
        return 0
    if y == -1:  # the least i64 has no opposite, and would trap
        return int(np.int64(np.uint64(0) - np.uint64(x))) if wants_quotient else 0
    quotient, rest = x // y, x % y
    if function in (DIV, REM) and rest != 0 and (x < 0) != (y < 0):
        quotient, rest = quotient + 1, rest - y
    return quotient if wants_quotient else rest
