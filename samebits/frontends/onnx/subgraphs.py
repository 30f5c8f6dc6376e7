"""The graphs inside nodes, which may read any tensor of the graphs around them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import onnx

from layouts import ArgumentError
from samebits.frontends.faults import Unsupported
from samebits.frontends.limits import MAX_BRANCH_NESTING
from samebits.ir.graph import Graph, Node
from samebits.ir.steps import Value
from samebits.lowering.branches import chosen_branch
from samebits.lowering.tracer import Tracer


def inner_graphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [graph for each in node.attribute for graph in ([each.g] if each.HasField("g") else each.graphs)]


def all_nodes(nodes: Iterable[onnx.NodeProto], label: str = "the model", depth: int = 0) -> Iterator[onnx.NodeProto]:
    """These, and those inside them at any depth."""
    if depth > MAX_BRANCH_NESTING:
        raise ArgumentError(f"{label}: its branches nest past the limit of {MAX_BRANCH_NESTING} levels")
    for node in nodes:
        yield node
        for graph in inner_graphs(node):
            yield from all_nodes(graph.node, label, depth + 1)


def all_graphs(graph: onnx.GraphProto, label: str = "the model") -> list[onnx.GraphProto]:
    return [graph, *(inner for node in all_nodes(graph.node, label) for inner in inner_graphs(node))]


def outer_names(node: onnx.NodeProto) -> list[str]:
    """What the graphs inside a node read, and do not define."""
    names: dict[str, None] = {}
    for graph in inner_graphs(node):
        own = {"", *(each.name for each in (*graph.input, *graph.initializer))}
        own.update(name for inner in graph.node for name in inner.output)
        read = [name for inner in graph.node for name in (*inner.input, *outer_names(inner))]
        names |= dict.fromkeys(name for name in (*read, *(each.name for each in graph.output)) if name not in own)
    return list(names)


def branches_of(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    """Those of an If: for true, and for false."""
    graphs = {each.name: each.g for each in node.attribute if each.HasField("g")}
    if (
        set(graphs) != {"then_branch", "else_branch"}
        or len(node.attribute) != 2
        or list(map(bool, node.input)) != [True]
    ):
        raise Unsupported("If: it needs one input, and the attributes then_branch and else_branch")
    if any(graph.input or len(graph.output) != len(node.output) for graph in graphs.values()):
        raise Unsupported("If: each branch must have no inputs, and as many outputs as the node")
    return [graphs["then_branch"], graphs["else_branch"]]


def if_node(node: onnx.NodeProto, name: str, outer: Sequence[str], yes: Graph, no: Graph) -> Node:
    def lower(ops: Tracer, condition: Value, *values: Value) -> Any:
        return chosen_branch(ops, condition, yes, no, dict(zip(outer, values, strict=True)))

    is_sized_by_data = any(each.is_sized_by_data for each in (*yes.nodes, *no.nodes))
    return Node(name, "If", (*node.input, *outer), tuple(node.output), lower, is_sized_by_data)
