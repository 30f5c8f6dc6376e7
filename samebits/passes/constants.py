"""Steps that depend only on constants and shapes run once, when the plan is made.

A plan serves one set of input shapes, so what follows from shapes is truly constant in it. What follows from an
input's contents never folds.
"""

import hashlib
import pickle
import weakref

from layouts import Layout
from samebits.ir.steps import Constant, Step, Tap, Trace, Value
from samebits.lowering.tracer import evaluate
from samebits.runtime.targets import Target

# By how they were computed. While some plan uses one, plans for other shapes take it from here.
_folded: weakref.WeakValueDictionary[bytes, Constant] = weakref.WeakValueDictionary()


def fold_constants(trace: Trace, target: Target) -> None:
    static = [step for step in trace.steps if not isinstance(step.op, Tap) and step.output.is_static]
    trace.removed += [(step.name, "folded into a constant") for step in static if step.launches]
    keys: dict[Value, bytes] = {}
    for step in static:
        for value, key in zip(step.outputs, _keys(step, keys), strict=True):
            keys[value], value.constant = key, _folded.get(key)
    trace.prune()
    for step in trace.steps:
        if step.outputs and step.output in keys:
            results = evaluate(step, [value.constant.tensor for value in step.inputs if value.constant])
            for value, result in zip(step.outputs, results, strict=True):
                value.constant = _folded[keys[value]] = Constant(result)


def _keys(step: Step, earlier: dict[Value, bytes]) -> list[bytes]:
    """For each output, a hash of all that went into it."""
    sources = [earlier.get(value) or (value.constant and value.constant.digest[1]) for value in step.inputs]
    layouts = [_fields(value.layout) for value in (*step.inputs, *step.outputs)]
    recipe = hashlib.sha256(pickle.dumps((step.op, step.post, sources, layouts))).digest()
    return [recipe + bytes([number]) for number in range(len(step.outputs))]


def _fields(layout: Layout) -> str:
    return repr((layout.shape, layout.dtype, layout.format, layout.padding))
