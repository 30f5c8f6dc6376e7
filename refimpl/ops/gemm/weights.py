"""Blocks of a matrix product's operands as f32, with compressed weights expanded."""

from typing import NamedTuple

import numpy as np

from layouts.dtypes import FLOATS, Array
from opspec.ops.product import BATCH_RANK, Matrix, Product
from refimpl.access.memory import Reader, Runs, load, reader_at
from refimpl.arithmetic.intrinsics import pointer
from refimpl.arithmetic.scalars import f32, from_bf16, from_f16, to_bf16, to_f16
from refimpl.runtime.jit import jit

SLAB = 256  # the most values of k in a block
PITCH = SLAB + 16  # from one row of a block to the next; a power of two would crowd a few cache sets

_F32, _F16, _BF16 = range(3)
_UNSCALED = -1


class Operand(NamedTuple):
    source: Reader
    base: int
    batch_steps: tuple[int, ...]
    row_step: int
    column_step: int


def operand(matrix: Matrix, address: int) -> Operand:
    *batch_steps, row_step, column_step = (axis.stride for axis in matrix.axes)
    return Operand(reader_at(address, matrix.dtype), matrix.base, tuple(batch_steps), row_step, column_step)


class Weights(NamedTuple):
    codes: Operand
    scales: Operand
    zero_points: Operand
    group_size: int
    are_codes: bool
    are_nibbles: bool
    sign_bit: int  # of a nibble; 0 if it is unsigned
    rounding: int

    @classmethod
    def of(cls, product: Product, codes: Operand, scales: Operand, zeros: Operand, dtype: str | None) -> "Weights":
        """`dtype` is what scaled weights round to. With None they are left as code - zero point."""
        kind = product.code_type
        form = kind not in FLOATS, kind in ("u4", "i4"), 8 if kind == "i4" else 0
        return cls(codes, scales, zeros, product.group_size, *form, FLOATS.index(dtype) if dtype else _UNSCALED)


@jit
def offset_of(x: Operand, batch: Array, row: int, column: int) -> int:
    offset = x.base + row * x.row_step + column * x.column_step
    for axis in range(BATCH_RANK):
        offset += batch[axis] * x.batch_steps[axis]
    return offset


@jit
def load_block(
    x: Operand, batch: Array, row: int, rows: int, column: int, columns: int, to: Array, starts: Array
) -> None:
    """Element (i, j) goes to the slot i * PITCH + j, counted from the start of `to`. `starts` is scratch."""
    if rows > 1 and x.row_step < x.column_step:
        count, steps, run = columns, (x.column_step, 1), (rows, x.row_step, PITCH)
    else:
        count, steps, run = rows, (x.row_step, PITCH), (columns, x.column_step, 1)
    for i in range(count):
        starts[0, i], starts[1, i] = i * steps[0], i * steps[1]
    runs = Runs(starts[0][:count], starts[1][:count], run[0], run[1], run[2])
    load(x.source, offset_of(x, batch, row, column), runs, to)


@jit
def load_weights(
    w: Weights, batch: Array, row: int, rows: int, k: int, depth: int, values: Array, spare: Array, starts: Array
) -> None:
    """Fills values[:rows, :depth] with the weights from (row, k) on."""
    if w.are_nibbles:
        pairs = (k + depth + 1) // 2 - k // 2
        load_block(w.codes, batch, row, rows, k // 2, pairs, spare[0], starts)
        for i in range(rows):
            _split_pairs(spare[0][i * PITCH :], pairs, w.sign_bit, values[i])
            for j in range(depth if k % 2 else 0):
                values[i, j] = values[i, j + 1]
    else:
        load_block(w.codes, batch, row, rows, k, depth, values[0], starts)
    if not w.are_codes:
        return
    first = k // w.group_size
    groups = (k + depth - 1) // w.group_size - first + 1
    load_block(w.scales, batch, row, rows, first, groups, spare[1], starts)
    load_block(w.zero_points, batch, row, rows, first, groups, spare[2], starts)
    for i in range(rows):
        for group in range(groups):
            start = max((first + group) * w.group_size - k, 0)
            count = min((first + group + 1) * w.group_size - k, depth) - start
            scale, zero = spare[1, i * PITCH + group], spare[2, i * PITCH + group]
            zero = _nibble(np.int32(zero), w.sign_bit) if w.are_nibbles else zero
            _expand(values[i][start:], count, zero, scale, w.rounding)


@jit
def _nibble(byte: np.int32, sign_bit: int) -> f32:
    return f32(np.int32(((byte & 15) ^ sign_bit) - sign_bit))


@jit
def _split_pairs(pairs: Array, count: int, sign_bit: int, codes: Array) -> None:
    source, target = pointer(pairs.ctypes.data, np.float32), pointer(codes.ctypes.data, np.float32)
    for j in range(count):
        byte = np.int32(source[j])
        target[2 * j], target[2 * j + 1] = _nibble(byte, sign_bit), _nibble(np.int32(byte >> 4), sign_bit)


@jit
def _expand(codes: Array, count: int, zero: f32, scale: f32, rounding: int) -> None:
    """A step times an f16 or bf16 scale is exact in f32, so each weight is rounded once."""
    if rounding == _F16:
        for j in range(count):
            codes[j] = from_f16(to_f16((codes[j] - zero) * scale))
    elif rounding == _BF16:
        for j in range(count):
            codes[j] = from_bf16(to_bf16((codes[j] - zero) * scale))
    else:
        factor = scale if rounding == _F32 else f32(1)
        for j in range(count):
            codes[j] = (codes[j] - zero) * factor
