"""A register tile of ROWS by LANES dot products, for convolution and GEMM. Each sum takes its k in order.

Operands are 32-bit words, made by `to_words`. A word holds one f32 for "fma", one operand for "hopper", or two
neighbouring k as i16 for "integer". Zero bits are a zero in all three. Sums are words too: f32, or i32 that wrap.
"""

from collections.abc import Sequence
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils

from layouts.dtypes import Array
from refimpl.arithmetic.hopper import LEAST_EXPONENT, hopper_step, hopper_word
from refimpl.arithmetic.intrinsics import call_at, intrinsic, pointer
from refimpl.arithmetic.vectors import F32, I32, I64, IS_ONE_REGISTER, LANES, Vector, fold
from refimpl.runtime.jit import entry_point, jit

ROWS = 6  # with LANES, 12 of AVX2's 16 registers
PANELS = 2 if IS_ONE_REGISTER else 1  # side by side in a tile: two fma units need eight sums, and fewer loads than fmas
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
    function = entry_point(_add_dots, types.literal(kind), types.literal(lanewise), types.UniTuple(types.int64, 11))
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


class Panels(NamedTuple):
    """Up to PANELS panels of `b`, each with its sums. The pitches are in bytes."""

    number: int
    b_pitch: int
    sums_pitch: int


ONE_PANEL = Panels(1, 0, 0)


@jit
def add_dots(
    arithmetic: Arithmetic, a: int, rows: Array, runs: Array, length: int, b: int, sums: int, panels: Panels
) -> None:
    """For each i, lane, run and k < length: sums[i, lane] += a[rows[i] + runs[run] + k] * b[run, k, lane].

    `a`, `b` and `sums` are addresses of words; `rows` and `runs` are contiguous i64. The number of rows must be a
    multiple of ROWS. A run is one hopper step, so at most 16 long there. Lanewise, `a` has k * LANES + lane for k.
    """
    offsets = np.int64(rows.ctypes.data), len(rows) // ROWS, np.int64(runs.ctypes.data), len(runs)
    operands = np.int64(length), np.int64(b), np.int64(sums), panels.number, panels.b_pitch, panels.sums_pitch
    call_at(arithmetic.function, (0, False, (np.int64(a), *offsets, *operands)))


@jit
def _add_dots(kind: int, lanewise: bool, arguments: tuple[int, ...]) -> None:
    """The first two are compiled in; their values at run time are ignored."""
    _tiles(kind, lanewise, arguments)


def _emit_panels(builder: Any, kind: int, lanewise: bool, arguments: Sequence[Any]) -> None:
    *shared, b, sums, count, b_pitch, sums_pitch = arguments

    def panel(number: Any) -> tuple[Any, ...]:
        starts = (builder.add(start, builder.mul(number, pitch)) for start, pitch in ((b, b_pitch), (sums, sums_pitch)))
        return tuple(builder.inttoptr(start, I32.as_pointer()) for start in starts)

    def one_at_a_time() -> None:
        with cgutils.for_range(builder, count) as loop:
            _emit_tiles(builder, kind, lanewise, shared, [panel(loop.index)])

    if PANELS == 1 or kind == HOPPER or lanewise:
        one_at_a_time()
        return
    with builder.if_else(builder.icmp_signed("==", count, I64(PANELS))) as (whole, fewer):
        with whole:
            _emit_tiles(builder, kind, lanewise, shared, [panel(I64(number)) for number in range(PANELS)])
        with fewer:
            one_at_a_time()


def _emit_tiles(builder: Any, kind: int, lanewise: bool, shared: Sequence[Any], panels: Sequence[Any]) -> None:
    """Each of `panels` is a pair of pointers, to its words and to its sums."""
    a, rows, tiles, runs, run_count, length = shared
    a = builder.inttoptr(a, I32.as_pointer())
    rows, runs = (builder.inttoptr(address, I64.as_pointer()) for address in (rows, runs))
    height = _HOPPER_ROWS if kind == HOPPER else ROWS
    read = Vector.load if lanewise else Vector.broadcast

    def at(base: Any, index: Any, scale: int = 1) -> Any:
        return builder.gep(base, [builder.mul(index, I64(scale))])

    def add_tile(tile: Any) -> None:
        numbers = [builder.add(builder.mul(tile, I64(height)), I64(row)) for row in range(height)]
        starts = [at(a, builder.load(at(rows, number))) for number in numbers]

        def add_run(run: Any, held: list[Vector]) -> list[Vector]:
            offset = builder.load(at(runs, run))
            words = [at(b, builder.mul(run, length), LANES) for b, _ in panels]

            def operands(k: Any) -> list[tuple[Vector, Vector]]:
                index = builder.add(offset, builder.mul(k, I64(LANES if lanewise else 1)))
                rights = [Vector.load(builder, at(each, k, LANES)) for each in words]
                return list(product([read(builder, at(start, index)) for start in starts], rights))

            if kind == HOPPER:
                return hopper_step(held, length, operands)
            return fold(length, held, lambda k, cs: [add(c, *pair) for c, pair in zip(cs, operands(k), strict=True)])

        places = [at(sums, number, LANES) for number in numbers for _, sums in panels]
        held = [Vector.load(builder, place).view(I32 if kind == INTEGER else F32) for place in places]
        for place, total in zip(places, fold(run_count, held, add_run), strict=True):
            total.store(place)

    def add(c: Vector, left: Vector, right: Vector) -> Vector:
        return c + left.dot_pairs(right) if kind == INTEGER else left.view(F32).call("fma", right.view(F32), c)

    with cgutils.for_range(builder, builder.mul(tiles, I64(ROWS // height))) as loop:
        add_tile(loop.index)


@intrinsic
def _tiles(_: Any, kind: Any, lanewise: Any, arguments: Any) -> Any:
    if not isinstance(kind, types.Literal) or not isinstance(lanewise, types.Literal):
        return None

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        _emit_panels(builder, kind.literal_value, lanewise.literal_value, cgutils.unpack_tuple(builder, values[2]))
        return context.get_dummy_value()

    return types.none(kind, lanewise, arguments), generate
