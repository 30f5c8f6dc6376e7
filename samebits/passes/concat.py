"""A concat runs in place: each input's producer writes straight into its part of the joint buffer."""

import math

import numpy as np

from layouts import Layout, Tensor
from layouts.arguments import axis_index
from opspec.ops.concat import Concat
from samebits.ir.steps import Constant, Joined, Part, Reshape, Step, Trace, Value, copy_step
from samebits.runtime.targets import Target


def concat_in_place(trace: Trace, target: Target) -> None:
    producers, readers = trace.producers(), trace.readers()
    trace.link_views()
    copies_before: dict[Step, list[Step]] = {}
    for step in reversed(trace.steps):  # an outer concat places an inner one's output first
        if not isinstance(step.op, Concat):
            continue
        if step.post or step.inputs[0].dtype != step.output.dtype:
            step.notes.append("copies: it converts its inputs")
            continue
        joint, axis, stop = step.output, axis_index(step.op.axis, step.output.rank), 0
        copies, has_placed = [], False
        for value in _rejoined(step.inputs, axis, producers):
            start, stop = stop, stop + value.shape[axis]
            part = joint.layout.view(axis, start, stop)
            if not value.layout.count:
                continue
            if _place_reshaped(value, part, step, producers, readers, target):
                has_placed = True
            elif obstacle := _obstacle(value, part, step, producers, readers, target):
                source = _in_format(value, part.format)
                copies.append(copy_step(step.name, source, Value(part), f"copies an input into place: {obstacle}"))
                copies[-1].output.base = joint.root
            else:
                for each, layout in _with_parts(value, part, readers).items():
                    each.layout = layout
                value.base, has_placed = joint.root, True
        if has_placed:
            copies_before[step] = copies
            step.inputs += [copy.output for copy in copies]
            step.op = Joined()
            step.notes.append("in place")
        else:
            step.notes += dict.fromkeys(copy.notes[0].replace(" an input into place", "") for copy in copies)
    trace.steps = [each for step in trace.steps for each in (*copies_before.get(step, ()), step)]


def _in_format(value: Value, format: str) -> Value:
    """A constant changes its format once, here, and not in every run."""
    if value.constant is None or value.layout.format == format:
        return value
    tensor = Tensor.from_array(np.asarray(value.constant.tensor), format)
    return Value(tensor.layout, Constant(tensor))


def _rejoined(values: list[Value], axis: int, producers: dict[Value, Step]) -> list[Value]:
    """Neighbouring parts that make up a whole tensor, as after a split, count as that tensor."""
    result: list[Value] = []
    source, reached, first = None, 0, 0
    for value in values:
        result.append(value)
        step = producers.get(value)
        if step is None or not isinstance(step.op, Part) or step.op.axis != axis:
            source = None
            continue
        if step.op.start == 0:
            source, first = step.inputs[0], len(result) - 1
        elif step.inputs[0] is not source or step.op.start != reached:
            source = None
        reached = step.op.stop
        if source is not None and reached == source.shape[axis]:
            result[first:], source = [source], None
    return result


def _place_reshaped(
    value: Value,
    part: Layout,
    concat: Step,
    producers: dict[Value, Step],
    readers: dict[Value, list[Step | None]],
    target: Target,
) -> bool:
    """If a value is an image with its last axes flattened, has the image written into the part, and says so."""
    reshape = producers.get(value)
    if reshape is None or reshape.op != Reshape() or readers[value] != [concat]:
        return False
    image, producer = reshape.inputs[0], producers.get(reshape.inputs[0])
    if producer is None or not producer.launches or readers[image] != [reshape] or image.base or image.is_pinned:
        return False
    if (layout := _unflattened(part, image.shape)) is None:
        return False
    if target.speed(producer.problem({image: layout})).level > target.speed(producer.problem()).level:
        return False
    image.layout, value.layout, reshape.op = layout, part, Reshape(layout)
    image.base = value.base = concat.output.root
    return True


def _unflattened(part: Layout, shape: tuple[int, ...]) -> Layout | None:
    """The same memory with the last axis split as in `shape`. Its padding must be whole rows."""
    last = part.rank - 1
    row, (lower, upper) = math.prod(shape[last + 1 :]), part.padding[last]
    if not part.order.is_plain or len(shape) < part.rank or shape[:last] != part.shape[:last]:
        return None
    if lower % row or upper % row:
        return None
    padding = [*part.padding[:last], (lower // row, upper // row), *[(0, 0)] * (len(shape) - part.rank)]
    return Layout(shape, part.dtype, padding=padding)


def _with_parts(value: Value, layout: Layout, readers: dict[Value, list[Step | None]]) -> dict[Value, Layout]:
    """The layouts of a value and of all its views, were it given this one."""
    moved = {value: layout}
    for each in (queue := [value]):
        for reader in readers[each]:
            if reader is not None and isinstance(reader.op, Part):
                moved[reader.output] = moved[each].view(reader.op.axis, reader.op.start, reader.op.stop)
                queue.append(reader.output)
    return moved


def _obstacle(
    value: Value,
    part: Layout,
    concat: Step,
    producers: dict[Value, Step],
    readers: dict[Value, list[Step | None]],
    target: Target,
) -> str | None:
    """Why a value cannot live in that part of the joint buffer."""
    producer = producers.get(value)
    if producer is None or value.constant is not None:
        return "it is an input of the graph or a constant"
    if value.base is not None:
        return "it lies in another buffer already"
    moved, affected = _with_parts(value, part, readers), [producer]
    for reader in (reader for each in moved for reader in readers[each]):
        if reader is None or isinstance(reader.op, Reshape):
            return "an output or a reshape needs it by itself"
        if reader is not concat:
            affected.append(reader)
    for step in affected:
        if step.launches and (speed := target.speed(step.problem(moved))).level > target.speed(step.problem()).level:
            return f"{step.name} would run a slower kernel ({speed.reason})"
    return None
