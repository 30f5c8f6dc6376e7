"""Reads an ONNX model into a graph, and lists at once all that it cannot run."""

import contextlib
import copy
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import AttributeProto
from onnx.helper import make_attribute, make_tensor_value_info

import samebits.frontends.onnx.converters  # noqa: F401
from layouts import ArgumentError, ArgumentTypeError
from layouts.dtypes import Array
from layouts.text import printable
from samebits.frontends.faults import Faults, Unsupported
from samebits.frontends.limits import MAX_FILE_BYTES, MAX_NODES
from samebits.frontends.onnx.external_data import ExternalData
from samebits.frontends.onnx.four_bits import FourBitTensors
from samebits.frontends.onnx.local_functions import inlined
from samebits.frontends.onnx.node_order import in_order, name_of
from samebits.frontends.onnx.registry import CONVERTERS
from samebits.frontends.onnx.shuffles import shuffles_of, with_quantizers_hoisted
from samebits.frontends.onnx.subgraphs import all_graphs, all_nodes, branches_of, if_node, outer_names
from samebits.frontends.onnx.tensors import DTYPES, INPUT_DTYPES, array_of, constant_of, why_not_dtype
from samebits.ir.graph import Graph, Input, Node, Output

NEWEST_OPSET = 29  # a later one may change what an op means


def read_onnx(source: Any) -> Graph:
    if isinstance(source, onnx.ModelProto):
        return _Reader(source, None).graph
    if not isinstance(source, (str, os.PathLike)):
        raise ArgumentTypeError(f"load takes a path, an onnx.ModelProto or a Graph, not {type(source).__name__}")
    return _Reader(_read_file(Path(source)), Path(source)).graph


def _read_file(path: Path) -> onnx.ModelProto:
    label = printable(str(path))
    try:
        size = path.stat().st_size  # 0 for a pipe
        if size > MAX_FILE_BYTES:
            raise ArgumentError(f"{label} is past the limit of 2 GiB for an ONNX file; save it with external data")
        with path.open("rb") as file:
            content = file.read(size or MAX_FILE_BYTES)
        if content.startswith(b"version https://git-lfs"):
            raise ArgumentError(f"{label} is a Git LFS pointer, not the model itself; run `git lfs pull`")
        return onnx.load_model_from_string(content)
    except OSError as error:
        raise ArgumentError(f"{label} cannot be read: {error.strerror}") from None
    except DecodeError:
        raise ArgumentError(f"{label} is cut short, or is not an ONNX model; export or copy it again") from None


def _check_outline(model: onnx.ModelProto, label: str) -> None:
    graph = model.graph
    if not graph.output or not model.opset_import:
        raise ArgumentError(f"{label} has no graph outputs or no opset: it is cut short, or is not an ONNX model")
    graphs = all_graphs(graph, label)
    counts = {
        "nodes": sum(len(each.node) for each in graphs),
        "initializers": sum(len(each.initializer) for each in graphs),
        "inputs": len(graph.input),
        "outputs": len(graph.output),
        "local functions": len(model.functions),
    }
    for noun, count in counts.items():
        if count > MAX_NODES:
            raise ArgumentError(f"{label} has {count:,} {noun}, past the limit of {MAX_NODES:,}")
    for entry in (entry for owner in (model, *model.functions) for entry in owner.opset_import):
        if not _domain(entry.domain) and not 1 <= entry.version <= NEWEST_OPSET:
            raise ArgumentError(f"{label} has opset {entry.version}; export it with opset {NEWEST_OPSET} or earlier")
    for noun, parts in (("initializers", graph.initializer), ("inputs", graph.input)):
        if repeated := [name for name, count in Counter(part.name for part in parts).items() if count > 1]:
            raise ArgumentError(f"{label} has two {noun} named {repeated[0]!r}; give each a name of its own")
    if garbled := [info.name for info in (*graph.input, *graph.output) if not isinstance(info.name, str)]:
        raise ArgumentError(f"{label} is damaged: the name {garbled[0]!r} is not UTF-8; export or copy it again")


