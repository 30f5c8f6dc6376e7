"""Resolves a graph, for one set of input shapes, into a trace of concrete steps."""

from collections.abc import Callable

from layouts import ArgumentError, ArgumentTypeError
from layouts.dtypes import FLOATS
from samebits.ir.graph import Graph, Node, Output
from samebits.ir.steps import Port, Trace, Value
from samebits.lowering.tracer import Tracer

# Sees each input and output of each node, and returns the value to go on with.
Hook = Callable[[Tracer, Port], Value]

_FAULTS = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError)  # a damaged file can cause any


def resolve(graph: Graph, ops: Tracer, hook: Hook | None = None) -> Trace:
    trace = ops.trace
    values = {name: ops.value(constant) for name, constant in graph.constants.items()}
    for name, value in trace.inputs.items():
        ops.begin(name)
        values[name] = ops.cast(value, ops.result_dtype(value.dtype, value))

    def through_port(node: Node, port: str, value: Value) -> Value:
        value = value if hook is None else hook(ops, Port(node.name, port, value))
        trace.ports.append(Port(node.name, port, value))
        return value

    for node in graph.nodes:
        ops.begin(node.name)
        try:
            inputs = [through_port(node, f"src{i}", values[n]) if n else None for i, n in enumerate(node.inputs)]
            results = node.lower(ops, *inputs)
            results = results if isinstance(results, (tuple, list)) else [results]
            if any(node.outputs[len(results) :]):
                raise ArgumentError(f"it has {len(node.outputs)} outputs, but only {len(results)} can be made")
            for number, (name, result) in enumerate(zip(node.outputs, results, strict=False)):
                if name:
                    values[name] = through_port(node, f"dst{number}", ops.value(result))
        except _FAULTS as error:
            is_ours = isinstance(error, (ArgumentError, ArgumentTypeError))
            given = ", ".join(f"{values[n].dtype} {list(values[n].shape)}" for n in node.inputs if n)
            message = f"node {node.name!r} ({node.kind} of {given or 'no tensors'}): {error}"
            raise (type(error) if is_ours else ArgumentError)(message) from (None if is_ours else error)
    for name, output in graph.outputs.items():
        ops.begin(name)
        trace.outputs[name] = _deliverable(ops, values[output.source], output)
    trace.prune()
    return trace


def _deliverable(ops: Tracer, value: Value, output: Output) -> Value:
    """An output has its declared dtype, and is dense unless it was given a format or padding."""
    is_pinned = value.is_pinned
    if ops.precision and value.dtype in FLOATS and output.dtype in FLOATS:
        value = ops.cast(value, str(output.dtype))
    if not is_pinned and not value.layout.is_dense:
        value = ops.reorder(value, "plain")
    value.is_pinned = True
    return value
