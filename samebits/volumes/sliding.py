"""`samebits.sliding_window`."""

import itertools
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gpu import DeviceTensor
from gpu.drivers.cuda.arrays import cuda_ordinal
from gpu.drivers.opencl.arrays import is_opencl_array
from layouts import ArgumentError, ArgumentTypeError, Layout, Tensor
from layouts.arguments import integer, integers
from layouts.dtypes import FLOATS, Array
from layouts.host_arrays import host_array
from layouts.tensor import BaseTensor
from opspec import Ops
from opspec.checks import one_of
from samebits.ir import signature
from samebits.ir.graph import Graph, Input
from samebits.lowering.precision import refuse_overflow
from samebits.lowering.tracer import ValuesNeeded
from samebits.runtime.model import Model
from samebits.runtime.targets import target_of
from samebits.volumes.blending import Blender, compute, of_item
from samebits.volumes.windows import BLENDS, Corner, Windows


def sliding_window(
    model: Model,
    volume: Any,
    patch: int | Sequence[int] | None = None,
    *,
    overlap: float = 0.5,
    blend: str = "gaussian",
    batch: int = 1,
    progress: Callable[[int, int], None] | None = None,
) -> Any:
    """Runs a model on overlapping windows of a volume [B, F, ...], and returns the weighted mean of the results in f32.

    A model with several outputs gives a dict of them. `patch` is the windows' size, by default that of the model's
    input. `batch` windows run at once, which changes no bit. `progress` gets the windows done, and their total.

    Windows step by int(patch * (1 - overlap)), at least 1, and the last is moved back to end at the border. An axis
    shorter than the patch is padded with zeros on both sides, the odd one at the end. In row-major order of the
    windows, each voxel adds result * weight to one sum and weight to another, and then the first is divided by the
    second. Both sums start at +0, and each operation rounds to f32.
    """
    if not isinstance(model, Model):
        raise ArgumentTypeError(f"model must come from samebits.load, but is a {type(model).__name__}")
    name, declared = only_input(model.graph, "a sliding window")
    if isinstance(overlap, bool) or not isinstance(overlap, numbers.Real) or not 0 <= float(overlap) < 1:
        raise ArgumentError(f"overlap must be a number from 0 to below 1, not {overlap!r}")
    blend, batch = one_of(blend, BLENDS, "blend"), integer(batch, "batch", 1)
    target = target_of(model.backend)
    ops = target.ops_for([volume])
    with target_of(ops).serving([volume]) as deliver:
        source = _source(ops, volume, declared)
        windows = Windows(source.shape[2:], _patch(patch, source.shape, declared), float(overlap))
        total = source.shape[0] * windows.count
        shape = (_windows_at_once(model.graph, declared, min(batch, total)), source.shape[1], *windows.patch)
        _require_fit(model, name, shape, source.dtype)
        blender = Blender(ops, windows, blend, source.shape[0])
        waiting = ((item, corner) for item in range(source.shape[0]) for corner in windows)
        for done in range(0, total, shape[0]):
            if progress:
                progress(done, total)
            group = list(itertools.islice(waiting, shape[0]))
            for output, results in model.run({name: _patches(ops, source, windows, group, shape)}).items():
                tensor = ops.resident(ops.tensor(results))
                require_blendable({output: tensor.layout}, shape)
                blender.add(output, tensor, group)
        outputs: Mapping[str, Any] = blender.means()
        if isinstance(source, BaseTensor):
            outputs = {output: deliver(tensor, False) for output, tensor in outputs.items()}
        else:
            outputs = {output: tensor.raw().reshape(tensor.shape) for output, tensor in outputs.items()}
            if model.precision == "f16":
                refuse_overflow([source], outputs)
    if progress:
        progress(total, total)
    return outputs if len(outputs) > 1 else outputs[model.outputs[0]]


def only_input(graph: Graph, user: str) -> tuple[str, Input]:
    if len(graph.inputs) != 1:
        raise ArgumentError(f"{user} needs a model with one input, and this one has {list(graph.inputs)}")
    return next(iter(graph.inputs.items()))


