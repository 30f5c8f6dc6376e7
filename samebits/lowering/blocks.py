"""Codes whose scales and zero points are tensors of the graph, each of which serves a block of neighbours."""

import math
import weakref
from typing import Any

import numpy as np

from layouts import ArgumentError
from layouts.arguments import axis_index, integer
from layouts.dtypes import BYTES, NUMPY
from opspec.compressed import CODE_RANGES, CompressedWeights, byte_type
from samebits.ir.steps import Blocks, Value
from samebits.lowering.movement import gathered
from samebits.lowering.tracer import Tracer

_GROUP_STEP = 16  # only the general kernel takes a group size that is no multiple of this

# For each trace, what its values were dequantized from.
_sources: weakref.WeakKeyDictionary[Tracer, dict[Value, Blocks]] = weakref.WeakKeyDictionary()


def blocks_of(ops: Tracer, x: Value, scales: Value, zero_points: Value | None, axis: int, block_size: int) -> Blocks:
    """With a `block_size`, the parameters have the rank of x. Without, each has one value, or one for each index."""
    if all(each is None or each.layout.count == 1 for each in (scales, zero_points)):
        return Blocks(x, ops.reshape(scales, []), zero_points and ops.reshape(zero_points, []), 0, 1)
    axis, size = axis_index(axis, x.rank), max(block_size, 1)
    before, count, after = x.shape[:axis], -(-x.shape[axis] // size), x.shape[axis + 1 :]

    def checked(given: Value) -> Value:
        if given.layout.count == 1 and (block_size <= 0 or count == 1 or given is zero_points):
            return ops.reshape(given, [])
        if block_size <= 0 and given.shape == (count,):
            return ops.reshape(given, [*[1] * axis, count, *[1] * len(after)])
        wanted = (*before, count, *after) if block_size > 0 else (count,)
        is_fit = given.rank == len(wanted) and all(n in (1, m) for n, m in zip(given.shape, wanted, strict=True))
        if not (is_fit and given.shape[axis] == count):
            raise ArgumentError(f"a scale or zero point has shape {list(given.shape)}; give {list(wanted)}")
        return given

    return Blocks(x, checked(scales), zero_points and checked(zero_points), axis, size)


def dequantize_blocks(ops: Tracer, blocks: Blocks, dtype: str) -> Value:
    """(code - zero point) * scale, in f32. A matrix product can still take the codes in the result's place."""
    dtype = ops.result_dtype(dtype, blocks.codes, blocks.scales)
    result = _with_parameters(ops, "(x0 * 1.0 - {zero_point}) * {scale}", blocks, dtype)
    _sources.setdefault(ops, {})[result] = blocks
    return result


def quantize_blocks(ops: Tracer, blocks: Blocks, dtype: str, divide_in: str) -> Value:
    """As `quantize` does. `blocks` has the floats in the place of codes."""
    quotient = f"q = {divide_in}({divide_in}(x0) / {divide_in}({{scale}}))"
    blocks = blocks._replace(codes=ops.cast(blocks.codes, "f32"))
    return _with_parameters(ops, quotient + "; where(q == q, rint(q), 0.0) + {zero_point}", blocks, dtype)


def gather_blocks(ops: Tracer, blocks: Blocks, indices: Value, axis: int, dtype: str) -> Any:
    """A gather from dequantized values, which dequantizes only what it takes unless that would cut the blocks."""
    axis = axis_index(axis, blocks.codes.rank)
    if axis == blocks.axis:
        return gathered(ops, dequantize_blocks(ops, blocks, dtype), indices, axis, elements=False)

    def taken(part: Value) -> Any:
        if part.rank and part.shape[axis] != blocks.codes.shape[axis]:
            raise ArgumentError(f"the scales and zero points must have {blocks.codes.shape[axis]} along axis {axis}")
        return gathered(ops, part, indices, axis, elements=False) if part.rank else part

    parts = taken(blocks.codes), taken(blocks.scales), blocks.zero_points and taken(blocks.zero_points)
    moved = blocks.axis + (indices.rank - 1) * (blocks.axis > axis)
    return dequantize_blocks(ops, Blocks(*parts, moved, blocks.size), dtype)


def packed_table(
    ops: Tracer, packed: Value, scales: Value, zero_points: Value | None, bits: int, axis: int, block_size: int
) -> Blocks:
    """Unsigned codes and zero points, packed along the last axis. By default zero lies in the middle of the range."""
    codes = unpacked(ops, packed, bits, packed.shape[-1] * 8 // bits)
    zeros = _middle(ops, bits) if zero_points is None else unpacked(ops, zero_points, bits, scales.shape[-1])
    return blocks_of(ops, codes, scales, zeros, axis, block_size)


def _middle(ops: Tracer, bits: int) -> Value:
    return ops.value(np.array(1 << bits - 1, np.uint8))


def unpacked(ops: Tracer, packed: Value, bits: int, count: int) -> Any:
    """The first `count` unsigned codes of each row of bytes, in which the earliest has the lowest bits."""
    per_byte = 8 // bits
    length = -(-count // per_byte)
    if packed.dtype != "u8" or not packed.rank or packed.shape[-1] < length:
        raise ArgumentError(f"{count} codes of {bits} bits need rows of {length} bytes, in u8")
    if bits == 8:
        return packed if packed.shape[-1] == count else ops.view(packed, -1, 0, count)
    *rows, last = (f"i{axis}" for axis in range(packed.rank))
    unit = "".join(f"where({last} % {per_byte} == {n}, {1 << n * bits}, " for n in range(1, per_byte))
    text = f"x0[{', '.join([*rows, f'{last} // {per_byte}'])}] // {unit}1{')' * (per_byte - 1)} % {1 << bits}"
    return ops.elementwise(text, packed, shape=(*packed.shape[:-1], count), dtype="u8")


def packed_weights(
    ops: Tracer,
    packed: Value,
    scales: Value,
    zero_points: Value | None,
    groups: Value | None,
    shape: tuple[int, int],
    bits: int,
    block_size: int,
) -> Value:
    """Weights [N, K] from rows of whole blocks of unsigned codes. `groups`, if given, names the block of each k.

    Zero points are packed like the codes, or are floats; by default they lie in the middle of the range.
    """
    columns, depth = integer(shape[0], "N", 0), integer(shape[1], "K", 0)
    count = -(-depth // block_size)
    rows = ops.reshape(packed, [columns, count * block_size * bits // 8])
    scales = ops.reshape(scales, [columns, count])
    if zero_points is None:
        zeros = _middle(ops, bits)
    elif zero_points.dtype == "u8":
        zeros = unpacked(ops, ops.reshape(zero_points, [columns, -(-count * bits // 8)]), bits, count)
    else:
        zeros = ops.reshape(zero_points, [columns, count])
    if groups is not None:
        groups, block_size = ops.view(ops.reshape(groups, [-1]), 0, 0, depth), 1
        scales, zeros = (gathered(ops, each, groups, 1, False) if each.rank else each for each in (scales, zeros))
    pairs = rows if bits == 4 and rows.shape[1] * 2 == depth else None
    blocks = Blocks(unpacked(ops, rows, bits, depth), scales, zeros, 1, block_size, "u4" if bits <= 4 else "u8", pairs)
    return dequantize_blocks(ops, blocks, scales.dtype)


def compressed(ops: Tracer, a: Value, weights: Value, is_transposed: bool) -> CompressedWeights | None:
    """A dequantized constant matrix as [N, K] for a product with a, if a tuned kernel then gives the same bits.

    Under reduced precision the scales of 4-bit codes are narrowed, and not the weights that they give.
    """
    fits_a = a.dtype == weights.dtype or (a.dtype, weights.dtype) == (ops.precision, "f32")
    if not (fits_a and weights.is_static and weights.rank == 2 and weights.layout.count):
        return None
    blocks, depth_axis = _sources.get(ops, {}).get(weights) or _as_blocks(ops, weights), int(is_transposed)
    if blocks is None or (code_type := blocks.code_type or _code_type(ops, blocks)) is None:
        return None
    if code_type in BYTES and (ops.precision or weights.quantized):
        return None
    depth, columns = weights.shape[depth_axis], weights.shape[1 - depth_axis]
    varying = [each for each in (blocks.scales, blocks.zero_points) if each and each.rank]
    is_uniform = all(each.shape[depth_axis] == 1 for each in varying)
    group_size = depth if is_uniform else math.gcd(depth, blocks.size if blocks.axis == depth_axis else 1)
    has_own_type = blocks.zero_points is None or blocks.zero_points.dtype == blocks.codes.dtype
    if group_size % _GROUP_STEP or not has_own_type or not _is_exact(ops, blocks.scales, weights.dtype):
        return None

    def at(k: str) -> list[str]:
        return ["i0", k] if is_transposed else [k, "i0"]

    def by_group(part: Value, dtype: str) -> Any:
        text = _element("x0", part, at(f"i1 * {group_size}"), blocks)
        return ops.elementwise(text, part, shape=(columns, depth // group_size), dtype=dtype)

    if code_type in BYTES:
        codes = blocks.codes if is_transposed else ops.transpose(blocks.codes, (1, 0))
    else:
        even, odd = (f"(x0[{', '.join(at(k))}] & 15)" for k in ("i1 * 2", "i1 * 2 + 1"))
        codes = blocks.pairs if is_transposed else None
        codes = codes or ops.elementwise(f"{even} + {odd} * 16", blocks.codes, shape=(columns, depth // 2), dtype="u8")
    zero_points = blocks.zero_points and by_group(blocks.zero_points, byte_type(code_type))
    return CompressedWeights(codes, by_group(blocks.scales, weights.dtype), zero_points, code_type)


def _as_blocks(ops: Tracer, weights: Value) -> Blocks | None:
    """For constant codes with one scale in all, or one for each index of an axis."""
    if weights.quantized is None or weights.quantized.codes.constant is None:
        return None
    codes, scales, zero_points, axis = weights.quantized
    zeros = zero_points.astype(NUMPY[codes.dtype])
    if not np.array_equal(zeros, zero_points):
        return None
    return blocks_of(ops, codes, ops.value(scales), ops.value(zeros) if zeros.any() else None, axis, 0)


def _code_type(ops: Tracer, blocks: Blocks) -> str | None:
    """4-bit tensors are held in bytes, so their values decide."""
    if blocks.codes.dtype not in BYTES:
        return None
    narrow = blocks.codes.dtype[0] + "4"
    low, high = CODE_RANGES[narrow]
    parts = (ops.known(each) for each in (blocks.codes, blocks.zero_points) if each is not None)
    return narrow if all(low <= each.min() and each.max() <= high for each in parts) else blocks.codes.dtype


def _is_exact(ops: Tracer, scales: Value, dtype: str) -> bool:
    if dtype in (scales.dtype, "f32"):
        return True
    given = ops.known(scales).astype(np.float32)
    with np.errstate(over="ignore"):
        return np.array_equal(given.astype(NUMPY[dtype]).astype(np.float32), given)


def _with_parameters(ops: Tracer, formula: str, blocks: Blocks, dtype: str) -> Any:
    x, scales, zero_points = blocks[:3]
    ops.parameters.update(() if scales.is_static else [scales])  # so reduced precision leaves them in f32
    index = [f"i{axis}" for axis in range(x.rank)]
    text = formula.format(
        scale=_element("x1", scales, index, blocks),
        zero_point="0" if zero_points is None else _element("x2", zero_points, index, blocks),
    )
    return ops.elementwise(text, x, scales, *filter(None, [zero_points]), shape=x.shape, dtype=dtype)


def _element(name: str, parameters: Value, index: list[str], blocks: Blocks) -> str:
    """In an expression, the parameter of the code at an index."""
    places = [
        "0" if size == 1 else f"{place} // {blocks.size}" if axis == blocks.axis else place
        for axis, (place, size) in enumerate(zip(index, parameters.shape, strict=False))
    ]
    return f"{name}[{', '.join(places)}]" if places else name
