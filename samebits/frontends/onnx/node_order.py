"""The order and the names of ONNX's nodes."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import onnx

from samebits.frontends.onnx.subgraphs import outer_names
from samebits.frontends.sorting import sorted_nodes


class _Linked(NamedTuple):
    node: onnx.NodeProto
    input: Sequence[str]  # with what its branches read
    output: Sequence[str]


def in_order(nodes: Sequence[onnx.NodeProto], given: Iterable[str], label: str) -> list[onnx.NodeProto]:
    linked = [_Linked(node, (*node.input, *outer_names(node)), node.output) for node in nodes]
    return [each.node for each in sorted_nodes(linked, given, label, lambda each: name_of(each.node))]


def name_of(node: onnx.NodeProto) -> str:
    return str(node.name or next(filter(None, node.output), node.op_type))
