"""The tuned CPU kernel of TopK, whose result `definition.py` defines.

Each element becomes an integer key that is greater for a better element. A row is read once, in order, so an element
that only equals the worst of k earlier ones can never win.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from layouts import Tensor
from layouts.dtypes import FLOATS, NUMPY, Array, as_bits
from layouts.layout import Axis
from opspec.op import Problem
from opspec.ops.topk import Topk
from refimpl.access.tiling import outer_sum
from refimpl.arithmetic.intrinsics import pointer
from refimpl.runtime.cpu import Compute
from refimpl.runtime.jit import jit
from refimpl.runtime.threads import in_parallel

KEY, INDEX = range(2)
_TILE = 128
_FEW = 16  # up to this k, insertion beats histograms
_BINS = 256


class Rows(NamedTuple):
    """Element i of row r lies at origins[r] + along.offset(i)."""

    origins: Array
    along: Axis
    length: int
    itemsize: int


class Order(NamedTuple):
    k: int
    infinity: int  # its bits; 0 for integers
    is_signed: bool
    largest: bool
    by_value: bool


def build(problem: Problem[Topk]) -> Compute:
    op, x = problem.op, problem.inputs[0]
    others, along = op.split_axes(x.rank)
    layouts = x, *problem.outputs
    origins = np.stack([outer_sum(each.offsets(axis) for axis in others) for each in layouts])
    infinity = int(as_bits(np.array(np.inf, NUMPY[x.dtype]))) if x.dtype in FLOATS else 0
    # Numba takes arrays much faster than tuples, which counts for one short row.
    walks = np.array([(*each.axes[along], each.shape[along], each.itemsize) for each in layouts], np.int64)
    order = np.array(Order(op.k, infinity, x.dtype != "u8", op.largest, op.sort == "value"), np.int64)
    room = max(_BINS, min(x.shape[along], 3 * op.k + _TILE))  # for candidates

    def compute(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        source, values, indices = (
            inputs[0].buffer.ctypes.data,
            outputs[0].buffer.view("u1"),
            outputs[1].buffer.view("u1"),
        )

        def solve(start: int, stop: int) -> None:
            _solve(source, values, indices, origins, walks, order, start, stop, np.empty((3, 2, room), np.int64))

        if origins.shape[1] == 1:
            solve(0, 1)
        else:
            in_parallel(solve, origins.shape[1], x.shape[along] + 32 * op.k)

    return compute


@jit
def _solve(
    x: int,
    values: Array,
    indices: Array,
    origins: Array,
    walks: Array,
    settings: Array,
    start: int,
    stop: int,
    scratch: Array,
) -> None:
    rows, value_rows, index_rows = _rows(origins, walks, 0), _rows(origins, walks, 1), _rows(origins, walks, 2)
    order = Order(settings[0], settings[1], settings[2] != 0, settings[3] != 0, settings[4] != 0)
    best, spare, tile, bins = scratch[0], scratch[1], scratch[2, 0], scratch[2, 1]
    for row in range(start, stop):
        if order.k <= _FEW:
            _select_by_insertion(x, rows, row, order, best, tile)
            if not order.by_value:
                _sort_few_by_index(best[INDEX], order.k)
        else:
            _select_by_histograms(x, rows, row, order, best, tile, bins)
            if order.by_value:
                _sort_by_key(best, order.k, spare, bins)
        for place in range(order.k):
            _put(np.int64(values.ctypes.data), value_rows, row, place, _get(x, rows, row, best[INDEX, place]))
            _put(np.int64(indices.ctypes.data), index_rows, row, place, best[INDEX, place])


@jit
def _rows(origins: Array, walks: Array, operand: int) -> Rows:
    walk = walks[operand]
    return Rows(origins[operand], Axis(walk[0], walk[1], walk[2], walk[3]), walk[4], walk[5])


@jit
def _key(bits: int | np.int64, itemsize: int, order: Order) -> int:
    """`bits` is sign-extended."""
    key = bits if order.is_signed else bits & 0xFF
    if order.infinity:
        magnitude = bits & ((1 << (8 * itemsize - 1)) - 1)
        key = order.infinity + 1 if magnitude > order.infinity else -magnitude if bits < 0 else magnitude
    return int(key if order.largest else ~key)


@jit
def _offset(rows: Rows, row: int, index: int) -> int:
    padded, along = index + rows.along.lower, rows.along
    if along.block == 1:
        return rows.origins[row] + padded * along.stride
    return rows.origins[row] + padded // along.block * along.stride + padded % along.block * along.inner_stride


@jit
def _get(address: int, rows: Rows, row: int, index: int) -> int:
    offset = _offset(rows, row, index)
    if rows.itemsize == 1:
        return pointer(address, np.int8)[offset]
    if rows.itemsize == 2:
        return pointer(address, np.int16)[offset]
    return pointer(address, np.int32)[offset] if rows.itemsize == 4 else pointer(address, np.int64)[offset]


@jit
def _put(address: np.int64, rows: Rows, row: int, index: int, bits: int) -> None:
    offset = _offset(rows, row, index)
    if rows.itemsize == 1:
        pointer(address, np.int8)[offset] = bits
    elif rows.itemsize == 2:
        pointer(address, np.int16)[offset] = bits
    elif rows.itemsize == 4:
        pointer(address, np.int32)[offset] = bits
    else:
        pointer(address, np.int64)[offset] = bits


@jit
def _load_keys(x: int, rows: Rows, row: int, first: int, order: Order, tile: Array) -> tuple[int, int]:
    """Fills the tile from element `first` on. Returns the number of keys, and the greatest."""
    count, start = min(_TILE, rows.length - first), _offset(rows, row, first)
    is_contiguous = rows.along.block == 1 and rows.along.stride == 1
    if is_contiguous and rows.itemsize == 1:
        return count, _contiguous_keys(pointer(x + start, np.int8), 1, count, order, tile)
    if is_contiguous and rows.itemsize == 2:
        return count, _contiguous_keys(pointer(x + 2 * start, np.int16), 2, count, order, tile)
    if is_contiguous and rows.itemsize == 4:
        return count, _contiguous_keys(pointer(x + 4 * start, np.int32), 4, count, order, tile)
    for i in range(count):
        tile[i] = _key(_get(x, rows, row, first + i), rows.itemsize, order)
    return count, _bounds(tile, count)[1]


@jit
def _contiguous_keys(elements: Any, itemsize: int, count: int, order: Order, tile: Array) -> Any:
    """`_key` in 32 bits, so that a vector holds twice as many. Returns the greatest."""
    magnitudes, infinity = np.int32((1 << (8 * itemsize - 1)) - 1), np.int32(order.infinity)
    kept, flipped = np.int32(-1 if order.is_signed else 0xFF), np.int32(0 if order.largest else -1)
    greatest = np.int32(-(1 << 31))
    for i in range(count):
        bits = np.int32(elements[i])
        magnitude = np.int32(bits & magnitudes)
        of_float = np.int32(infinity + 1 if magnitude > infinity else -magnitude if bits < 0 else magnitude)
        tile[i] = key = np.int32((of_float if infinity else np.int32(bits & kept)) ^ flipped)
        greatest = max(greatest, key)
    return greatest


@jit
def _bounds(keys: Array, count: int) -> tuple[int, int]:
    low = high = keys[0]
    for i in range(count):
        low, high = min(low, keys[i]), max(high, keys[i])
    return low, high


@jit
def _select_by_insertion(x: int, rows: Rows, row: int, order: Order, best: Array, tile: Array) -> None:
    """Leaves the winners in `best`, best first."""
    keys, indices, last = best[KEY], best[INDEX], order.k - 1
    for first in range(0, rows.length, _TILE):
        count, greatest = _load_keys(x, rows, row, first, order, tile)
        if first > last and greatest <= keys[last]:
            continue
        for i in range(count):
            if first + i > last and tile[i] <= keys[last]:
                continue
            end, arriving = min(first + i, last), tile[i]
            key, index = arriving, first + i
            for place in range(end):  # swaps by masks, since no processor predicts where a key stops
                moves = -np.int64(keys[place] < arriving)
                key_change, index_change = (keys[place] ^ key) & moves, (indices[place] ^ index) & moves
                keys[place], key = keys[place] ^ key_change, key ^ key_change
                indices[place], index = indices[place] ^ index_change, index ^ index_change
            keys[end], indices[end] = key, index


@jit
def _sort_few_by_index(indices: Array, count: int) -> None:
    for i in range(1, count):
        place, index = i, indices[i]
        while place > 0 and indices[place - 1] > index:
            indices[place] = indices[place - 1]
            place -= 1
        indices[place] = index


@jit
def _select_by_histograms(x: int, rows: Rows, row: int, order: Order, best: Array, tile: Array, bins: Array) -> None:
    """Leaves the winners in `best`, by index. Candidates gather there, and are cut down to k whenever it is full."""
    keys, indices = best[KEY], best[INDEX]
    held, has_cut, cut = 0, False, 0
    for first in range(0, rows.length, _TILE):
        count, greatest = _load_keys(x, rows, row, first, order, tile)
        if has_cut and greatest <= cut:
            continue
        if held + count > len(keys):
            held, has_cut, cut = order.k, True, _keep_best(best, held, order.k, bins)
        if has_cut:
            held = _append_above(cut, tile, count, first, best, held)
            continue
        for i in range(count):
            keys[held + i], indices[held + i] = tile[i], first + i
        held += count
    _keep_best(best, held, order.k, bins)


@jit
def _append_above(cut: int, tile: Array, count: int, first: int, best: Array, held: int) -> int:
    """Few keys pass, so they are marked in a loop that vectorises, and then picked from the marks."""
    for start in range(0, count, 64):
        marks, keys = 0, tile[start:]
        for i in range(min(64, count - start)):
            marks |= int(keys[i] > cut) << i
        while marks:
            i = start + trailing_zeros(marks)
            best[KEY, held], best[INDEX, held] = tile[i], first + i
            held, marks = held + 1, marks & (marks - 1)
    return held


@jit
def _distance(low: int, high: int, shift: int) -> np.uint64:
    """(high - low) >> shift, where the difference may need all 64 bits."""
    return (np.uint64(high) - np.uint64(low)) >> np.uint64(shift)


@jit
def _keep_best(best: Array, held: int, k: int, bins: Array) -> int:
    """Packs the k best candidates to the front, in the order that they have. Returns the worst key among them."""
    keys, indices = best[KEY], best[INDEX]
    cut, high = _bounds(keys, held)
    shift, ties = 0, k
    while _distance(cut, high, shift) >= _BINS:
        shift += 8
    while shift >= 0:
        for digit in range(_BINS):
            bins[digit] = 0
        for i in range(held):
            if (keys[i] >= cut) & (_distance(cut, keys[i], shift) < _BINS):
                bins[_distance(cut, keys[i], shift)] += 1
        digit = _BINS - 1
        while bins[digit] < ties:
            ties -= bins[digit]
            digit -= 1
        cut += digit << shift
        shift -= 8
    kept = 0
    for i in range(held):
        key, is_tie = keys[i], keys[i] == cut
        keys[kept], indices[kept] = key, indices[i]
        kept += (key > cut) | (is_tie & (ties > 0))
        ties -= is_tie
    return cut


@jit
def _sort_by_key(best: Array, count: int, spare: Array, bins: Array) -> None:
    """A stable radix sort, greatest key first."""
    low, high = _bounds(best[KEY], count)
    shift, last_digit = 0, np.uint64(_BINS - 1)
    while shift < 64 and _distance(low, high, shift) > 0:
        for digit in range(_BINS):
            bins[digit] = 0
        for i in range(count):
            spare[KEY, i], spare[INDEX, i] = best[KEY, i], best[INDEX, i]
            bins[_distance(best[KEY, i], high, shift) & last_digit] += 1
        place = 0
        for digit in range(_BINS):
            bins[digit], place = place, place + bins[digit]
        for i in range(count):
            own = _distance(spare[KEY, i], high, shift) & last_digit
            best[KEY, bins[own]], best[INDEX, bins[own]] = spare[KEY, i], spare[INDEX, i]
            bins[own] += 1
        shift += 8
