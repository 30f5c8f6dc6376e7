"""A reduction or a matrix product behind a transpose reads the tensor in front of it instead."""

from dataclasses import replace

from opspec.ops.matmul import Matmul
from opspec.ops.reduce import Reduce
from opspec.ops.transpose import Transpose
from samebits.ir.steps import Part, Step, Trace, Value
from samebits.passes.formats import best_speed
from samebits.runtime.targets import Target

_MOST_VIEWS = 8  # between a transpose and its reader


def absorb_transposes(trace: Trace, target: Target) -> None:
    producers, before, trace.steps = trace.producers(), trace.steps, []
    for step in before:
        for number, value in enumerate(step.inputs[:2] if isinstance(step.op, (Reduce, Matmul)) else ()):
            if (found := _untransposed(value, producers)) is None:
                continue
            transpose, source, views = found
            op = _reading(step.op, number, transpose.op.order(value.rank))
            changed = replace(step, op=op, inputs=[*step.inputs[:number], source, *step.inputs[number + 1 :]])
            if op is not None and best_speed(changed, target).level <= best_speed(step, target).level:
                trace.steps += views
                step.op, step.inputs = changed.op, changed.inputs
                step.absorb(transpose)
        trace.steps.append(step)


def _untransposed(value: Value, producers: dict[Value, Step], depth: int = 0) -> tuple[Step, Value, list[Step]] | None:
    """For a transpose's output, or a part of it: the transpose, that part of its input, and the views that give it."""
    step = producers.get(value)
    if step is None or value.constant is not None or depth > _MOST_VIEWS:
        return None
    if isinstance(step.op, Transpose) and not step.post and step.inputs[0].dtype == value.dtype:
        return step, step.inputs[0], []
    if not isinstance(step.op, Part) or (found := _untransposed(step.inputs[0], producers, depth + 1)) is None:
        return None
    transpose, whole, views = found
    op = replace(step.op, axis=transpose.op.order(value.rank)[step.op.axis])
    part = Value(whole.layout.view(op.axis, op.start, op.stop))
    return transpose, part, [*views, Step(step.name, op, [whole], [part])]


def _reading(op: Reduce | Matmul, number: int, order: tuple[int, ...]) -> Reduce | Matmul | None:
    """The op that gives the same bits when its input of that number is no longer transposed."""
    if isinstance(op, Matmul):
        rank = len(order)
        if order != (*range(rank - 2), rank - 1, rank - 2) or op.code_type:
            return None
        return replace(op, transpose_b=not op.transpose_b) if number else replace(op, transpose_a=not op.transpose_a)
    kept, reduced = ([order[axis] for axis in axes] for axes in op.split_axes(len(order)))
    keeps_order = kept == sorted(kept) and (reduced == sorted(reduced) or op.function in ("max", "min"))
    return replace(op, axes=tuple(reduced)) if keeps_order and not op.keepdims else None