class _Reader:
    def __init__(self, model: onnx.ModelProto, path: Path | None) -> None:
        label = "the model" if path is None else printable(str(path))
        _check_outline(model, label)
        imports = [entry for owner in (*model.functions, model) for entry in owner.opset_import]
        self._opsets = {_domain(entry.domain): entry.version for entry in imports}
        model = inlined(model, label) if model.functions else model
        all_graphs(model.graph, label)  # functions may have nested the branches deeper
        given = [each.name for each in (*model.graph.input, *model.graph.initializer)]
        nodes = in_order(model.graph.node, given, label)
        self._label, self._booleans = label, _booleans(model, nodes, label)
        self._external = None if path is None else ExternalData(model, path)
        self.graph, self._faults, self._four_bits = Graph(), Faults(), FourBitTensors()
        self._defined, self._node_names = {""}, set[str]()
        for tensor in model.graph.initializer:
            self._faults.attempt(f"initializer {tensor.name!r}", self._add_constant, tensor)
        for info in model.graph.input:
            self._faults.attempt(f"input {info.name!r}", self._add_input, info)
        self._add_nodes(with_quantizers_hoisted(nodes, model.graph))
        for info in model.graph.output:
            self._faults.attempt(f"output {info.name!r}", self._add_output, info)
        self._faults.raise_any(label)

    def _add_nodes(self, nodes: Sequence[onnx.NodeProto]) -> None:
        shuffles = shuffles_of(nodes)
        for node in _with_explicit_casts(nodes, self._booleans):
            name = self._name_of(node)
            if shuffle := shuffles.get(next(iter(node.output), "")):
                if node.output == shuffle.last.output:
                    self._faults.attempt(f"node {name!r}", self._add_shuffle, shuffle.node(name))
                    self._defined.update(node.output)
                continue
            is_choice = (_domain(node.domain), node.op_type) == ("", "If")
            self._faults.attempt(f"node {name!r}", self._add_choice if is_choice else self._add_node, node, name)
            self._defined.update(node.output)

    def _add_shuffle(self, node: Node) -> None:
        self._require_defined(node.inputs)
        self.graph.nodes.append(node)

    def _require_defined(self, names: Sequence[str]) -> None:
        if missing := [each for each in names if each not in self._defined]:
            raise Unsupported(f"nothing produces its input {missing[0]!r}")

    def _add_choice(self, node: onnx.NodeProto, name: str) -> None:
        branches, outer = branches_of(node), outer_names(node)
        self._require_defined((*node.input, *outer))
        self.graph.nodes.append(if_node(node, name, outer, *(self._branch(each, outer) for each in branches)))

    def _branch(self, body: onnx.GraphProto, outer: Sequence[str]) -> Graph:
        """A reader of its own defines its names, and adds to the same faults."""
        inner = copy.copy(self)
        inner.graph, inner._defined = Graph(), {"", *outer}
        for tensor in body.initializer:
            self._faults.attempt(f"initializer {tensor.name!r}", inner._add_constant, tensor)
        inner._add_nodes(in_order(body.node, [each.name for each in body.initializer], self._label))
        if any(info.name in self._four_bits for info in body.output):
            raise Unsupported("If: 4-bit outputs are not supported")
        inner.graph.outputs = {str(number): Output(info.name) for number, info in enumerate(body.output)}
        return inner.graph

    def _name_of(self, node: onnx.NodeProto) -> str:
        name = wanted = name_of(node)
        while name in self._node_names:
            name = f"{wanted}_{len(self._node_names)}" if name == wanted else name + "_"
        self._node_names.add(name)
        return name

    def _array(self, tensor: onnx.TensorProto) -> Array:
        return array_of(tensor if self._external is None else self._external.loaded(tensor))

    def _attribute(self, attribute: onnx.AttributeProto) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if attribute.type == AttributeProto.TENSOR:
            return self._array(value)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def _add_constant(self, tensor: onnx.TensorProto) -> None:
        self._defined.add(tensor.name)
        self._four_bits.declare(tensor.name, tensor.data_type)
        self.graph.constants[tensor.name] = constant_of(self._array(tensor))

    def _add_input(self, info: onnx.ValueInfoProto) -> None:
        kind, has_initializer = info.type.tensor_type, info.name in self._defined
        self._defined.add(info.name)
        if kind.elem_type not in INPUT_DTYPES:
            if has_initializer:  # it cannot be fed, and need not be
                return
            raise Unsupported(why_not_dtype(kind.elem_type) or "only tensors are supported")
        self._four_bits.declare(info.name, kind.elem_type)
        dims = tuple(
            dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else str(dim.dim_param) or None
            for dim in kind.shape.dim
        )
        inputs = self.graph.optional_inputs if has_initializer else self.graph.inputs
        inputs[info.name] = Input(INPUT_DTYPES[kind.elem_type], dims if kind.HasField("shape") else None)

    def _add_output(self, info: onnx.ValueInfoProto) -> None:
        if not info.name or info.name not in self._defined:
            raise Unsupported("nothing produces it")
        if reason := why_not_dtype(info.type.tensor_type.elem_type):
            raise Unsupported(reason)
        self.graph.outputs[info.name] = Output(info.name, DTYPES.get(info.type.tensor_type.elem_type))

    def _add_node(self, node: onnx.NodeProto, name: str) -> None:
        domain = _domain(node.domain)
        converter, opset = CONVERTERS.get((domain, node.op_type)), self._opsets.get(domain, 1)
        if converter is None:
            raise Unsupported(f"the op {domain}{'.' * bool(domain)}{node.op_type} is not supported")
        if not domain and domain not in self._opsets:
            raise Unsupported("the model names no opset for ONNX's own ops, so their meaning is unknown")
        self._require_defined(node.input)
        inputs, outputs = _without_absent_tail(node.input), _without_absent_tail(node.output)
        try:
            attributes = {each.name: self._attribute(each) for each in node.attribute}
            fed = [number for number, each in enumerate(inputs) if each in self.graph.inputs]
            context = {"opset": opset, "outputs": len(outputs), "fed": fed, "code_type": self._four_bits.follow(node)}
            lower = converter.lowering(len(inputs), attributes, context)
        except Unsupported as reason:
            raise Unsupported(f"{node.op_type}: {reason}") from None
        self.graph.nodes.append(Node(name, node.op_type, inputs, outputs, lower, converter.is_sized_by_data))


