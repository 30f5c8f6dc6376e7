"""What networks put behind a convolution, a matrix product or a normalization joins that step's epilogue.

The rounding of each store that stood between two steps stays, as a `RoundTo`.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from layouts import Layout
from opspec import PostOp, RoundTo, Sigmoid, Silu
from opspec.ops.conv import Conv
from opspec.ops.matmul import Matmul
from opspec.ops.mvn import Mvn
from opspec.ops.reorder import Reorder
from samebits.ir.steps import Reshape, Step, Trace, Value
from samebits.passes.formats import best_speed
from samebits.passes.patterns import as_affine, float_call, operand_pairs
from samebits.runtime.targets import Target

_LONGEST_CHAIN = 24  # each post-op's parameters take registers


def fuse_silu(trace: Trace, target: Target) -> None:
    """x * sigmoid(x) becomes a post-op."""
    producers, readers = trace.producers(), trace.readers()
    for step in trace.steps:
        for x, gate in operand_pairs(step, "multiply"):
            sigmoid = producers.get(gate)
            if sigmoid and sigmoid.conversion and (sigmoid.inputs, sigmoid.post) == ([x], (Sigmoid(),)):
                step.op, step.inputs, step.post = Reorder(), [x], (Silu(gate.dtype), *step.post)
                if readers[gate] == [step]:
                    step.absorb(sigmoid)


def fuse_epilogues(trace: Trace, target: Target) -> None:
    """A convolution or a product takes over the scale, bias or residual sum behind it, with that step's post-ops.

    It moves to the place of that step, where the other operand is ready.
    """
    producers, readers = trace.producers(), trace.readers()
    for step in trace.steps:
        call = float_call(step)
        for value in dict.fromkeys(call.arguments[::-1] if call else ()):
            producer = producers.get(value)
            if not (producer and isinstance(producer.op, (Conv, Matmul)) and readers[value] == [step]):
                continue
            fused = next(_epilogue_forms(producer, step), None)
            if fused and _is_worth_fusing(producer, step, fused, target):
                fused.absorb(step)
                vars(step).update(vars(fused))
                break


def _epilogue_forms(producer: Step, step: Step) -> Iterator[Step]:
    """Single steps with the bits of the two, the cheapest first."""
    op, value, axis = producer.op, producer.output, producer.problem().feature_axis
    if step.problem().post_varies and step.problem().feature_axis != axis:
        return
    fused, before = replace(producer, outputs=step.outputs), _with_rounding(producer)
    if affine := as_affine(step, value, axis):
        yield replace(fused, post=(*before, affine, *step.post))
    for addend in (other for own, other in operand_pairs(step, "add") if own is value and op.residual_at is None):
        inputs = [*producer.inputs, addend]
        if addend.shape == value.shape:
            yield replace(fused, op=replace(op, residual_at=len(before)), inputs=inputs, post=(*before, *step.post))
        elif isinstance(op, Matmul) and not before and "bias" not in op.roles(producer.problem().inputs):
            yield replace(fused, inputs=inputs, post=step.post)


def fuse_layer_norms(trace: Trace, target: Target) -> None:
    """An MVN over the last axis takes over the scale and shift behind it, by running on [rows, features]."""
    producers, readers, steps = trace.producers(), trace.readers(), []
    for step in trace.steps:
        call = float_call(step)
        for value in call.arguments if call else ():
            mvn = producers.get(value)
            if not (mvn and isinstance(mvn.op, Mvn) and readers[value] == [step]):
                continue
            if (rewritten := _on_rows(mvn, step)) and _is_worth_fusing(mvn, step, rewritten[1], target):
                rewritten[1].absorb(step)
                steps += rewritten
                break
        else:
            steps.append(step)
    trace.steps = steps


def _on_rows(mvn: Step, step: Step) -> list[Step] | None:
    """A view of the input as rows, the MVN with the step as its post-ops, and a view back."""
    x, y = mvn.inputs[0], step.output
    is_layer_norm = mvn.op.split_axes(x.rank)[1] == (x.rank - 1,) and x.layout.is_dense and x.layout.count
    if not is_layer_norm or not y.layout.is_dense:
        return None
    if mvn.problem().post_varies or step.problem().post_varies:
        return None
    if (affine := as_affine(step, mvn.output, x.rank - 1)) is None:
        return None
    rows, result = (Value(Layout((math.prod(x.shape[:-1]), x.shape[-1]), each.dtype)) for each in (x, y))
    post = (*_with_rounding(mvn), affine, *step.post)
    fused = replace(mvn, op=replace(mvn.op, axes=(1,)), inputs=[rows], outputs=[result], post=post)
    return [Step(mvn.name, Reshape(), [x], [rows]), fused, Step(step.name, Reshape(), [result], [y])]


def _with_rounding(step: Step) -> tuple[PostOp, ...]:
    """Its post-ops, and the rounding of its store."""
    return step.post if step.output.dtype == "f32" else (*step.post, RoundTo(step.output.dtype))


def _is_worth_fusing(producer: Step, step: Step, fused: Step, target: Target) -> bool:
    if len(fused.post) > _LONGEST_CHAIN:
        return False
    if (speed := best_speed(fused, target)).level > best_speed(producer, target).level:
        step.notes.append(f"not fused into {producer.name}, which would run a slower kernel ({speed.reason})")
        return False
    return True
