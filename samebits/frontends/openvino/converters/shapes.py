"""Layers that make tensors from shapes, and those that only change a shape."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from layouts.arguments import axis_index
from layouts.dtypes import NUMPY, Array
from samebits.frontends.openvino.merging import COPYING_ZEROS, SHUFFLE, TRANSPOSE
from samebits.frontends.openvino.registry import ElementType, IndexType, converter, number, numbers
from samebits.ir.steps import Value
from samebits.lowering.code_movement import on_codes
from samebits.lowering.rearrangements import eye
from samebits.lowering.shapes import progression, reshaped, squeezed, unsqueezed
from samebits.lowering.shuffles import resolved_sizes, shuffled
from samebits.lowering.tracer import Tracer


@converter("ShapeOf", 1, 3)
def shape_of(ops: Tracer, x: Value, *, output_type: IndexType = "i64") -> Array:
    return np.array(x.shape, NUMPY[output_type])


@converter("Identity", 16)
def identity(ops: Tracer, x: Value) -> Value:
    return x


@converter("Reshape", 1)
def reshape(ops: Tracer, x: Value, shape: Value, *, special_zero: bool) -> Any:
    return on_codes(ops, x, lambda data: reshaped(ops, data, numbers(ops, shape), special_zero))


@converter(SHUFFLE, 1)
def shuffle(ops: Tracer, x: Value, *operands: Value, moves: Sequence[str]) -> Any:
    def moved(data: Value) -> Value:
        sizes = list(data.shape)
        for move, operand in zip(moves, operands, strict=True):
            given = numbers(ops, operand)
            if move == TRANSPOSE:
                order = given or range(len(sizes))[::-1]
                data, sizes = shuffled(ops, data, sizes, order, [data.layout.count]), [sizes[axis] for axis in order]
            else:
                sizes = resolved_sizes(sizes, given, move == COPYING_ZEROS)
        return ops.reshape(data, sizes)

    return on_codes(ops, x, moved)


@converter("Unsqueeze", 1)
def unsqueeze(ops: Tracer, x: Value, axes: Value) -> Any:
    return on_codes(ops, x, lambda data: unsqueezed(ops, data, numbers(ops, axes)))


@converter("Squeeze", 1, 15)
def squeeze(ops: Tracer, x: Value, axes: Value | None = None, *, allow_axis_skip: bool = False) -> Any:
    """An axis whose size is not 1 stays, as in PyTorch."""
    given = {axis_index(axis, max(x.rank, 1)) for axis in numbers(ops, axes)}
    ones = [axis for axis, size in enumerate(x.shape) if size == 1 and (axis in given or not given)]
    return on_codes(ops, x, lambda data: squeezed(ops, data, ones) if ones else ops.reshape(data, x.shape))


@converter("Range", 1)
def range_1(ops: Tracer, start: Value, stop: Value, step: Value) -> Any:
    return progression(ops, start, stop, step)


@converter("Range", 4)
def range_4(ops: Tracer, start: Value, stop: Value, step: Value, *, output_type: ElementType) -> Any:
    return progression(ops, *(ops.cast(each, output_type) for each in (start, stop, step)))


@converter("Eye", 9)
def eye_(
    ops: Tracer, rows: Value, columns: Value, diagonal: Value, batch: Value | None = None, *, output_type: ElementType
) -> Any:
    shape = [*numbers(ops, batch), number(ops, rows), number(ops, columns)]
    return eye(ops, shape, number(ops, diagonal), "bool" if output_type == "boolean" else output_type)
