"""A dequantized tensor is not stored where its readers can take the 8-bit codes, which are a quarter of the bytes."""

from dataclasses import replace

from layouts import Layout
from layouts.dtypes import BYTES, integer_range
from opspec import Dequantize, PostOp, Quantize
from opspec.ops.conv import Conv
from opspec.ops.grouped_gemm import GroupedGemm
from opspec.ops.max_pool import MaxPool
from samebits.ir.steps import Step, Trace, Value
from samebits.passes.formats import best_speed
from samebits.runtime.targets import Target


def read_codes(trace: Trace, target: Target) -> None:
    readers = trace.readers()
    for step in trace.steps:
        if (dtype := _code_type(step)) is None:
            continue
        floats, decoding, only_decodes = step.output, step.post[-1], len(step.post) == 1
        codes = step.inputs[0] if only_decodes else Value(Layout(floats.shape, dtype))
        forms = {reader: _reading(reader, floats, codes, decoding) for reader in readers[floats] if reader}
        changes = {reader: form for reader, form in forms.items() if form and _is_no_slower(form, reader, target)}
        if not only_decodes:
            changes[step] = replace(step, outputs=[codes], post=step.post[:-1])
            if not (changes.keys() >= set(readers[floats]) and _is_no_slower(changes[step], step, target)):
                continue
        for each, changed in changes.items():
            vars(each).update(vars(changed))
            if only_decodes:
                each.absorb(step)


def _code_type(step: Step) -> str | None:
    """The dtype of the codes, if the step ends by dequantizing some that it has read or made."""
    if not step.post or not isinstance(step.post[-1], Dequantize) or len(step.outputs) != 1:
        return None
    if step.output.dtype != "f32" or step.output.is_pinned or isinstance(step.op, GroupedGemm):  # see its spare rows
        return None
    if len(step.post) == 1:
        return step.inputs[0].dtype if step.conversion and step.inputs[0].dtype in BYTES else None
    adds_later = (getattr(step.op, "residual_at", None) or 0) >= len(step.post) - 1
    return step.post[-2].dtype if isinstance(step.post[-2], Quantize) and not adds_later else None


def _reading(step: Step, floats: Value, codes: Value, decoding: PostOp) -> Step | None:
    """A step with the same bits that reads the codes in place of the floats."""
    if floats in step.inputs[:-1] or any(values.size != 1 for values in decoding.parameters):
        return None
    (scale, zero_point), (low, high) = (values.item() for values in decoding.parameters), integer_range(codes.dtype)
    if scale <= 0 or not zero_point.is_integer() or not low <= zero_point <= high:
        return None
    changed = replace(step, inputs=[*step.inputs[:-1], codes])
    if isinstance(step.op, MaxPool) and _has_no_empty_window(step.op, floats):
        return replace(changed, post=(decoding, *step.post))  # the greatest code stands for the greatest value
    if isinstance(step.op, Conv) and step.op.residual_at is not None:
        return replace(changed, op=replace(step.op, residual_scale=scale, residual_zero_point=int(zero_point)))
    return None


def _has_no_empty_window(pool: MaxPool, x: Value) -> bool:
    """An empty one gives -inf, which no code stands for."""
    windows = pool.windows(x.rank - 2)
    return x.layout.count > 0 and all(w.dilation == 1 and max(w.lower, w.upper) < w.taps for w in windows)


def _is_no_slower(changed: Step, step: Step, target: Target) -> bool:
    return best_speed(changed, target).level <= best_speed(step, target).level
