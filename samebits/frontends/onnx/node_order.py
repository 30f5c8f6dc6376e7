"""The order and the names of ONNX's nodes."""

from collections.abc import Iterable, Sequence

import onnx

from samebits.frontends.sorting import sorted_nodes


def in_order(nodes: Sequence[onnx.NodeProto], given: Iterable[str], label: str) -> list[onnx.NodeProto]:
    return sorted_nodes(nodes, given, label, name_of)


def name_of(node: onnx.NodeProto) -> str:
    return str(node.name or next(filter(None, node.output), node.op_type))
