"""Blocks of pixels to and from features, and the triangles and diagonals of matrices."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from layouts import ArgumentError
from samebits.ir.steps import Value
from samebits.lowering.tracer import Tracer


def depth_to_space(ops: Tracer, x: Value, block: int, blocks_first: bool) -> Any:
    """With `blocks_first` the features count as [row, column, feature], and otherwise as [feature, row, column]."""
    if x.rank != 4 or block < 1 or x.shape[1] % block**2:
        raise ArgumentError(f"x must be [N, C, H, W], where the square of the block size, {block}, divides C")
    batch, features, height, width = x.shape
    features //= block**2
    split = [block, block, features] if blocks_first else [features, block, block]
    order = (0, 3, 4, 1, 5, 2) if blocks_first else (0, 1, 4, 2, 5, 3)
    moved = ops.transpose(ops.reshape(x, [batch, *split, height, width]), order)
    return ops.reshape(moved, [batch, features, height * block, width * block])


def space_to_depth(ops: Tracer, x: Value, block: int, blocks_first: bool) -> Any:
    """The inverse of `depth_to_space`."""
    if x.rank != 4 or block < 1 or x.shape[2] % block or x.shape[3] % block:
        raise ArgumentError(f"x must be [N, C, H, W], where the block size, {block}, divides H and W")
    batch, features, height, width = x.shape[0], x.shape[1], x.shape[2] // block, x.shape[3] // block
    order = (0, 3, 5, 1, 2, 4) if blocks_first else (0, 1, 3, 5, 2, 4)
    moved = ops.transpose(ops.reshape(x, [batch, features, height, block, width, block]), order)
    return ops.reshape(moved, [batch, features * block**2, height, width])


def triangle(ops: Tracer, x: Value, diagonal: Value | None, upper: bool) -> Any:
    """Zeros below a diagonal of the last two axes, or above it."""
    if x.rank < 2:
        raise ArgumentError("x must have at least two axes")
    offset = np.int64(0) if diagonal is None else ops.reshape(diagonal, ())
    is_kept = f"i{x.rank - 1} - i{x.rank - 2} {'>=' if upper else '<='} x1"
    return ops.elementwise(f"where({is_kept}, x0, {x.dtype}(0))", x, offset, dtype=x.dtype)


def eye(ops: Tracer, shape: Sequence[int], diagonal: int, dtype: str) -> Any:
    """Ones on a diagonal of the last two axes."""
    is_on = f"i{len(shape) - 1} - i{len(shape) - 2} == x0"
    return ops.elementwise(is_on, np.int64(diagonal), shape=shape, dtype="u8" if dtype == "bool" else dtype)
