"""Reads an OpenVINO IR into a graph, and lists at once all that it cannot run."""

import re
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import get_args

import samebits.frontends.openvino.converters  # noqa: F401
from layouts import ArgumentError
from layouts.text import printable
from samebits.frontends.faults import Faults, Unsupported
from samebits.frontends.openvino.document import Layer, read_layers
from samebits.frontends.openvino.merging import Links
from samebits.frontends.openvino.registry import ElementType, find_converter
from samebits.frontends.openvino.weights import Weights
from samebits.frontends.sorting import sorted_nodes
from samebits.ir.graph import Dim, Graph, Input, Node, Output

_PRECISIONS = {"FP32": "f32", "FP16": "f16", "BF16": "bf16", "BOOL": "bool"} | {
    name.upper(): name for name in ("i8", "u8", "i32", "i64")
}
_PORT_COUNTS = {"Parameter": (0, 1), "Const": (0, 1), "Result": (1, 0)}
_DYNAMIC = re.compile(r"\?|-1|\d*\.\.\d*")


def read_ir(path: Path) -> Graph:
    return _Reader(path).graph


class _Reader:
    def __init__(self, path: Path) -> None:
        label = printable(str(path))
        layers = sorted_nodes([*map(_with_explicit_type, read_layers(path, label))], (), label, attrgetter("name"))
        if not any(layer.type == "Result" for layer in layers):
            raise ArgumentError(f"{label} has no Result layer, so the model has no output")
        self._weights = Weights([layer for layer in layers if layer.type == "Const"], path)
        self._links, self.graph, faults = Links(layers), Graph(), Faults()
        layers = self._links.merged(layers)
        self._needed = {name for layer in layers if not self._links.compressed(layer) for name in layer.input}
        for layer in layers:
            faults.attempt(f"layer {layer.name!r}", self._add, layer)
        faults.raise_any(label)

    def _add(self, layer: Layer) -> None:
        if layer.type in _PORT_COUNTS and layer.version != "opset1":
            raise Unsupported(f"{layer.type} of {layer.version} is not supported, only that of opset1")
        ports = len(layer.input), len(layer.output)
        if ports != _PORT_COUNTS.get(layer.type, ports):
            raise Unsupported(f"a {layer.type} cannot have {ports[0]} inputs and {ports[1]} outputs")
        if layer.type == "Parameter":
            self.graph.inputs[layer.output[0]] = _declared_input(layer)
        elif layer.type == "Result":
            self.graph.outputs[layer.public_name] = Output(layer.input[0], _output_dtype(layer.precisions[0]))
        elif layer.type == "Const":
            if layer.output[0] in self._needed:
                self.graph.constants[layer.output[0]] = self._weights.constant(layer)
        elif source := self._links.compressed(layer):
            self.graph.constants[layer.output[0]] = self._weights.constant(source, "f32")
        else:
            self.graph.nodes.append(self._node(layer))

    def _node(self, layer: Layer) -> Node:
        converter = find_converter(layer.type, layer.version)
        outputs = layer.output[: converter.most_outputs]
        try:
            if not outputs:
                raise Unsupported("it has no output")
            if any(self._links.uses[name] for name in layer.output[len(outputs) :]):
                raise Unsupported(f"its output {len(outputs)} is not supported")
            lower = converter.lowering(len(layer.input), layer.attributes)
        except Unsupported as reason:
            raise Unsupported(f"{layer.type}: {reason}") from None
        return Node(layer.name, layer.type, tuple(layer.input), tuple(outputs), lower, converter.is_sized_by_data)


def _with_explicit_type(layer: Layer) -> Layer:
    """Two layers depend on a type that the file alone has: once it is loaded, a bool tensor looks like any u8."""
    if (layer.type, layer.version, layer.precisions) == ("BitwiseNot", "opset13", ["BOOL"]):
        return replace(layer, type="LogicalNot", version="opset1")
    if (layer.type, len(layer.input), len(layer.output)) == ("ConvertLike", 2, 1):
        dtype = _PRECISIONS.get(layer.precisions[0], layer.precisions[0])
        attributes = layer.attributes | {"destination_type": "boolean" if dtype == "bool" else dtype}
        return replace(layer, type="Convert", input=layer.input[:1], attributes=attributes)
    return layer


def _declared_input(layer: Layer) -> Input:
    element_type, shape = layer.attributes.get("element_type"), layer.attributes.get("shape", "...").strip()
    if element_type not in get_args(ElementType):
        raise Unsupported(f"the element type {element_type} is not supported")
    dims = None if shape == "..." else tuple(_dim(text.strip()) for text in shape.split(",") if shape)
    return Input("bool" if element_type == "boolean" else str(element_type), dims)


def _dim(text: str) -> Dim:
    """A range such as 1..8 is dynamic, like any size."""
    if len(text) <= 42 and _DYNAMIC.fullmatch(text):
        return None
    if not (text.isdecimal() and len(text) <= 20):
        raise Unsupported(f"{text[:40]!r} in its shape is not a size")
    return int(text)


def _output_dtype(precision: str) -> str | None:
    if precision not in (*_PRECISIONS, "", "UNSPECIFIED"):
        raise Unsupported(f"an output of the precision {precision} is not supported")
    return _PRECISIONS.get(precision)
