"""Reads an ONNX model into a graph, and lists at once all that it cannot run."""

import contextlib
import copy
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import AttributeProto, external_data_helper
from onnx.helper import make_attribute

import samebits.frontends.onnx.converters  # noqa: F401
from layouts import ArgumentError, ArgumentTypeError
from samebits.frontends.onnx.local_functions import inlined
from samebits.frontends.onnx.registry import CONVERTERS, Unsupported
from samebits.frontends.onnx.tensors import DTYPES, array_of, constant_of, why_not_dtype
from samebits.ir.graph import Graph, Input, Node, Output


def read_onnx(source: Any) -> Graph:
    if isinstance(source, onnx.ModelProto):
        return _Reader(source, "the model").graph
    if not isinstance(source, (str, os.PathLike)):
        raise ArgumentTypeError(f"load takes a path, an onnx.ModelProto or a Graph, not {type(source).__name__}")
    return _Reader(_read_file(Path(source)), str(source)).graph


def _read_file(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except OSError as error:
        raise ArgumentError(f"{path} cannot be read: {error.strerror}") from None
    except DecodeError:
        raise ArgumentError(f"{path} is cut short, or is not an ONNX model; export or copy it again") from None
    try:
        external_data_helper.load_external_data_for_model(model, str(path.parent))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise ArgumentError(f"{path}: its external data cannot be read ({error}); keep it beside the model") from None
    return model


class _Reader:
    def __init__(self, model: onnx.ModelProto, label: str) -> None:
        if not model.graph.output or not model.opset_import:
            raise ArgumentError(f"{label} has no graph outputs or no opset: it is cut short, or is not an ONNX model")
        model = inlined(model, label) if model.functions else model
        self.graph, self._faults = Graph(), defaultdict[str, list[str]](list)
        self._opsets = {_domain(entry.domain): entry.version for entry in model.opset_import}
        self._defined, self._node_names = {""}, set[str]()
        for tensor in model.graph.initializer:
            self._attempt(f"initializer {tensor.name!r}", self._add_constant, tensor)
        for info in model.graph.input:
            if info.name not in self._defined:
                self._attempt(f"input {info.name!r}", self._add_input, info)
        for node in _with_explicit_casts(model):
            name = self._name_of(node)
            self._attempt(f"node {name!r}", self._add_node, node, name)
            self._defined.update(node.output)
        for info in model.graph.output:
            self._attempt(f"output {info.name!r}", self._add_output, info)
        if self._faults:
            listed = "".join(f"\n  {reason}: {', '.join(places)}" for reason, places in self._faults.items())
            raise ArgumentError(f"{label} cannot be loaded:{listed}")

    def _attempt(self, place: str, add: Callable[..., None], *arguments: Any) -> None:
        try:
            add(*arguments)
        except (Unsupported, ValueError, TypeError) as reason:
            self._faults[str(reason)].append(place)

    def _name_of(self, node: onnx.NodeProto) -> str:
        name = wanted = str(node.name or next(filter(None, node.output), node.op_type))
        while name in self._node_names:
            name = f"{wanted}_{len(self._node_names)}" if name == wanted else name + "_"
        self._node_names.add(name)
        return name

    def _add_constant(self, tensor: onnx.TensorProto) -> None:
        self._defined.add(tensor.name)
        self.graph.constants[tensor.name] = constant_of(array_of(tensor))

    def _add_input(self, info: onnx.ValueInfoProto) -> None:
        self._defined.add(info.name)
        kind = info.type.tensor_type
        if reason := why_not_dtype(kind.elem_type) if kind.elem_type else "only tensors are supported":
            raise Unsupported(reason)
        dims = tuple(
            dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
            for dim in kind.shape.dim
        )
        self.graph.inputs[info.name] = Input(DTYPES[kind.elem_type], dims if kind.HasField("shape") else None)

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
        if missing := [each for each in node.input if each not in self._defined]:
            raise Unsupported(f"its input {missing[0]!r} is not produced before it")
        inputs, outputs = _without_absent_tail(node.input), _without_absent_tail(node.output)
        try:
            attributes = {each.name: _attribute(each) for each in node.attribute}
            lower = converter.lowering(len(inputs), attributes, {"opset": opset, "outputs": len(outputs)})
        except Unsupported as reason:
            raise Unsupported(f"{node.op_type}: {reason}") from None
        self.graph.nodes.append(Node(name, node.op_type, inputs, outputs, lower))


def _with_explicit_casts(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """The nodes, with each CastLike to bool as a Cast: once it is loaded, a bool tensor looks like any u8."""
    booleans: set[str] = set()
    if any(node.op_type == "CastLike" for node in model.graph.node):
        with contextlib.suppress(onnx.shape_inference.InferenceError, ValueError):
            graph = onnx.shape_inference.infer_shapes(model).graph
            infos = (*graph.input, *graph.value_info, *graph.output)
            booleans = {info.name for info in infos if info.type.tensor_type.elem_type == onnx.TensorProto.BOOL}
    for node in model.graph.node:
        if node.op_type == "CastLike" and booleans.intersection(node.output):
            node = copy.deepcopy(node)
            node.op_type = "Cast"
            node.attribute.append(make_attribute("to", onnx.TensorProto.BOOL))
            del node.input[1:]
        yield node


def _without_absent_tail(names: Sequence[str]) -> tuple[str, ...]:
    """An optional input or output is left out, or has an empty name."""
    return tuple(names[: max((count for count, name in enumerate(names, 1) if name), default=0)])


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _attribute(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if attribute.type == AttributeProto.TENSOR:
        return array_of(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value
