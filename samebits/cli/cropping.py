"""Whether a model crops its image. Sizes cannot tell: a crop to half the size looks like a stride of 2."""

from collections.abc import Collection, Mapping

from layouts.dtypes import Array
from layouts.nifti_axes import SPACE, Axes
from opspec.ops.conv import Conv
from opspec.ops.deconv import Deconv
from opspec.ops.resample import Resample
from opspec.ops.strided_slice import StridedSlice
from opspec.pooling import Pool
from samebits import Model
from samebits.ir import signature
from samebits.ir.steps import Part, Step, Value
from samebits.lowering.resolve import resolve
from samebits.lowering.tracer import Tracer


def crops(model: Model, inputs: Mapping[str, Array], axes: Axes, precision: str | None) -> bool:
    """Whether each way from the inputs to the output changes the extent. `axes` tells how the image was read."""
    declared = signature.fed(model.graph, inputs)
    given = {name: signature.as_tensor(model.backend, inputs[name], name, declared[name]) for name in declared}
    trace = resolve(model.graph, Tracer(given, precision=precision))
    space = {*range(2, len(axes)), *(place for place, axis in enumerate(axes) if axis is not None and axis < SPACE)}
    whole: set[Value] = set(trace.inputs.values())
    for step in trace.steps:
        sources = step.inputs[:1] if isinstance(step.op, Conv) else step.inputs
        if whole.intersection(sources) and not (sources[0].rank == len(axes) and _changes_extent(step, space)):
            whole.update(step.outputs)
    return trace.outputs[model.outputs[0]] not in whole


def _changes_extent(step: Step, space: Collection[int]) -> bool:
    op, x, y = step.op, step.inputs[0], step.output
    if isinstance(op, Resample):
        return op.coordinates == "tf_crop_and_resize" and any(tuple(ends) != (0, 1) for ends in op.roi or ())
    if isinstance(op, Conv):
        strides = {axis: each.stride for axis, each in enumerate(op.windows(x.layout, step.inputs[1].layout), 2)}
    elif isinstance(op, Pool):
        strides = {axis: each.stride for axis, each in enumerate(op.windows(x.rank - 2), 2)}
    elif isinstance(op, StridedSlice):
        moves = op.selection(x.layout).moves
        strides = {axis: abs(n) for axis, n in moves if axis is not None and axis in space}
    elif isinstance(op, Part) or op.name == "pad":
        strides = dict.fromkeys(space, 1)
    else:
        return False
    fine, coarse = (y, x) if isinstance(op, Deconv) else (x, y)
    return x.rank == y.rank and any(abs(fine.shape[a] - coarse.shape[a] * n) >= n for a, n in strides.items())
