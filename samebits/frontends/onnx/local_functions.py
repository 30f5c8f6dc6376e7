"""Inlines a model's local functions. ONNX's inliner alone would ignore the defaults of their attributes."""

import copy
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import onnx
from google.protobuf.message import Error as ProtobufError
from onnx.inliner import inline_local_functions

from layouts import ArgumentError
from layouts.text import printable
from samebits.frontends.limits import MAX_FILE_BYTES, MAX_NESTING, MAX_NODES
from samebits.frontends.onnx.node_order import in_order
from samebits.frontends.onnx.subgraphs import all_nodes, inner_graphs

Key = tuple[str, str, str]  # a function's domain, name and overload


def inlined(model: onnx.ModelProto, label: str) -> onnx.ModelProto:
    """Each function is first copied for each set of attributes that its calls give."""
    originals = {(each.domain, each.name, each.overload): each for each in model.functions}
    _Expansion(originals, label).of_nodes(model.graph.node, ())
    model = copy.deepcopy(model)
    del model.functions[:]
    names: dict[tuple[object, ...], str] = {}
    waiting = list(model.graph.node)
    while waiting:
        call = waiting.pop()
        function = originals.get(key := _callee(call))
        given = {attribute.name for attribute in call.attribute}
        if function is not None:
            call.attribute.extend(default for default in function.attribute_proto if default.name not in given)
            present = frozenset(attribute.name for attribute in call.attribute)
            if (key, present) not in names:
                names[key, present] = f"{function.name}_{len(names)}"
                model.functions.append(_for_attributes(function, present, names[key, present], label))
                waiting += model.functions[-1].node
            call.op_type = names[key, present]
            for attribute in call.attribute:  # a graph that is passed in could be copied past any limit, uncounted
                attribute.ClearField("g")
                attribute.ClearField("graphs")
        waiting += [node for graph in inner_graphs(call) for node in graph.node]
    try:
        return inline_local_functions(model)
    except (RuntimeError, ValueError, ProtobufError, onnx.checker.ValidationError) as error:
        raise _damaged(label, str(error)) from None


def _callee(node: onnx.NodeProto) -> Key:
    return node.domain, node.op_type, node.overload


def _damaged(label: str, reason: str) -> ArgumentError:
    return ArgumentError(f"{label}: its local functions are damaged ({printable(reason)}); export it again")


def _for_attributes(function: onnx.FunctionProto, present: frozenset[str], name: str, label: str) -> onnx.FunctionProto:
    """A copy that passes on no other attribute, so that an inner function's default can take its place."""
    nodes = in_order(function.node, function.input, f"{label}: the function {function.name!r}")
    function = copy.deepcopy(function)
    function.name = name
    del function.node[:]
    function.node.extend(nodes)
    for node in all_nodes(function.node, label):
        for position, attribute in reversed(list(enumerate(node.attribute))):
            if attribute.ref_attr_name and attribute.ref_attr_name not in present:
                del node.attribute[position]
    return function


class _Size(NamedTuple):
    nodes: int  # the calls among them
    nbytes: int
    references: int  # how often an attribute of the caller is copied
    depth: int


class _Expansion:
    """Counts what calls expand to without expanding them: forty functions that call the next twice make 2^40 nodes."""

    def __init__(self, functions: Mapping[Key, onnx.FunctionProto], label: str) -> None:
        self._functions, self._label, self._sizes = functions, label, dict[Key, _Size]()

    def of_nodes(self, nodes: Sequence[onnx.NodeProto], callers: tuple[Key, ...]) -> _Size:
        count = nbytes = references = depth = 0
        for node in all_nodes(nodes, self._label):
            passed_on = sum(bool(each.ref_attr_name) for each in node.attribute)
            count, nbytes = count + 1, nbytes + node.ByteSize()
            if (function := self._functions.get(_callee(node))) is not None:
                body = self._of_function(_callee(node), callers)
                attribute = max((each.ByteSize() for each in (*node.attribute, *function.attribute_proto)), default=0)
                name = max(map(len, (*node.input, *node.output)), default=0)
                nbytes += body.nbytes + body.references * attribute + body.nodes * name
                count, depth = count + body.nodes, max(depth, body.depth + 1)
                passed_on = body.references if passed_on else 0
            references += passed_on
            self._check(count, nbytes, len(callers) + depth)
        return _Size(count, nbytes, references, depth)

    def _of_function(self, key: Key, callers: tuple[Key, ...]) -> _Size:
        if key in callers:
            raise _damaged(self._label, f"{key[1]!r} calls itself")
        if key not in self._sizes:
            self._check(0, 0, len(callers) + 1)
            self._sizes[key] = self.of_nodes(self._functions[key].node, (*callers, key))
        return self._sizes[key]

    def _check(self, nodes: int, nbytes: int, depth: int) -> None:
        if depth > MAX_NESTING:
            raise ArgumentError(f"{self._label}: its local functions nest past the limit of {MAX_NESTING} levels")
        if nodes > MAX_NODES or nbytes > MAX_FILE_BYTES:
            limit = f"{MAX_NODES:,} nodes" if nodes > MAX_NODES else "2 GiB"
            raise ArgumentError(f"{self._label}: its local functions expand past the limit of {limit}")
