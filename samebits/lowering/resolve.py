"""Resolves a graph, for one set of input shapes, into a trace of concrete steps."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from layouts import ArgumentError, ArgumentTypeError
from layouts.dtypes import FLOATS
from samebits.ir.graph import Graph, Node, Output
from samebits.ir.steps import Port, Trace, Value
from samebits.lowering.index_checks import add_index_checks
from samebits.lowering.precision import choose_widths
from samebits.lowering.tracer import Tracer, Width

# Sees each input and output of each node, and returns the value to go on with.
Hook = Callable[[Tracer, Port], Value]

_FAULTS = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError)  # a damaged file can cause any


class _Survey(NamedTuple):
    """What reduced precision means for a graph's nodes and tensors, by their names."""

    widths: dict[str, Width]  # a node that only hands on a value is missing
    floats: set[str]  # the tensors that are f32 in the model as it is written
    wide_inputs: set[str]
    parameters: set[str]


def resolve(graph: Graph, ops: Tracer, hook: Hook | None = None) -> Trace:
    values = {name: ops.value(constant) for name, constant in graph.constants.items()} | ops.trace.inputs
    if ops.precision is None:
        for node in graph.nodes:
            ops.begin(node.name)
            _lower(node, ops, values, hook)
    else:
        _lower_narrow(graph, ops, values, hook)
    for name, output in graph.outputs.items():
        ops.begin(name)
        ops.trace.outputs[name] = _deliverable(ops, values[output.source], output)
    add_index_checks(ops)
    ops.trace.prune()
    return ops.trace


def lower_inner(graph: Graph, ops: Tracer, outer: Mapping[str, Value]) -> list[Value]:
    """The outputs of a graph inside the node that is being lowered. All its steps count as that node's."""
    values = dict(outer) | {name: ops.value(constant) for name, constant in graph.constants.items()}
    ports = len(ops.trace.ports)
    for node in graph.nodes:
        _lower(node, ops, values, None)
    del ops.trace.ports[ports:]
    return [values[output.source] for output in graph.outputs.values()]


def _lower(
    node: Node, ops: Tracer, values: dict[str, Value], hook: Hook | None, converted: Mapping[str, Value] | None = None
) -> None:
    """Adds the node's outputs to `values`. `converted` has the inputs that it reads in another width."""

    def through_port(port: str, value: Value) -> Value:
        value = value if hook is None else hook(ops, Port(node.name, port, value))
        ops.trace.ports.append(Port(node.name, port, value))
        return value

    sources = {name: values[name] for name in node.inputs if name} | dict(converted or {})
    try:
        inputs = [through_port(f"src{i}", sources[name]) if name else None for i, name in enumerate(node.inputs)]
        results = node.lower(ops, *inputs)
        results = results if isinstance(results, (tuple, list)) else [results]
        if any(node.outputs[len(results) :]):
            raise ArgumentError(f"it has {len(node.outputs)} outputs, but only {len(results)} can be made")
        for number, (name, result) in enumerate(zip(node.outputs, results, strict=False)):
            if name:
                values[name] = through_port(f"dst{number}", ops.value(result))
    except _FAULTS as error:
        is_ours = isinstance(error, (ArgumentError, ArgumentTypeError))
        given = ", ".join(f"{sources[n].dtype} {list(sources[n].shape)}" for n in node.inputs if n)
        message = f"node {node.name!r} ({node.kind} of {given or 'no tensors'}): {error}"
        raise (type(error) if is_ours else ArgumentError)(message) from (None if is_ours else error)


def _surveyed(graph: Graph, ops: Tracer) -> _Survey:
    """Lowers every node in f32, for the rule of `precision` to read."""
    values = {name: ops.value(constant) for name, constant in graph.constants.items()}
    declared = graph.inputs | graph.optional_inputs
    for name, value in ops.trace.inputs.items():
        values[name] = ops.cast(value, declared[name].held_dtype)
    inputs = {name: values[name] for name in ops.trace.inputs}
    for node in graph.nodes:
        ops.begin(node.name, Width.WIDE)
        _lower(node, ops, values, None)
    handed_on = (values[output.source] for output in graph.outputs.values() if output.is_handed_on)
    ops.parameters.update(value for value in handed_on if not value.is_static)
    widths = choose_widths(ops, set(inputs.values()), [values[output.source] for output in graph.outputs.values()])
    return _Survey(
        widths.nodes,
        {name for name, value in values.items() if value.dtype == "f32"},
        {name for name, value in inputs.items() if value in widths.wide_inputs},
        {name for name, value in values.items() if value in ops.parameters},
    )


def _lower_narrow(graph: Graph, ops: Tracer, values: dict[str, Value], hook: Hook | None) -> None:
    survey = _surveyed(graph, ops.twin())
    kept_wide = set(survey.wide_inputs)  # tensors that are f32 by the rule, and not because a node asked for it
    for name in ops.trace.inputs:
        ops.begin(name)
        narrow = ops.narrowed(values[name])
        values[name] = values[name] if name in kept_wide else narrow
    for node in graph.nodes:
        floats = [name for name in node.inputs if name in survey.floats]
        width = survey.widths.get(node.name)
        if width is None:  # it hands on its first input, in the width that this has
            width = Width.WIDE if floats and values[floats[0]].dtype == "f32" else Width.NARROW
            kept_wide.update(node.outputs if kept_wide.intersection(floats[:1]) else ())
        elif width is not Width.NARROW:
            kept_wide.update(node.outputs)
        ops.begin(node.name, width)
        if width is Width.NARROW:
            data = [name for name in floats if name in kept_wide and name not in survey.parameters]
            converted = {name: ops.narrowed(values[name]) for name in data if not values[name].is_static}
        else:
            converted = {name: ops.widened(values[name]) for name in floats}
        _lower(node, ops, values, hook, converted)
    for name, output in graph.outputs.items():
        if output.is_handed_on and output.source in survey.floats:
            ops.begin(name, Width.WIDE)
            values[output.source] = ops.widened(values[output.source])


def _deliverable(ops: Tracer, value: Value, output: Output) -> Value:
    """An output has its declared dtype, and is dense unless it was given a format or padding."""
    is_pinned = value.is_pinned
    if ops.precision and value.dtype in FLOATS and output.dtype in FLOATS:
        value = ops.cast(value, str(output.dtype))
    if not is_pinned and not value.layout.is_dense:
        value = ops.reorder(value, "plain")
    value.is_pinned = True
    return value
