"""A register tile of ROWS by LANES dot products, for convolution and GEMM. Each sum takes its k in order.

Operands are 32-bit words, made by `to_words`. A word holds one f32 for "fma", one operand for "hopper", or two
neighbouring k as i16 for "integer". Zero bits are a zero in all three. Sums are words too: f32, or i32 that wrap.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils

from layouts.dtypes import Array
from refimpl.arithmetic.hopper import LEAST_EXPONENT, hopper_step, hopper_word
from refimpl.arithmetic.intrinsics import call_at, intrinsic, pointer
from refimpl.arithmetic.vectors import F32, I32, I64, LANES, Vector, fold
from refimpl.runtime.jit import entry_point, jit

ROWS = 6  # with LANES, 12 of AVX2's 16 registers
FMA, HOPPER, INTEGER = range(3)

_HOPPER_ROWS = 3  # a hopper sum needs twice the registers


class Arithmetic(NamedTuple):
    kind: int
    least_exponent: int  # of a hopper operand
    function: int


@cache
def arithmetic_of(name: str, dtype: str, lanewise: bool = False) -> Arithmetic:
    """`name` is "fma", "hopper" or "integer". With `lanewise`, `a` has a word for each lane, not one for all."""
    kind = ("fma", "hopper", "integer").index(name)
    function = entry_point(_add_dots, types.literal(kind), types.literal(lanewise), types.UniTuple(types.int64, 8))
    return Arithmetic(kind, LEAST_EXPONENT.get(dtype, 0), function)


@jit
def to_words(arithmetic: Arithmetic, values: int, count: int, words: int) -> None:
    """Converts `count` f32 values at one address to words at another. Integers fill just count / 2 words."""
    source = pointer(values, np.float32)
    if arithmetic.kind == INTEGER:
        halves = pointer(words, np.int16)
        for i in range(count):
            halves[i] = np.int16(np.int32(source[i]))
    elif arithmetic.kind == HOPPER:
        operands = pointer(words, np.int32)
        for i in range(count):
            operands[i] = hopper_word(source[i], arithmetic.least_exponent)
    else:
        copies = pointer(words, np.float32)
        for i in range(count):
            copies[i] = source[i]


@jit
def add_dots(arithmetic: Arithmetic, a: int, rows: Array, runs: Array, length: int, b: int, sums: int) -> None:
    """For each i, lane, run and k < length: sums[i, lane] += a[rows[i] + runs[run] + k] * b[run, k, lane].

    `a`, `b` and `sums` are addresses of words; `rows` and `runs` are contiguous i64. The number of rows must be a
    multiple of ROWS. A run is one hopper step, so at most 16 long there. Lanewise, `a` has k * LANES + lane for k.
    """
    offsets = np.int64(rows.ctypes.data), len(rows) // ROWS, np.int64(runs.ctypes.data), len(runs)
    call_at(arithmetic.function, (0, False, (np.int64(a), *offsets, np.int64(length), np.int64(b), np.int64(sums))))


@jit
def _add_dots(kind: int, lanewise: bool, arguments: tuple[int, ...]) -> None:
    """The first two are compiled in; their values at run time are ignored."""
    _tiles(kind, lanewise, arguments)


def _emit_tiles(builder: Any, kind: int, lanewise: bool, arguments: Sequence[Any]) -> None:
    a, rows, tiles, runs, run_count, length, b, sums = arguments
    a, b, sums = (builder.inttoptr(address, I32.as_pointer()) for address in (a, b, sums))
    rows, runs = (builder.inttoptr(address, I64.as_pointer()) for address in (rows, runs))
    height = _HOPPER_ROWS if kind == HOPPER else ROWS
    read = Vector.load if lanewise else Vector.broadcast

    def at(base: Any, index: Any, scale: int = 1) -> Any:
        return builder.gep(base, [builder.mul(index, I64(scale))])

    def add_tile(tile: Any) -> None:
        numbers = [builder.add(builder.mul(tile, I64(height)), I64(row)) for row in range(height)]
        starts = [at(a, builder.load(at(rows, number))) for number in numbers]

        def add_run(run: Any, held: list[Vector]) -> list[Vector]:
            offset, panel = builder.load(at(runs, run)), at(b, builder.mul(run, length), LANES)

            def operands(k: Any) -> list[tuple[Vector, Vector]]:
                index = builder.add(offset, builder.mul(k, I64(LANES if lanewise else 1)))
                right = Vector.load(builder, at(panel, k, LANES))
                return [(read(builder, at(start, index)), right) for start in starts]

            if kind == HOPPER:
                return hopper_step(held, length, operands)
            return fold(length, held, lambda k, cs: [add(c, *pair) for c, pair in zip(cs, operands(k), strict=True)])

        held = [Vector.load(builder, at(sums, n, LANES)).view(I32 if kind == INTEGER else F32) for n in numbers]
        for number, total in zip(numbers, fold(run_count, held, add_run), strict=True):
            total.store(at(sums, number, LANES))

    def add(c: Vector, left: Vector, right: Vector) -> Vector:
        return c + left.dot_pairs(right) if kind == INTEGER else left.view(F32).call("fma", right.view(F32), c)

    with cgutils.for_range(builder, builder.mul(tiles, I64(ROWS // height))) as loop:
        add_tile(loop.index)


@intrinsic
def _tiles(_: Any, kind: Any, lanewise: Any, arguments: Any) -> Any:
    if not isinstance(kind, types.Literal) or not isinstance(lanewise, types.Literal):
        return None

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        _emit_tiles(builder, kind.literal_value, lanewise.literal_value, cgutils.unpack_tuple(builder, values[2]))
        return context.get_dummy_value()

    return types.none(kind, lanewise, arguments), generate
