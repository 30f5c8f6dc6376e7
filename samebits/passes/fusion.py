"""Activations, casts, quantize and dequantize become post-ops of the step before them.

The rounding of the store that stood between two steps stays, as a `RoundTo`.
"""

from dataclasses import replace

from layouts import Layout
from layouts.dtypes import FLOATS
from opspec import LeakyRelu, PostOp, Quantize, Relu, RoundTo, Silu
from opspec.ops.concat import Concat
from opspec.ops.conv import Conv
from opspec.ops.grouped_gemm import GroupedGemm
from opspec.ops.reduce import Reduce
from opspec.ops.reorder import Reorder
from samebits.ir.steps import Reshape, Step, Trace, Value
from samebits.passes.formats import best_speed
from samebits.runtime.targets import Target

_LONGEST_CHAIN = 16  # each post-op's parameters take registers


def fuse_post_ops(trace: Trace, target: Target) -> None:
    _fuse_chains(trace, target)
    if any([_move_before_concats(trace), _move_before_reshapes(trace)]):
        _fuse_chains(trace, target)


def _fuse_chains(trace: Trace, target: Target) -> None:
    readers, gone = trace.readers(), set[Step]()
    for step in trace.steps:
        if step in gone or not step.launches or len(step.outputs) != 1 or step.conversion == "wrap":
            continue
        candidates, followers = [step], []
        while (follower := _follower(candidates[-1], readers[candidates[-1].output])) is not None:
            candidates.append(replace(step, outputs=follower.outputs, post=_joined(candidates[-1], follower)))
            followers.append(follower)
        while followers and (reason := _why_not(step, candidates[-1], followers[-1], target)):
            note = f"not fused into {step.name}, which would {reason}"
            candidates.pop()
            if note not in (notes := followers.pop().notes):
                notes.append(note)
        step.outputs, step.post = candidates[-1].outputs, candidates[-1].post
        for follower in followers:
            step.absorb(follower)
        gone.update(followers)
    trace.steps = [step for step in trace.steps if step not in gone]


def _why_not(step: Step, fused: Step, last: Step, target: Target) -> str | None:
    if last.clamps_integers and not fused.clamps_integers:
        return "pass its integers through f32"
    speed = best_speed(fused, target)
    return f"run a slower kernel ({speed.reason})" if speed.level > best_speed(step, target).level else None


def _follower(step: Step, readers: list[Step | None]) -> Step | None:
    """The only reader of a step's output, if it is elementwise in a way that the step can take over."""
    follower = readers[0] if len(readers) == 1 else None
    if follower is None or follower.conversion != "float" or len(step.post) + len(follower.post) >= _LONGEST_CHAIN:
        return None
    if isinstance(step.op, GroupedGemm) and not all(map(_keeps_zero, follower.post)):  # its spare rows skip post-ops
        return None
    problem = follower.problem()
    return None if problem.post_varies and problem.feature_axis != step.problem().feature_axis else follower


def _keeps_zero(post: PostOp) -> bool:
    is_symmetric = isinstance(post, Quantize) and not post.parameters[1].any()
    return is_symmetric or isinstance(post, (LeakyRelu, Relu, RoundTo, Silu))


def _joined(step: Step, follower: Step) -> tuple[PostOp, ...]:
    dtype, kinds = step.output.dtype, {type(each) for each in follower.post}
    last = step.post[-1] if step.post and getattr(step.op, "residual_at", None) != len(step.post) else None
    is_rounded = isinstance(last, (Quantize, RoundTo)) and last.dtype == dtype
    is_rounded |= follower.post[:1] == (RoundTo(dtype),)
    # Even f32 is marked before a bare conversion to integers, which a resample would round in its own way.
    needs_no_mark = bool(kinds) and RoundTo not in kinds and (Quantize in kinds or follower.output.dtype in FLOATS)
    rounding = () if is_rounded or (dtype == "f32" and needs_no_mark) else (RoundTo(dtype),)
    return (*step.post, *rounding, *follower.post)


def _move_before_concats(trace: Trace) -> bool:
    """A concat with post-ops cannot run in place, so each input gets them, where they may fuse further."""
    steps, producers = [], trace.producers()
    for step in trace.steps:
        is_movable = isinstance(step.op, Concat) and step.post and not step.problem().post_varies
        if is_movable and any(value in producers for value in step.inputs):
            parts = [Value(value.layout.replace(dtype=step.output.dtype, padding=None)) for value in step.inputs]
            name, *rest = step.fused or [step.name]
            steps += [
                Step(name, Reorder(), [x], [y], step.post, [*rest]) for x, y in zip(step.inputs, parts, strict=True)
            ]
            step.inputs, step.post, step.fused = parts, (), []
        steps.append(step)
    has_moved, trace.steps = len(steps) > len(trace.steps), steps
    return has_moved


def _move_before_reshapes(trace: Trace) -> bool:
    """Post-ops that are the same for all features go in front of the reshape behind a convolution or a reduction."""
    producers, readers, has_moved = trace.producers(), trace.readers(), False
    for step in trace.steps:
        if step.conversion != "float" or step.problem().post_varies or not step.output.layout.is_dense:
            continue
        reshape = producers.get(step.inputs[0])
        if not (reshape and reshape.op == Reshape() and readers[reshape.output] == [step]):
            continue
        source, producer = reshape.inputs[0], producers.get(reshape.inputs[0])
        if producer and isinstance(producer.op, (Conv, Reduce)) and readers[source] == [reshape]:
            between = Value(Layout(source.shape, step.output.dtype))
            first = replace(step, inputs=[source], outputs=[between])
            vars(step).update(vars(replace(reshape, inputs=[between], outputs=step.outputs)))
            vars(reshape).update(vars(first))
            has_moved = True
    return has_moved
