"""A Transpose of more than six axes becomes one node with the Reshapes before and after it."""

import copy
import math
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import onnx

from layouts.formats import MAX_RANK
from samebits.frontends.onnx.converters.shapes import numbers
from samebits.frontends.onnx.doubles import keeping_doubles
from samebits.frontends.onnx.subgraphs import outer_names
from samebits.ir.graph import Node
from samebits.ir.steps import Value
from samebits.lowering.shuffles import resolved_sizes, shuffled
from samebits.lowering.tracer import Tracer

_QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")


class Shuffle(NamedTuple):
    first: onnx.NodeProto
    transpose: onnx.NodeProto
    last: onnx.NodeProto

    def node(self, name: str) -> Node:
        order = list(self.transpose.attribute[0].ints)
        first, last = (not any(each.i for each in node.attribute) for node in (self.first, self.last))  # `allowzero`
        lower = partial(keeping_doubles, "Reshape", {}, partial(_lower, order, first, last))
        return Node(name, "Reshape", (*self.first.input, self.last.input[1]), (self.last.output[0],), lower)


def shuffles_of(nodes: Sequence[onnx.NodeProto]) -> dict[str, Shuffle]:
    """By the name of each of their three results."""
    reshapes = [each for each in nodes if _is(each, "Reshape", 2, "allowzero")]
    writers, readers = {each.output[0]: each for each in reshapes}, {each.input[0]: each for each in reshapes}
    found = [
        Shuffle(writers[each.input[0]], each, readers[each.output[0]])
        for each in nodes
        if _has_many_axes(each) and each.input[0] in writers and each.output[0] in readers
    ]
    uses = Counter(name for each in (nodes if found else ()) for name in (*each.input, *outer_names(each)))
    private = (each for each in found if uses[each.first.output[0]] == uses[each.transpose.output[0]] == 1)
    return {node.output[0]: shuffle for shuffle in private for node in shuffle}


def with_quantizers_hoisted(nodes: Sequence[onnx.NodeProto], graph: onnx.GraphProto) -> Sequence[onnx.NodeProto]:
    """A QDQ file quantizes inside a shuffle too. With one scale for the tensor, that can as well be done before it."""
    if not (transposes := list(filter(_has_many_axes, nodes))):
        return nodes
    uses = Counter(name for each in nodes for name in (*each.input, *outer_names(each)))
    uses.update(info.name for info in graph.output)
    scalars = {tensor.name for tensor in graph.initializer if math.prod(tensor.dims) == 1}
    private = [each for each in nodes if each.input and len(each.output) == 1 and uses[each.output[0]] == 1]
    writers = {each.output[0]: each for each in private}
    readers = {each.input[0]: each for each in nodes if each.input and each.input[0] in writers}

    def quantizes(node: onnx.NodeProto) -> bool:
        is_kind = any(_is(node, kind, count, "axis") for kind in _QUANTIZERS for count in (2, 3))
        return is_kind and scalars.issuperset(node.input[1:])

    nothing = onnx.NodeProto()
    moved: dict[str, list[onnx.NodeProto]] = {}  # by a node's result, what takes its place
    for transpose in transposes:
        before, after = [transpose], [transpose]
        while quantizes(first := writers.get(before[-1].input[0], nothing)):
            before.append(first)
        while quantizes(last := readers.get(after[-1].output[0], nothing)):
            after.append(last)
        if all(_is(end, "Reshape", 2, "allowzero") and end.output[0] not in moved for end in (first, last)):
            run = [*before[:0:-1], *after[1:], first, transpose, last]
            moved |= {each.output[0]: [] for each in run} | {last.output[0]: _chained(first.input[0], run)}
    return [new for each in nodes for new in moved.get(next(iter(each.output), ""), [each])]


def _chained(source: str, nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    copies = [copy.deepcopy(each) for each in nodes]
    for node in copies:
        node.input[0], source = source, node.output[0]
    return copies


def _has_many_axes(node: onnx.NodeProto) -> bool:
    return _is(node, "Transpose", 1, "perm") and bool(node.attribute) and len(node.attribute[0].ints) > MAX_RANK


def _is(node: onnx.NodeProto, op_type: str, inputs: int, attribute: str) -> bool:
    if node.op_type != op_type or node.domain not in ("", "ai.onnx"):
        return False
    is_whole = len(node.input) == inputs and len(node.output) == 1 and all((*node.input, *node.output))
    return is_whole and all(each.name == attribute for each in node.attribute)


def _lower(
    order: list[int], first_copies: bool, last_copies: bool, ops: Tracer, x: Value, sizes: Value, shape: Value
) -> Value:
    between = resolved_sizes(x.shape, numbers(ops, sizes), first_copies)
    result = resolved_sizes([between[axis] for axis in order], numbers(ops, shape), last_copies)
    return shuffled(ops, x, between, order, result)
