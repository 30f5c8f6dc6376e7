"""A choice between two graphs, by a condition that is read on the host."""

from collections.abc import Mapping

from layouts import ArgumentError
from samebits.ir.graph import Graph
from samebits.ir.steps import Value
from samebits.lowering.resolve import lower_inner
from samebits.lowering.tracer import Tracer


def chosen_branch(ops: Tracer, condition: Value, yes: Graph, no: Graph, outer: Mapping[str, Value]) -> list[Value]:
    """The other one is not lowered, so it need not fit these shapes. `outer` has the tensors that the two read."""
    if condition.layout.count != 1:
        raise ArgumentError("its condition must have one element")
    return lower_inner(yes if ops.known(condition).item() else no, ops, outer)
