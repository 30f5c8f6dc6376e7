"""Says where two raw buffers differ."""

import numpy as np

from layouts import Layout
from layouts.dtypes import Array, as_bits


def shown(values: Array, position: int | tuple[int, ...]) -> str:
    """An element's value and its bit pattern."""
    return f"{values[position]} (0x{int(as_bits(values)[position]):0{2 * values.itemsize}X})"


def difference(layout: Layout, expected: Array, actual: Array) -> str | None:
    """None if the physical buffers have the same bytes. Otherwise the first difference, a logical one if any."""
    offsets = np.flatnonzero(as_bits(expected) != as_bits(actual))
    if not offsets.size:
        return None
    total, offsets = offsets.size, offsets[: 1 << 22]
    indices = _indices_at(layout, offsets)
    is_logical = np.logical_and.reduce((indices >= 0) & (indices < np.array(layout.shape)[:, None]))
    first = np.lexsort((offsets, *indices[::-1], ~is_logical))[0]
    index, offset = [int(i) for i in indices[:, first]], int(offsets[first])
    is_tail = all(0 <= i < size for i, size in zip(index, layout.written, strict=True))
    place = "logical index" if is_logical[first] else "the tail lane at" if is_tail else "the padding at"
    return (
        f"{total} of {layout.size} elements differ, first {place} {index} (offset {offset}): "
        f"expected {shown(expected, offset)}, got {shown(actual, offset)}"
    )


def _indices_at(layout: Layout, offsets: Array) -> Array:
    """Logical indices, one row per axis. Those in padding are negative or past the axis's end."""
    indices = np.empty((layout.rank, offsets.size), np.int64)
    for row, axis, extent in zip(indices, layout.axes, layout.extents, strict=True):
        inside_block = offsets // axis.inner_stride % axis.block if axis.block > 1 else 0
        row[:] = offsets // axis.stride % (extent // axis.block) * axis.block + inside_block - axis.lower
    return indices