def require_blendable(outputs: Mapping[str, Layout], shape: Sequence[int]) -> None:
    """`outputs` are those of a model for windows of this shape."""
    for name, layout in outputs.items():
        if layout.dtype not in FLOATS:
            raise ArgumentTypeError(
                f"output {name!r} is {layout.dtype}, which has no weighted mean; export the model's scores, not labels"
            )
        if (*layout.shape[:1], *layout.shape[2:]) != (shape[0], *shape[2:]):
            raise ArgumentError(
                f"output {name!r} has shape {list(layout.shape)} for an input of {list(shape)}; "
                "blending needs [batch, features, ...] with one result for each voxel of the patch"
            )


def _source(ops: Ops, volume: Any, declared: Input) -> Array | BaseTensor:
    """The volume where it lies. One on the host keeps its strides, since only patches of it are ever copied."""
    is_on_device = isinstance(volume, DeviceTensor) or is_opencl_array(volume) or cuda_ordinal(volume) is not None
    source: Array | BaseTensor
    if is_on_device and ops.tensor_type is not Tensor:
        source = ops.resident(signature.as_tensor(ops, volume, "volume", declared))
    else:
        source = np.asarray(volume) if isinstance(volume, BaseTensor) else host_array(volume, "volume")
    rank = len(source.shape) if declared.shape is None else len(declared.shape)
    if len(source.shape) != rank or rank < 3 or not all(source.shape):
        raise ArgumentError(
            f"volume has shape {list(source.shape)}; it needs [batch, features, ...] with no empty axis, "
            f"and as many axes as the model's input, {signature.described(declared)}"
        )
    return source


def _patch(patch: Any, shape: Sequence[int], declared: Input) -> tuple[int, ...]:
    axes = len(shape) - 2
    if patch is None:
        fixed = tuple(dim for dim in (declared.shape or ())[2:] if isinstance(dim, int))
        if len(fixed) != axes:
            raise ArgumentError(f"the model takes {signature.described(declared)}, which fixes no size; give patch")
        patch = fixed
    sizes = integers(patch, "patch", 1)
    if len(sizes) not in (1, axes):
        raise ArgumentError(f"patch has {len(sizes)} sizes; give one, or one for each of the volume's {axes} axes")
    return sizes * (axes // len(sizes))


def _windows_at_once(graph: Graph, declared: Input, batch: int) -> int:
    if declared.shape and isinstance(declared.shape[0], int):
        return max(declared.shape[0], 1)
    # Dynamic quantization takes one scale over its batch, so a window's bits would depend on its neighbours.
    return 1 if any(node.kind.startswith("DynamicQuantize") for node in graph.nodes) else batch


def _require_fit(model: Model, name: str, shape: tuple[int, ...], dtype: Any) -> None:
    """Before any kernel is built or anything allocated."""
    try:
        layout = Layout(shape, "u8" if dtype == np.bool_ else dtype)
        require_blendable(model.output_layouts({name: layout}), shape)
    except ValuesNeeded:
        return  # only a run can tell
    except (ArgumentError, ArgumentTypeError) as error:
        raise type(error)(f"with a patch of {list(shape[2:])}, {error}") from None


def _patches(
    ops: Ops, source: Array | BaseTensor, windows: Windows, group: Sequence[tuple[int, Corner]], shape: tuple[int, ...]
) -> BaseTensor:
    """A short last group is filled up with zeros, so that one plan serves all."""
    places = [(number, item, *windows.shared(corner)) for number, (item, corner) in enumerate(group)]
    if isinstance(source, BaseTensor):
        patches = ops.zeros(shape, source.dtype)
        for number, item, in_volume, in_window in places:
            compute(ops, "x0", [of_item(source, item, in_volume)], of_item(patches, number, in_window))
        return patches
    patches = np.zeros(shape, source.dtype)
    for number, item, in_volume, in_window in places:
        patches[number][:, *in_window] = source[item][:, *in_volume]
    return ops.resident(ops.flags(patches, "volume") if source.dtype == np.bool_ else ops.tensor(patches, "volume"))
