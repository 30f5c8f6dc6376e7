"""Steps that depend only on constants and shapes run once, when the plan is made.

A plan serves one set of input shapes, so what follows from shapes is truly constant in it. What follows from an
input's contents never folds.
"""

from samebits.ir.steps import Constant, Tap, Trace
from samebits.lowering.tracer import evaluate
from samebits.runtime.targets import Target


def fold_constants(trace: Trace, target: Target) -> None:
    for step in trace.steps:
        if isinstance(step.op, Tap) or not step.output.is_static:
            continue
        results = evaluate(step, [value.constant.tensor for value in step.inputs if value.constant])
        for value, result in zip(step.outputs, results, strict=True):
            value.constant = Constant(result)
        if step.launches:
            trace.removed.append((step, "folded into a constant"))
