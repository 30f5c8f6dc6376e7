"""Layers that pick or rearrange elements."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from layouts import ArgumentError
from layouts.arguments import axis_index, integer
from samebits.frontends.openvino.registry import IndexType, Ints, converter, number, numbers
from samebits.ir.steps import Value
from samebits.lowering.code_movement import joined_codes, on_codes, parts_of_codes, transposed_codes
from samebits.lowering.movement import batch_gathered, expanded, gathered, rolled, sliced
from samebits.lowering.rearrangements import depth_to_space, space_to_depth
from samebits.lowering.tracer import Tracer

_MOST_PARTS = 1 << 16
_PAST_THE_END = (1 << 63) - 1


@converter("Transpose", 1)
def transpose(ops: Tracer, x: Value, order: Value) -> Any:
    return transposed_codes(ops, x, numbers(ops, order) or list(reversed(range(x.rank))))


@converter("Concat", 1)
def concat(ops: Tracer, first: Value, *rest: Value, axis: int) -> Any:
    return joined_codes(ops, [first, *rest], axis)


@converter("Split", 1)
def split(ops: Tracer, x: Value, given_axis: Value, *, num_splits: int) -> list[Value]:
    axis = axis_index(number(ops, given_axis), x.rank)
    if not 1 <= num_splits <= _MOST_PARTS:
        raise ArgumentError(f"num_splits must be from 1 to {_MOST_PARTS}")
    return parts_of_codes(ops, x, axis, [x.shape[axis] // num_splits] * num_splits)


@converter("VariadicSplit", 1)
def variadic_split(ops: Tracer, x: Value, given_axis: Value, lengths: Value) -> list[Value]:
    axis, sizes = axis_index(number(ops, given_axis), x.rank), numbers(ops, lengths)
    if -1 in sizes:
        sizes[sizes.index(-1)] = x.shape[axis] - (sum(sizes) + 1)
    return parts_of_codes(ops, x, axis, sizes)


@converter("Slice", 8)
def slice_(ops: Tracer, x: Value, start: Value, stop: Value, step: Value, axes: Value | None = None) -> Any:
    starts, stops, steps = (numbers(ops, each) for each in (start, stop, step))
    return on_codes(
        ops, x, lambda data: sliced(ops, data, starts, stops, numbers(ops, axes) or range(len(starts)), steps)
    )


@converter("StridedSlice", 1)
def strided_slice(
    ops: Tracer,
    x: Value,
    begin: Value,
    end: Value,
    strides: Value | None = None,
    *,
    begin_mask: Ints = (),
    end_mask: Ints = (),
    new_axis_mask: Ints = (),
    shrink_axis_mask: Ints = (),
    ellipsis_mask: Ints = (),
) -> Any:
    starts, stops = numbers(ops, begin), numbers(ops, end)
    steps = numbers(ops, strides) or [1] * len(starts)
    if any((*new_axis_mask, *shrink_axis_mask, *ellipsis_mask)) or set(steps) != {1}:
        masks = {"begin": begin_mask, "end": end_mask, "new_axis": new_axis_mask, "shrink_axis": shrink_axis_mask}
        keywords: dict[str, Any] = {
            f"{name}_mask": mask[: len(starts)] for name, mask in (masks | {"ellipsis": ellipsis_mask}).items()
        }
        return on_codes(ops, x, lambda data: ops.strided_slice(data, starts, stops, steps, **keywords))
    starts = [0 if any(begin_mask[axis : axis + 1]) else each for axis, each in enumerate(starts)]
    stops = [_PAST_THE_END if any(end_mask[axis : axis + 1]) else each for axis, each in enumerate(stops)]
    return on_codes(ops, x, lambda data: sliced(ops, data, starts, stops, range(len(starts)), steps))


@converter("Broadcast", 1, 3)
def broadcast(
    ops: Tracer,
    x: Value,
    target: Value,
    axes: Value | None = None,
    *,
    mode: Literal["numpy", "bidirectional", "explicit", "none"] = "numpy",
) -> Any:
    shape, sizes = numbers(ops, target), list(x.shape)
    if mode in ("explicit", "none"):
        placed = dict(zip(numbers(ops, axes), x.shape, strict=True))
        if list(placed) != sorted(placed):
            raise ArgumentError("axes_mapping must ascend")
        sizes = [placed.get(axis, 1) for axis in range(len(shape))]
    result = on_codes(
        ops, x, lambda data: expanded(ops, data if data.rank == len(sizes) else ops.reshape(data, sizes), shape)
    )
    if mode != "bidirectional" and list(result.shape) != shape:
        raise ArgumentError(f"x does not broadcast to {shape}")
    return result


@converter("Tile", 1)
def tile(ops: Tracer, x: Value, repeats: Value) -> Any:
    return on_codes(ops, x, lambda data: ops.tile(data, numbers(ops, repeats)))


@converter("Roll", 7)
def roll(ops: Tracer, x: Value, given_shifts: Value, given_axes: Value) -> Any:
    shifts, axes = numbers(ops, given_shifts), numbers(ops, given_axes)
    return on_codes(ops, x, lambda data: rolled(ops, data, shifts * len(axes) if len(shifts) == 1 else shifts, axes))


@converter("ShuffleChannels", 1, 3)
def shuffle_channels(ops: Tracer, x: Value, *, axis: int = 1, group: int = 1) -> Any:
    axis = axis_index(axis, x.rank)
    grouped = [
        math.prod(x.shape[:axis]),
        group,
        x.shape[axis] // integer(group, "group", 1),
        math.prod(x.shape[axis + 1 :]),
    ]
    return on_codes(ops, x, lambda data: ops.reshape(ops.transpose(ops.reshape(data, grouped), (0, 2, 1, 3)), x.shape))


def _blocks(
    move: Callable[..., Any], ops: Tracer, x: Value, *, block_size: int, mode: Literal["blocks_first", "depth_first"]
) -> Any:
    return on_codes(ops, x, lambda data: move(ops, data, block_size, mode == "blocks_first"))


converter("DepthToSpace", 1)(partial(_blocks, depth_to_space))
converter("SpaceToDepth", 1)(partial(_blocks, space_to_depth))


@converter("Gather", 1, 7, 8)
def gather(ops: Tracer, x: Value, indices: Value, given_axis: Value, *, batch_dims: int = 0) -> Any:
    axis, shared = number(ops, given_axis), batch_dims + indices.rank if batch_dims < 0 else batch_dims
    if shared:
        return on_codes(ops, x, lambda data: batch_gathered(ops, data, indices, axis, shared))
    return on_codes(ops, x, lambda data: gathered(ops, data, indices, axis, elements=False))


@converter("GatherElements", 6)
def gather_elements(ops: Tracer, x: Value, indices: Value, *, axis: int) -> Any:
    return on_codes(ops, x, lambda data: gathered(ops, data, indices, axis, elements=True))


@converter("TopK", 1, 3, 11)
def topk(
    ops: Tracer,
    x: Value,
    k: Value,
    *,
    axis: int,
    mode: Literal["max", "min"],
    sort: Literal["value", "index", "none"],
    index_element_type: IndexType = "i32",
    stable: bool = False,
) -> Any:
    """It is always stable. With `sort` "none", which leaves the order open, the best comes first, as in ONNX."""
    count, order = min(number(ops, k), x.shape[axis_index(axis, x.rank)]), "index" if sort == "index" else "value"
    return ops.topk(x, count, axis=axis, largest=mode == "max", sort=order, index_dtype=index_element_type)
