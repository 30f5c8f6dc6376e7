"""The blocked CPU kernel of MVN, whose bits `definition.py` defines.

Groups that lie side by side in memory are measured together as a bundle. A row holds one element for every lane of
every group of the bundle, in slot lane * width + group, so each loop below is elementwise.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from layouts import Layout, Tensor
from layouts.dtypes import BYTES, Array
from layouts.layout import merged_axes
from opspec.op import Problem
from opspec.ops.mvn import LANE_DEPTH, Mvn, lane_count
from refimpl.access.memory import Reader, Runs, load, reader
from refimpl.access.tiling import outer_sum, strided
from refimpl.arithmetic.intrinsics import fma
from refimpl.arithmetic.scalars import f32
from refimpl.ops.movement.transform import Transform
from refimpl.runtime.cpu import Compute
from refimpl.runtime.jit import jit
from refimpl.runtime.scratch import aligned
from refimpl.runtime.threads import in_parallel

COUNT, HIGH, LOW, M2 = range(4)
_MAX_WIDTH = 32


class Bundles(NamedTuple):
    """Element i of group g of bundle b lies at origins[b] + g + lines[i // line_length] + i % line_length * step."""

    origins: Array
    first_groups: Array  # one per bundle, and the number of groups at the end
    lines: Array
    line_length: int
    step: int
    length: int
    lanes: int


def build(problem: Problem[Mvn]) -> Compute:
    op, x = problem.op, problem.inputs[0]
    kept, _ = op.split_axes(x.rank)
    bundles = _bundles(x, op)
    group_strides = (math.prod(x.shape[k] for k in kept if k > a) if a in kept else 0 for a in range(x.rank))
    transform = Transform(problem, strided(group_strides))

    def compute(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        moments = _moments(inputs[0], bundles)
        _to_terms(moments, f32(bundles.length), f32(op.eps), op.eps_mode == "inside_sqrt", op.normalize_variance)
        transform.run(inputs[0], outputs[0], moments[HIGH:])

    return compute


def _bundles(x: Layout, op: Mvn) -> Bundles:
    kept, reduced = op.split_axes(x.rank)
    groups = outer_sum(x.offsets(axis) for axis in kept)
    numbers = np.arange(len(groups))
    after_gap = np.diff(groups, prepend=groups[0] - 2) != 1
    since_gap = numbers - np.maximum.accumulate(np.where(after_gap, numbers, 0))
    first_groups = np.flatnonzero(since_gap % _MAX_WIDTH == 0)

    split = next(i for i in range(len(reduced) + 1) if _is_one_line(x, reduced[i:]))
    line_length, step = (merged_axes(x, reduced[split:]) or [(1, 1)])[0]
    lines = outer_sum(x.offsets(axis) if i < split else x.offsets(axis)[:1] for i, axis in enumerate(reduced))
    length = op.group_length(x)
    ends = np.append(first_groups, len(groups))
    return Bundles(groups[first_groups], ends, lines, line_length, step, length, lane_count(length))


def _is_one_line(x: Layout, axes: Sequence[int]) -> bool:
    walk = merged_axes(x, axes)
    return walk is not None and len(walk) <= 1


def _moments(x: Tensor, bundles: Bundles) -> Array:
    """f32 [COUNT, HIGH, LOW, M2] by group."""
    segments, groups = -(-bundles.length // (bundles.lanes * LANE_DEPTH)), int(bundles.first_groups[-1])
    exact = x.dtype in BYTES
    partials = np.zeros((2, segments, groups), np.int64) if exact else np.empty((4, segments, groups), np.float32)

    def measure(start: int, stop: int) -> None:
        scratch = aligned((9, bundles.lanes * _MAX_WIDTH), np.float32)
        run = Runs(np.zeros(1, np.int64), np.zeros(1, np.int64), 0, 0, 0)
        (_sum_bytes if exact else _measure_floats)(reader(x.buffer), bundles, start, stop, partials, scratch, run)

    jobs = len(bundles.origins) * segments
    in_parallel(measure, jobs, x.layout.count // jobs)
    if exact:
        moments = np.empty((4, groups), np.float32)
        _sums_to_moments(partials.sum(axis=1), bundles.length, moments)
        return moments
    _merge_tree(partials.reshape(4, -1), segments, groups, np.empty((4, segments // 2 * groups), np.float32))
    return partials[:, 0].copy()


@jit
def _load_row(x: Reader, bundles: Bundles, bundle: int, first: int, run: Runs, row: Array) -> int:
    """Loads the bundle's elements from `first` on, one per lane. Returns how many slots that fills."""
    width = bundles.first_groups[bundle + 1] - bundles.first_groups[bundle]
    count = max(0, min(bundles.lanes, bundles.length - first))
    lane = 0
    while lane < count:
        line, along = divmod(first + lane, bundles.line_length)
        taken = min(count - lane, bundles.line_length - along)
        origin = bundles.origins[bundle] + bundles.lines[line] + along * bundles.step
        if width == bundles.step:
            load(x, origin, Runs(run.starts, run.slots, taken * width, 1, 1), row[lane * width :])
        elif width < taken and width < 8:
            for group in range(width):
                along_line = Runs(run.starts, run.slots, taken, bundles.step, width)
                load(x, origin + group, along_line, row[lane * width + group :])
        else:
            for i in range(taken):
                load(x, origin + i * bundles.step, Runs(run.starts, run.slots, width, 1, 1), row[(lane + i) * width :])
        lane += taken
    return count * width


@jit
def _measure_floats(
    x: Reader, bundles: Bundles, start: int, stop: int, partials: Array, scratch: Array, run: Runs
) -> None:
    states, spare, row = scratch[:4], scratch[4:8], scratch[8]
    count, pivot, mean, m2 = states[COUNT], states[HIGH], states[LOW], states[M2]
    for job in range(start, stop):
        bundle, segment = divmod(job, partials.shape[1])
        first = segment * bundles.lanes * LANE_DEPTH
        slots = _load_row(x, bundles, bundle, first, run, row)
        for i in range(slots):
            count[i], pivot[i], mean[i], m2[i] = f32(0), row[i], f32(0), f32(0)
        for k in range(1, LANE_DEPTH + 1):
            filled = slots if k == 1 else _load_row(x, bundles, bundle, first + (k - 1) * bundles.lanes, run, row)
            weight = f32(1) / f32(k)
            for i in range(filled):
                d = row[i] - pivot[i]
                e = d - mean[i]
                moved = fma(e, weight, mean[i])
                count[i], mean[i], m2[i] = f32(k), moved, fma(e, d - moved, m2[i])
        for i in range(slots):
            pivot[i], mean[i] = _split(pivot[i], mean[i])
        group, width = bundles.first_groups[bundle], bundles.first_groups[bundle + 1] - bundles.first_groups[bundle]
        _merge_tree(states, slots // width, width, spare)
        for field in range(4):
            for i in range(width):
                partials[field, segment, group + i] = states[field, i]


@jit
def _split(a: f32, b: f32) -> tuple[f32, f32]:
    total = a + b
    return total, b - (total - a)


@jit
def _merge_tree(states: Array, leaves: int, width: int, spare: Array) -> None:
    """Merges `leaves` states of `width` groups each, neighbour with neighbour, into the first `width` slots."""
    while leaves > 1:
        merges = leaves // 2
        for field in range(4):
            _unzip(states[field], spare[field], leaves, width)
        count, high, low, m2 = states[COUNT], states[HIGH], states[LOW], states[M2]
        for i in range(merges * width):
            total = count[i] + spare[COUNT, i]
            w = spare[COUNT, i] / total
            d = (spare[HIGH, i] - high[i]) + (spare[LOW, i] - low[i])
            m2[i] = fma(d * d, count[i] * w, m2[i] + spare[M2, i])
            high[i], low[i] = _split(high[i], fma(d, w, low[i]))
            count[i] = total
        leaves -= merges


@jit
def _unzip(values: Array, odd: Array, leaves: int, width: int) -> None:
    """Packs the even leaves to the front of `values`, and the odd ones into `odd`."""
    if width == 1:
        for pair in range(leaves // 2):
            values[pair], odd[pair] = values[2 * pair], values[2 * pair + 1]
        values[leaves // 2] = values[leaves - 1]
        return
    for leaf in range(1, leaves):
        source, target = values[leaf * width :], (odd if leaf % 2 else values)[leaf // 2 * width :]
        for i in range(width):
            target[i] = source[i]


@jit
def _sum_bytes(x: Reader, bundles: Bundles, start: int, stop: int, sums: Array, scratch: Array, run: Runs) -> None:
    """A lane's sums stay below 2^24, so f32 holds them exactly."""
    total, squares, row = scratch[0], scratch[1], scratch[2]
    for job in range(start, stop):
        bundle, segment = divmod(job, sums.shape[1])
        group, width = bundles.first_groups[bundle], bundles.first_groups[bundle + 1] - bundles.first_groups[bundle]
        for i in range(bundles.lanes * width):
            total[i] = squares[i] = 0
        for k in range(LANE_DEPTH):
            for i in range(_load_row(x, bundles, bundle, (segment * LANE_DEPTH + k) * bundles.lanes, run, row)):
                total[i] += row[i]
                squares[i] += row[i] * row[i]
        for i in range(width):
            whole_total = whole_squares = 0
            for lane in range(bundles.lanes):
                whole_total += int(total[lane * width + i])
                whole_squares += int(squares[lane * width + i])
            sums[0, segment, group + i], sums[1, segment, group + i] = whole_total, whole_squares


@jit
def _sums_to_moments(sums: Array, n: int, moments: Array) -> None:
    for group in range(sums.shape[1]):
        total, squares = sums[0, group], sums[1, group]
        high = (2 * total + n) // (2 * n)
        rest = f32(total - n * high)
        low = rest / f32(n)
        moments[HIGH, group], moments[LOW, group] = high, low
        moments[M2, group] = fma(-low, rest, f32(squares - 2 * high * total + high * high * n))


@jit
def _to_terms(moments: Array, n: f32, eps: f32, inside_sqrt: bool, normalize_variance: bool) -> None:
    """Turns the rows (high, low, m2) into (high, r, -low * r)."""
    for group in range(moments.shape[1]):
        variance = moments[M2, group] / n
        divisor = np.sqrt(variance + eps) if inside_sqrt else np.sqrt(variance) + eps
        r = f32(1) if not normalize_variance else f32(0) if divisor == 0 else f32(1) / divisor
        moments[LOW, group], moments[M2, group] = r, -moments[LOW, group] * r
