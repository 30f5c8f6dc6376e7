"""Elementwise steps move in front of the reshape behind a matrix product, where they can join its epilogue.

Exporters write a linear layer as reshape, product, reshape.
"""

from layouts import Layout
from opspec.ops.elementwise import Elementwise
from opspec.ops.matmul import Matmul
from samebits.ir.steps import Reshape, Step, Trace, Value
from samebits.passes.patterns import operand_pairs
from samebits.runtime.targets import Target


def hoist_over_reshapes(trace: Trace, target: Target) -> None:
    readers, before, trace.steps = trace.readers(), trace.steps, []
    products = {step.output for step in before if isinstance(step.op, Matmul) and len(readers[step.output]) == 1}
    unshaped: dict[Value, Value] = {}  # for a reshaped product that has one reader, the product

    def reshaped(name: str, x: Value, shape: tuple[int, ...]) -> Value:
        trace.steps.append(Step(name, Reshape(), [x], [Value(Layout(shape, x.dtype))]))
        return trace.steps[-1].output

    for step in before:
        own = next((x for x in step.inputs if x in unshaped), None)
        if own is not None and _follows_any_shape(step):
            product, result = unshaped[own], step.output
            step.inputs = [product if x is own else reshaped(step.name, x, product.shape) for x in step.inputs]
            step.op = Elementwise("x0 + x1") if isinstance(step.op, Elementwise) else step.op
            step.outputs = [Value(Layout(product.shape, result.dtype))]
            trace.steps.append(step)
            products.add(step.output)
            step = Step(step.name, Reshape(), [step.output], [result])
        if _regroups_rows(step) and step.inputs[0] in products and len(readers[step.output]) == 1:
            unshaped[step.output] = step.inputs[0]
        trace.steps.append(step)


def _regroups_rows(step: Step) -> bool:
    """Where the last axis changes too, the result is an image, whose sum may join a convolution instead."""
    return isinstance(step.op, Reshape) and step.inputs[0].shape[-1:] == step.output.shape[-1:]


def _follows_any_shape(step: Step) -> bool:
    """An activation, or the sum with a shortcut."""
    if not (step.conversion == "float" or operand_pairs(step, "add")) or step.problem().post_varies:
        return False
    tensors = (*step.inputs, step.output)
    is_alike = all(x.shape == step.output.shape and x.layout.is_dense and not x.is_static for x in tensors)
    return is_alike and len(step.inputs) == (1 if step.conversion else 2)
