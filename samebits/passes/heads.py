"""Attention reads and writes through strides, so the transposes around it become views."""

from layouts import Layout
from opspec.ops.attention import Attention
from opspec.ops.transpose import Transpose
from samebits.ir.steps import Part, Reshape, Step, Trace, Value
from samebits.runtime.targets import Target

_LETTERS = "bfyx"


def split_heads_in_place(trace: Trace, target: Target) -> None:
    """A part of one projection for q, k and v is copied to be reshaped into heads. It becomes a part of their heads."""
    producers, before, trace.steps = trace.producers(), trace.steps, []
    transposes = {producers.get(x) for step in before if isinstance(step.op, Attention) for x in step.inputs[:3]}
    heads = {step.inputs[0] for step in transposes if step and isinstance(step.op, Transpose)}
    for step in before:
        copy = producers.get(step.inputs[0]) if isinstance(step.op, Reshape) and step.output in heads else None
        part = producers.get(copy.inputs[0]) if copy and copy.conversion == "copy" else None
        if part and isinstance(part.op, Part) and _is_whole_heads(part, step.output):
            whole, (*rows, _, size) = part.inputs[0], step.output.shape
            every = Value(Layout((*rows, whole.shape[2] // size, size), whole.dtype))
            trace.steps.append(Step(step.name, Reshape(), [whole], [every]))
            step.op, step.inputs = Part(2, part.op.start // size, part.op.stop // size), [every]
            step.output.layout = every.layout.view(2, step.op.start, step.op.stop)
        trace.steps.append(step)


def _is_whole_heads(part: Step, heads: Value) -> bool:
    whole, size = part.inputs[0], heads.shape[-1]
    if (whole.rank, part.op.axis, whole.shape[:2]) != (3, 2, heads.shape[:2]) or not heads.layout.count:
        return False
    return whole.layout.is_dense and not heads.is_pinned and whole.shape[2] % size == part.op.start % size == 0


def view_transposes(trace: Trace, target: Target) -> None:
    """Runs when every layout is final. Such a view has its input's memory, in a format that names the axes anew."""
    trace.link_views()
    producers, readers = trace.producers(), trace.readers()
    for step in (step for step in trace.steps if isinstance(step.op, Attention)):
        for x in step.inputs[:3]:
            transpose = producers.get(x)
            if transpose and _only_transposes(transpose) and set(readers[x]) == {step}:
                _make_view(transpose, step, x, _permuted(transpose.inputs[0].layout, transpose.op.order(4)), target)
        transpose, *others = readers[step.output] or [None]
        if transpose and not others and _only_transposes(transpose) and step.output.base is None:
            inverse = tuple(transpose.op.order(4).index(axis) for axis in range(4))
            _make_view(transpose, step, step.output, _permuted(transpose.output.layout, inverse), target)


def _only_transposes(step: Step) -> bool:
    if not isinstance(step.op, Transpose) or step.post or step.output.base is not None:
        return False
    x, y = step.inputs[0], step.output
    has_blocks = bool(x.layout.order.inner or y.layout.order.inner)
    return x.dtype == y.dtype and x.root.constant is None and not has_blocks and not y.layout.is_padded


def _permuted(layout: Layout, order: tuple[int, ...]) -> Layout:
    """The same memory, with axis i standing for the layout's axis order[i]."""
    name = "".join(_LETTERS[order.index(axis)] for axis in layout.order.outer)
    return Layout([layout.shape[axis] for axis in order], layout.dtype, name, [layout.padding[axis] for axis in order])


def _make_view(transpose: Step, attention: Step, between: Value, layout: Layout, target: Target) -> None:
    if between.is_pinned:
        return
    speed = target.speed(attention.problem({between: layout}))
    if speed.level > target.speed(attention.problem()).level:
        transpose.notes.append(f"not a view, or {attention.name} would run a slower kernel ({speed.reason})")
        return
    between.layout = layout
    transpose.op = Reshape(transpose.inputs[0].layout)
    transpose.notes.append(f"a view: {attention.name} follows the strides")
