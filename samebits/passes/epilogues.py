"""What detectors put behind a convolution: x * sigmoid(x), which becomes a post-op, and the sum with a shortcut."""

from dataclasses import replace

from layouts.dtypes import FLOATS
from opspec import RoundTo, Sigmoid, Silu
from opspec.ops.conv import Conv
from opspec.ops.elementwise import Elementwise
from opspec.ops.reorder import Reorder
from samebits.ir.steps import Step, Trace
from samebits.passes.formats import best_speed
from samebits.runtime.targets import Target


def fuse_silu(trace: Trace, target: Target) -> None:
    producers, readers = trace.producers(), trace.readers()
    for step in trace.steps:
        for x, gate in (step.inputs, step.inputs[::-1]) if _is_float_pair(step, "x0 * x1") else ():
            sigmoid = producers.get(gate)
            if sigmoid and sigmoid.conversion and (sigmoid.inputs, sigmoid.post) == ([x], (Sigmoid(),)):
                step.op, step.inputs, step.post = Reorder(), [x], (Silu(gate.dtype), *step.post)
                if readers[gate] == [step]:
                    step.absorb(sigmoid)


def fuse_residuals(trace: Trace, target: Target) -> None:
    """The convolution moves to the place of the sum, where the shortcut is ready."""
    producers, readers = trace.producers(), trace.readers()
    for step in trace.steps:
        for value, shortcut in (step.inputs[::-1], step.inputs) if _is_float_pair(step, "x0 + x1") else ():
            conv = producers.get(value)
            if not (conv and isinstance(conv.op, Conv) and conv.op.residual_at is None and readers[value] == [step]):
                continue
            before = conv.post if value.dtype == "f32" else (*conv.post, RoundTo(value.dtype))
            op = replace(conv.op, residual_at=len(before))
            fused = Step(conv.name, op, [*conv.inputs, shortcut], step.outputs, (*before, *step.post), conv.fused)
            if (speed := best_speed(fused, target)).level > best_speed(conv, target).level:
                step.notes.append(f"not fused into {conv.name}, which would run a slower kernel ({speed.reason})")
                continue
            fused.absorb(step)
            vars(step).update(vars(fused), notes=conv.notes)
            break


def _is_float_pair(step: Step, expression: str) -> bool:
    """Whether a step is just that expression, on two float tensors that are not broadcast."""
    if not isinstance(step.op, Elementwise) or step.op.expression != expression or len(step.inputs) != 2:
        return False
    return all(value.shape == step.output.shape and value.dtype in FLOATS for value in step.inputs)
