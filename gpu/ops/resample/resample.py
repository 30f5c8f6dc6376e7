"""Resample's variants. Nearest elements come from `index_select`'s kernels, and weighted sums from `blend`'s."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from gpu.ops.movement.index_select import OUTSIDE, Along, IndexSelect
from gpu.ops.resample import resample_doubled
from gpu.ops.resample.blend import Blend
from gpu.ops.resample.resample_taps import nearest_indices, outside, taps_of
from gpu.runtime.launch import Input, Launch, Output, Scratch, Traits, Variant, also_for_nvidia, require
from layouts import Layout
from layouts.dtypes import FLOATS, Array, as_bits
from opspec.op import Problem
from opspec.ops.resample import Resample, rounds_to_even
from opspec.selection import as_reorder


def _index_select(problem: Problem[Resample], x: Layout, source: Any, lists: Mapping[int, Array]) -> IndexSelect:
    axes = [Along(x.axes[axis], x.shape[axis], step=1, listed=lists.get(axis)) for axis in range(x.rank)]
    extrapolates = any((indices == OUTSIDE).any() for indices in lists.values())
    fill = int(as_bits(problem.op.extrapolated(x.dtype))[0]) if extrapolates else None
    rounds = x.dtype in FLOATS and rounds_to_even(problem)
    return IndexSelect(as_reorder(problem, x), axes, rounds=rounds, fill=fill, source=source)


def _nearest(
    kernel: Callable[[IndexSelect, Traits], Launch], problem: Problem[Resample], traits: Traits
) -> list[Launch]:
    op, x = problem.op, problem.inputs[0]
    require(not op.blends(x), "only copies elements")
    lists = {stretch.axis: nearest_indices(op, stretch) for stretch in op.stretches(x)}
    return [kernel(_index_select(problem, x, Input(0), lists), traits)]


def _blended(
    kernel: Callable[[Blend, Traits], Launch], problem: Problem[Resample], traits: Traits, is_fused: bool = False
) -> list[Launch]:
    """One launch for each pass, or one for all of them; and one more to put in extrapolated results."""
    op, x, y = problem.op, problem.inputs[0], problem.output
    require(op.blends(x), "only computes weighted sums")
    stretches, is_fixed_point = op.stretches(x), op.is_fixed_point(x)
    marks = {each.axis: np.where(outside(op, each), OUTSIDE, np.arange(each.m)) for each in stretches if op.roi}
    extrapolates = any((indices == OUTSIDE).any() for indices in marks.values())
    launches: list[Launch] = []
    source: Any = Input(0)
    for group in [stretches] if is_fused else [[stretch] for stretch in stretches]:
        taps = {stretch.axis: taps_of(op, stretch, is_fixed_point) for stretch in group}
        if group[-1] is stretches[-1] and not extrapolates:
            return [
                *launches,
                kernel(Blend(as_reorder(problem, x), taps, source, Output(0), rounds_to_even(problem)), traits),
            ]
        shape = [y.shape[axis] if axis in taps else size for axis, size in enumerate(x.shape)]
        between = Layout(shape, "u8" if is_fixed_point else "f32", x.format)
        target = Scratch(between.nbytes)
        launches.append(kernel(Blend(Problem(op, (x,), (between,)), taps, source, target, rounds=False), traits))
        x, source = between, target
    return [*launches, _index_select(problem, x, source, marks).general(traits)]


def _general(problem: Problem[Resample], traits: Traits) -> Sequence[Launch]:
    if problem.op.blends(problem.inputs[0]):
        return _blended(Blend.general, problem, traits)
    return _nearest(IndexSelect.general, problem, traits)


VARIANTS = (
    *also_for_nvidia(Variant("doubled", resample_doubled.launches)),
    Variant("packs", partial(_nearest, IndexSelect.packs)),
    Variant("repeats", partial(_nearest, IndexSelect.repeats)),
    Variant("lanes", partial(_nearest, IndexSelect.lanes)),
    Variant("march", partial(_blended, Blend.march, is_fused=True)),
    Variant("passes", partial(_blended, Blend.fastest)),
    Variant("general", _general),
)
