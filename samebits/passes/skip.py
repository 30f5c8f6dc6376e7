"""A reorder that changes nothing for these shapes is skipped, and so is a requantize that keeps every code."""

import numpy as np

from layouts import Layout
from layouts.dtypes import BYTES, integer_range
from opspec import Dequantize, Quantize
from opspec.ops.max_pool import MaxPool
from samebits.ir.steps import Reshape, Step, Trace, Value
from samebits.runtime.targets import Target


def skip_idle_reorders(trace: Trace, target: Target) -> None:
    readers, replaced = trace.readers(), dict[Value, Value]()
    for step in trace.steps:
        step.inputs = [replaced.get(value, value) for value in step.inputs]
        if not _keeps_values(step):
            continue
        source, result = step.inputs[0], step.output
        if source.layout == result.layout:
            source.is_pinned |= result.is_pinned
            replaced[result] = source
            trace.removed.append((step.name, "skipped: it changes nothing"))
        elif _same_memory(source.layout, result.layout) and (None not in readers[result] or result.layout.is_dense):
            step.op, step.post = Reshape(source.layout), ()
            source.is_pinned = True
            step.notes.append("skipped: both formats put every element in the same place")
    trace.redirect(replaced)


def skip_idle_requantizing(trace: Trace, target: Target) -> None:
    """Behind a pool of codes."""
    for step in trace.steps:
        if isinstance(step.op, MaxPool) and _keeps_codes(step):
            step.post = ()


def _keeps_values(step: Step) -> bool:
    return _keeps_codes(step) if step.conversion == "float" else step.conversion == "copy"


def _keeps_codes(step: Step) -> bool:
    dtype = step.output.dtype
    if [type(each) for each in step.post] != [Dequantize, Quantize] or not step.inputs[0].dtype == dtype in BYTES:
        return False
    (scale, zero), (new_scale, new_zero) = (each.parameters for each in step.post)
    low, high = integer_range(dtype)
    codes = np.arange(low, high + 1, dtype=np.float32)[:, None]
    with np.errstate(all="ignore"):
        requantized = np.clip(np.rint((codes - zero) * scale / new_scale) + new_zero, low, high)
    return step.post[1].result_dtype(dtype) == dtype and bool(np.all(requantized == codes))


def _same_memory(a: Layout, b: Layout) -> bool:
    """As plain and blocked formats have, when there is one position and the features fill their blocks."""
    if a.is_padded or b.is_padded or not a.size == b.size == a.count > 0:
        return False
    return all(np.array_equal(a.offsets(axis), b.offsets(axis)) for axis in range(a.rank))
