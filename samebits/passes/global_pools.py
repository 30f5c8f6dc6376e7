"""A reduction over the positions of an image reads a blocked format through a view, and needs no reorder."""

import math
from dataclasses import replace

from layouts import Layout
from opspec.ops.reduce import Reduce
from samebits.ir.steps import Reshape, Step, Trace, Value
from samebits.runtime.targets import Target


def reduce_in_blocks(trace: Trace, target: Target) -> None:
    """Runs when formats have been chosen. Positions keep their order, so sums keep their bits."""
    producers, before, trace.steps = trace.producers(), trace.steps, []
    for step in before:
        copy = producers.get(step.inputs[0]) if isinstance(step.op, Reduce) else None
        steps = _through_views(step, copy.inputs[0]) if copy and copy.conversion == "copy" else None
        if steps and target.speed(steps[1].problem()).level <= target.speed(step.problem()).level:
            trace.steps += steps
        else:
            trace.steps.append(step)


def _through_views(step: Step, x: Value) -> list[Step] | None:
    """A view of x as [block, position, feature of the block], its reduction, and a view back."""
    y = step.output
    if step.op.split_axes(x.rank)[0] != (0, 1) or step.problem().post_varies:
        return None
    if not (_has_whole_blocks(x.layout) and (y.layout.is_dense or _has_whole_blocks(y.layout))):
        return None
    features = x.layout.order.blocks[1]
    blocks = x.shape[0] * x.shape[1] // features
    lanes = Value(Layout((blocks, math.prod(x.shape[2:]), features), x.dtype))
    result = Value(Layout((blocks, features), y.dtype))
    reduction = replace(step, op=Reduce(step.op.function, (1,)), inputs=[lanes], outputs=[result])
    return [Step(step.name, Reshape(x.layout), [x], [lanes]), reduction, Step(step.name, Reshape(), [result], [y])]


def _has_whole_blocks(layout: Layout) -> bool:
    """Whether it is row-major but for blocks of features, with nothing in the buffer besides its elements."""
    order = layout.order
    return order.inner == (1,) and order.outer == tuple(range(layout.rank)) and layout.size == layout.count > 0
