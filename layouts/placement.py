"""Moves values between logical order and a physical buffer with NumPy alone."""

import itertools
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from layouts.dtypes import NUMPY, Array, as_bits
from layouts.layout import Layout

_Cut = tuple[int, list[int], list[int], Any]  # a view's first element, shape and strides in bytes; its logical index


def read_logical(layout: Layout, buffer: Array) -> Array:
    """A fresh row-major array of the logical elements."""
    values = np.empty(layout.shape, NUMPY[layout.dtype])
    for physical, logical in _pieces(layout, buffer, [range(size) for size in layout.shape]):
        as_bits(values)[logical].reshape(physical.shape)[...] = physical
    return values


def write_logical(layout: Layout, buffer: Array, values: Array) -> None:
    """Stores logical elements of the layout's dtype and touches nothing else."""
    for physical, logical in _pieces(layout, buffer, [range(size) for size in layout.shape]):
        physical[...] = as_bits(values)[logical].reshape(physical.shape)


def copy_written(layout: Layout, source: Array, target: Array) -> None:
    """Copies what an op writes, from one buffer of this layout to another."""
    box = [range(size) for size in layout.written]
    for (physical, _), (to, _) in zip(_pieces(layout, source, box), _pieces(layout, target, box), strict=True):
        to[...] = physical


def zero_tails(layout: Layout, buffer: Array) -> None:
    """Zeroes the tail lanes that an op which writes this layout owns."""
    bits = as_bits(buffer)
    for first, shape, strides, _ in _tail_cuts(layout):
        np.ndarray(shape, bits.dtype, bits, first * bits.itemsize, strides).fill(0)


@lru_cache(maxsize=1024)  # finding them takes longer than a small layer
def _tail_cuts(layout: Layout) -> list[_Cut]:
    cuts = list[_Cut]()
    for axis in layout.order.inner:
        box = [range(size) for size in layout.written]
        box[axis] = range(layout.shape[axis], layout.written[axis])
        cuts += _cuts(layout, box)
    return cuts


def _pieces(layout: Layout, buffer: Array, box: Sequence[range]) -> Iterator[tuple[Array, Any]]:
    for first, shape, strides, logical in _cuts(layout, box):
        yield np.lib.stride_tricks.as_strided(as_bits(buffer)[first:], shape, strides), logical


def _cuts(layout: Layout, box: Sequence[range]) -> Iterator[_Cut]:
    """Cuts a box of logical indices into strided views, each with a (block, lane) pair of axes per logical axis."""
    if not all(box):
        return
    strides = [step * layout.itemsize for axis in layout.axes for step in (axis.stride, axis.inner_stride)]
    cuts = [_block_runs(indices, axis.lower, axis.block) for indices, axis in zip(box, layout.axes, strict=True)]
    for runs in itertools.product(*cuts):
        first = layout.offset([start for start, _, _ in runs])
        shape = [size for _, blocks, lanes in runs for size in (blocks, lanes)]
        yield first, shape, strides, (*(slice(start, start + blocks * lanes) for start, blocks, lanes in runs), ...)


def _block_runs(indices: range, lower: int, block: int) -> list[tuple[int, int, int]]:
    """(start, blocks, lanes) for a partial first block, the whole blocks and a partial last block."""
    head = min(-(indices.start + lower) % block, len(indices))
    whole, tail = divmod(len(indices) - head, block)
    runs = [(indices.start, 1, head), (indices.start + head, whole, block), (indices.stop - tail, 1, tail)]
    return [run for run in runs if run[1] and run[2]]
