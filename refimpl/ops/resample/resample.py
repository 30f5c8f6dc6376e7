"""The blocked CPU kernel of resample, whose bits `definition.py` defines."""

from collections.abc import Mapping, Sequence

import numpy as np

from layouts import Layout, Tensor
from layouts.dtypes import FLOATS, NUMPY, Array
from layouts.layout import too_large
from opspec.op import Problem
from opspec.ops.reorder import conversion
from opspec.ops.resample import Resample, rounds_to_even
from opspec.selection import as_reorder
from refimpl.ops.movement import reorder
from refimpl.ops.resample.resample_pass import Pass
from refimpl.ops.resample.resample_pick import IN_PADS, OUTSIDE, Pick
from refimpl.ops.resample.resample_taps import is_extrapolated, nearest, weigh
from refimpl.runtime.cpu import Compute


def build(problem: Problem[Resample]) -> Compute:
    op, x, y = problem.op, problem.inputs[0], problem.output
    stretches, is_fixed_point = op.stretches(x), op.is_fixed_point(x)
    if not op.blends(x):
        return _picking(problem, x, {stretch.axis: nearest(op, stretch) for stretch in stretches})

    extrapolates = any(is_extrapolated(op, stretch).any() for stretch in stretches)
    passes, betweens = [], []
    for stretch in stretches:
        taps = weigh(op, stretch, is_fixed_point)
        if stretch is stretches[-1] and not extrapolates:
            passes.append(Pass(as_reorder(problem, x), stretch.axis, taps, rounds_to_even(problem)))
            continue
        shape = [y.shape[axis] if axis == stretch.axis else size for axis, size in enumerate(x.shape)]
        betweens.append(Layout(shape, "u8" if is_fixed_point else "f32", x.format))
        passes.append(Pass(Problem(op, (x,), (betweens[-1],)), stretch.axis, taps, rounds=False))
        x = betweens[-1]
    finish = (
        _picking(problem, x, {stretch.axis: np.arange(stretch.m) for stretch in stretches}) if extrapolates else None
    )

    def compute(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        source = inputs[0]
        for number, each in enumerate(passes):
            target = _empty(betweens[number]) if number < len(betweens) else outputs[0]
            each.run(source, target)
            source = target
        if finish:
            finish([source], outputs)

    return compute


def _picking(problem: Problem[Resample], x: Layout, indices: Mapping[int, Array]) -> Compute:
    """Picks from a tensor of layout x, puts in the extrapolated results, and converts."""
    op, sources = problem.op, [x.offsets(axis) for axis in range(x.rank)]
    for stretch in op.stretches(problem.inputs[0]):
        index, length = indices[stretch.axis], x.shape[stretch.axis]
        offsets = np.where((index >= 0) & (index < length), x.axes[stretch.axis].offset(index), IN_PADS)
        sources[stretch.axis] = np.where(is_extrapolated(op, stretch), OUTSIDE, offsets)
    between = Layout(problem.output.shape, x.dtype)
    if conversion(as_reorder(problem, between)) == "copy":
        pick = Pick(problem.output, sources, op.extrapolated(x.dtype))
        return lambda inputs, outputs: pick.run(inputs[0], outputs[0])
    pick, convert = Pick(between, sources, op.extrapolated(x.dtype)), reorder.build(as_reorder(problem, between))

    def compute(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        picked = _empty(between)
        pick.run(inputs[0], picked)
        if x.dtype in FLOATS and rounds_to_even(problem):
            with np.errstate(invalid="ignore"):
                np.rint(picked.buffer, out=picked.buffer)
        convert([picked], outputs)

    return compute


def _empty(layout: Layout) -> Tensor:
    try:
        return Tensor(layout, np.empty(layout.size, NUMPY[layout.dtype]))
    except MemoryError:
        raise too_large(layout) from None