def _with_explicit_casts(nodes: Sequence[onnx.NodeProto], booleans: set[str]) -> Iterator[onnx.NodeProto]:
    """The nodes, with each CastLike to bool as a Cast: once it is loaded, a bool tensor looks like any u8."""
    for node in nodes:
        if node.op_type == "CastLike" and booleans.intersection(node.output):
            node = copy.deepcopy(node)
            node.op_type = "Cast"
            node.attribute.append(make_attribute("to", onnx.TensorProto.BOOL))
            del node.input[1:]
        yield node


def _booleans(model: onnx.ModelProto, nodes: Sequence[onnx.NodeProto], label: str) -> set[str]:
    """The results of CastLike that are bool.

    By ONNX's type inference, on a graph whose constants are inputs: their data may be huge, or in another file.
    """
    results = {name for node in all_nodes(nodes) if node.op_type == "CastLike" for name in node.output}
    if not results:
        return results
    graph = onnx.GraphProto(input=model.graph.input, output=model.graph.output, value_info=model.graph.value_info)
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in nodes:
        if node.op_type == "Constant" and node.output and node.attribute and node.attribute[0].HasField("t"):
            tensors[node.output[0]] = node.attribute[0].t
        else:
            graph.node.append(node)
    listed = {info.name for info in graph.input}
    with contextlib.suppress(onnx.shape_inference.InferenceError, ValueError):
        graph.input.extend(
            make_tensor_value_info(n, t.data_type, t.dims) for n, t in tensors.items() if n not in listed
        )
        outline = onnx.ModelProto(graph=graph, ir_version=model.ir_version, opset_import=model.opset_import)
        graph = onnx.shape_inference.infer_shapes(outline).graph
    infos = (info for each in all_graphs(graph) for info in (*each.value_info, *each.output) if info.name in results)
    types = {(info.name, info.type.tensor_type.elem_type) for info in infos}
    booleans = {name for name, kind in types if kind == onnx.TensorProto.BOOL}
    if both := [name for name, kind in types if name in booleans and kind not in (0, onnx.TensorProto.BOOL)]:
        raise ArgumentError(f"{label} gives two types to the tensor {min(both)!r}; give each result a name of its own")
    return booleans


def _without_absent_tail(names: Sequence[str]) -> tuple[str, ...]:
    """An optional input or output is left out, or has an empty name."""
    return tuple(names[: max((count for count, name in enumerate(names, 1) if name), default=0)])


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name
