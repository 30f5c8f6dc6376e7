"""Parses an IR's XML into layers, whose inputs and outputs are named tensors."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from layouts import ArgumentError
from samebits.frontends.limits import MAX_NODES, MAX_XML_BYTES

IR_VERSIONS = ("10", "11")

_Port = tuple[str, str]  # the ids of a layer and of one of its ports


@dataclass
class Layer:
    name: str
    type: str
    version: str
    attributes: dict[str, str]
    input: list[str] = field(default_factory=list)
    output: list[str] = field(default_factory=list)
    precisions: list[str] = field(default_factory=list)  # of each output; a Result has that of its input
    ranks: list[int] = field(default_factory=list)  # of each output
    public_name: str = ""  # by which the caller knows a Result


class _Damaged(Exception):
    pass


def read_layers(path: Path, label: str) -> list[Layer]:
    """In the file's order. A tensor has its layer's name, with `.1` and so on for outputs after the first."""
    net = _parsed(path, label)
    if net.tag != "net" or net.find("layers") is None:
        raise ArgumentError(f"{label} is XML, but not an OpenVINO IR: it has no <net> with <layers>")
    if (version := net.get("version", "")) not in IR_VERSIONS:
        raise ArgumentError(f"{label} has IR version {version[:20]!r}, not 10 or 11; convert the model again")
    if net.find("pre-process") is not None:
        raise ArgumentError(f"{label} has a <pre-process> section, which is not supported; convert the model again")
    elements = net.findall("layers/layer")
    if len(elements) > MAX_NODES:
        raise ArgumentError(f"{label} has {len(elements):,} layers, past the limit of {MAX_NODES:,}")
    try:
        return _connected(elements, net.iterfind("edges/edge"))
    except _Damaged as reason:
        raise ArgumentError(f"{label} is damaged: {reason}; save or copy it again") from None


def _parsed(path: Path, label: str) -> Element:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_XML_BYTES + 1)
    except OSError as error:
        raise ArgumentError(f"{label} cannot be read: {error.strerror}") from None
    if len(content) > MAX_XML_BYTES:
        raise ArgumentError(f"{label} is past the limit of {MAX_XML_BYTES >> 20} MiB for an IR's XML")
    if content.startswith(b"version https://git-lfs"):
        raise ArgumentError(f"{label} is a Git LFS pointer, not the model itself; run `git lfs pull`")
    try:
        return fromstring(content, forbid_dtd=True)
    except DefusedXmlException:
        raise ArgumentError(f"{label} declares a DOCTYPE or XML entities, which no IR has; remove them") from None
    except (ParseError, LookupError, ValueError) as error:  # the last two are for its encoding
        raise ArgumentError(f"{label} is cut short, or is not XML ({error}); save or copy it again") from None


def _connected(elements: list[Element], edges: Iterable[Element]) -> list[Layer]:
    layers = _layers(elements)
    outputs: dict[_Port, tuple[str, Element]] = {}
    for element, layer in zip(elements, layers, strict=True):
        for tensor, port in zip(layer.output, element.iterfind("output/port"), strict=True):
            key = _required(element, "id"), _required(port, "id")
            if outputs.setdefault(key, (tensor, port))[1] is not port:
                raise _Damaged(f"layer {layer.name!r} has two ports with one id")
    sources = _sources(edges)
    result_names = _Names()
    for element, layer in zip(elements, layers, strict=True):
        for port in element.iterfind("input/port"):
            source = sources.pop((_required(element, "id"), _required(port, "id")), None)
            if source is None or source not in outputs:
                raise _Damaged(f"nothing produces input {len(layer.input)} of layer {layer.name!r}")
            tensor, written_by = outputs[source]
            layer.input.append(tensor)
            if layer.type == "Result":
                names = _tensor_names(element.get("output_names") or written_by.get("names", ""))
                layer.public_name = result_names.take(_preferred(names, layer.name))
                layer.precisions.append(written_by.get("precision", ""))
    for layer_id, port_id in sources:
        raise _Damaged(f"an edge leads to port {port_id!r} of layer {layer_id!r}, and there is no such input")
    return layers


def _layers(elements: list[Element]) -> list[Layer]:
    layers, ids, layer_names = [], set[str](), _Names()
    for element in elements:
        if (number := _required(element, "id")) in ids:
            raise _Damaged(f"two layers have the id {number!r}")
        ids.add(number)
        kind, data = _required(element, "type"), element.find("data")
        name = layer_names.take(element.get("name") or kind)
        layers.append(Layer(name, kind, _required(element, "version"), {} if data is None else dict(data.attrib)))
    tensor_names = _Names()
    # Inputs choose first, since the caller knows them by name.
    for element, layer in sorted(zip(elements, layers, strict=True), key=lambda pair: pair[1].type != "Parameter"):
        for position, port in enumerate(element.iterfind("output/port")):
            name = f"{layer.name}.{position}" if position else layer.name
            if layer.type == "Parameter":
                name = _preferred(_tensor_names(port.get("names", "")), name)
            layer.output.append(tensor_names.take(name))
            layer.precisions.append(port.get("precision", ""))
            layer.ranks.append(len(port.findall("dim")))
    return layers


def _sources(edges: Iterable[Element]) -> dict[_Port, _Port]:
    """For each input, the output that it reads."""
    sources: dict[_Port, _Port] = {}
    for edge in edges:
        target = _required(edge, "to-layer"), _required(edge, "to-port")
        if target in sources:
            raise _Damaged(f"two edges lead to port {target[1]!r} of layer {target[0]!r}")
        sources[target] = _required(edge, "from-layer"), _required(edge, "from-port")
    return sources


class _Names:
    """Hands out each name once. A second taker gets it with a number."""

    def __init__(self) -> None:
        self._takers: dict[str, int] = {}

    def take(self, wanted: str) -> str:
        name = wanted
        while name in self._takers:
            self._takers[wanted] += 1
            name = f"{wanted}_{self._takers[wanted]}"
        self._takers[name] = 0
        return name


def _tensor_names(text: str) -> list[str]:
    return [name.replace("\\,", ",") for name in re.split(r"(?<!\\),", text) if name]


def _preferred(names: list[str], layer_name: str) -> str:
    """A tensor can have several names. TorchScript's are numbers, which say nothing."""
    if layer_name in names or not names:
        return layer_name
    return min(names, key=lambda name: (name.isdigit(), name))


def _required(element: Element, attribute: str) -> str:
    if (value := element.get(attribute)) is None:
        raise _Damaged(f"a <{element.tag}> has no {attribute}")
    return value
